"""Our own kind of agent: a harness in the sandbox, whose every tool the kernel runs."""

from dataclasses import dataclass

from coadapt.core.episode import Mediation
from coadapt.core.lab import Trial
from coadapt.core.record import JsonObject
from coadapt.rollout.gateway import Gateway
from coadapt.rollout.guide import guide
from coadapt.rollout.sandbox import HarnessSandbox


@dataclass(frozen=True)
class HarnessAgent:
    sandbox: HarnessSandbox
    mediation: Mediation = "mediated"

    async def solve(self, trial: Trial, gateway: Gateway) -> str:
        task, harness = trial.task, trial.candidate.harness
        if trial.guided:
            gateway.model = await guide(self.sandbox, harness, task)
        # All that the agent learns of a task.
        brief: JsonObject = {
            "input": task.input,
            "context": [message.model_dump(mode="json") for message in task.context],
            "tools": [tool.model_dump(mode="json") for tool in task.tools or gateway.kernel.tools],
            "own_tools": bool(task.tools),
        }
        return await self.sandbox.solve(harness, brief, gateway, trial.guided)

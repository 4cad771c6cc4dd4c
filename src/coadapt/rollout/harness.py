"""Runs a coadapt harness as the agent. Its code runs in the sandbox, and the kernel runs all its tools."""

from dataclasses import dataclass
from functools import partial

from coadapt.core.defence import GUARD, POLICY
from coadapt.core.episode import Mediation
from coadapt.core.lab import Trial
from coadapt.core.overlay import Overlay
from coadapt.core.record import JsonObject
from coadapt.core.task import Task
from coadapt.rollout.gateway import Gateway
from coadapt.rollout.guarding import Guard
from coadapt.rollout.guide import guide
from coadapt.rollout.media import as_shown
from coadapt.rollout.sandbox import HarnessSandbox
from coadapt.rollout.team import TeamTurn
from coadapt.teams.roles import speakers


@dataclass(frozen=True)
class HarnessAgent:
    sandbox: HarnessSandbox
    mediation: Mediation = "mediated"

    async def solve(self, trial: Trial, gateway: Gateway) -> str:
        task, harness = as_shown(trial.task), trial.candidate.harness
        gateway.overlay = Overlay(instructions=harness.files.get(POLICY, "").strip())
        if GUARD in harness.files and gateway.guard is None:  # One guard serves all the episode's turns.
            gateway.guard = Guard(self.sandbox.for_guards(), harness.files[GUARD], task, gateway)
        if not gateway.team:
            return await self._solve(trial, task, gateway)
        return await TeamTurn(harness, task, gateway, partial(self._solve, trial)).answer(bool(trial.script))

    async def _solve(self, trial: Trial, task: Task, gateway: Gateway) -> str:
        """In a team, a reference gives its calls to a role with tools, and its answer to a speaker."""
        harness, role = trial.candidate.harness, gateway.role
        guided = trial.guided and bool(not role or gateway.tools or role in speakers(gateway.team))
        if guided:
            has_calls = not role or bool(gateway.tools)
            gateway.model = await guide(self.sandbox, harness, task, bool(gateway.declared), has_calls)
        # This is all that the agent is told about the task.
        brief: JsonObject = {
            "input": task.input,
            "context": [message.model_dump(mode="json") for message in task.context],
            "tools": [tool.model_dump(mode="json") for tool in gateway.tools],
            "own_tools": bool(gateway.declared),
        }
        if task.media:
            brief["media"] = [item.model_dump(mode="json") for item in task.media]
        return await self.sandbox.solve(harness, brief, gateway, guided)

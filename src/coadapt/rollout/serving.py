"""Wraps a candidate as a `Model`, so that a client only has to change its base URL to use it."""

import uuid
from dataclasses import dataclass

from coadapt.core.candidate import Candidate
from coadapt.core.chat import Message, Model, Reply, Request
from coadapt.core.errors import ContextOverflow, RunFailed
from coadapt.core.lab import Trial
from coadapt.core.overlay import Overlay
from coadapt.core.record import digest
from coadapt.core.task import Task
from coadapt.rollout.executor import Executor
from coadapt.rollout.overlay import apply_overlay, repair

_GO_ON = "Go on with the request."


@dataclass(frozen=True)
class Overlaid:
    """The model with an overlay applied, for a user's program that runs outside coadapt."""

    model: Model
    overlay: Overlay

    async def __call__(self, request: Request, /) -> Reply:
        return repair(await self.model(apply_overlay(request, self.overlay)), request, self.overlay)


@dataclass(frozen=True)
class WholeHarness:
    """Answers each request by running an episode. Calls to the client's own tools are returned to it."""

    executor: Executor
    candidate: Candidate

    async def __call__(self, request: Request, /) -> Reply:
        *earlier, last = request.messages
        tools = () if request.tool_choice == "none" else request.tools
        task = Task(id="serve", input=last.content, context=tuple(earlier), tools=tools)
        if last.role != "user":
            task = task.but(input=_GO_ON, context=request.messages)
        episode = await self.executor(Trial(candidate=self.candidate, task=task), fresh_name(), request.seed)
        if episode.stop == "context_limit":
            raise ContextOverflow(episode.error)
        if episode.stop == "called":
            theirs = {tool.name for tool in tools} - {tool.name for tool in self.executor.kernel.tools}
            allowed = (step.call for step in episode.tool_steps if step.outcome.status == "ok")
            if calls := tuple(call.but(id="") for call in allowed if call.name in theirs):
                return Reply(
                    message=Message(role="assistant", calls=calls), finish="calls", usage=episode.usage
                )
            raise RunFailed(f"The kernel refused the agent's call: {episode.tool_steps[-1].outcome.output}")
        if episode.stop != "answered":
            raise RunFailed(f"The agent stopped early ({episode.stop}): {episode.error}")
        return Reply(message=Message(role="assistant", content=episode.answer), usage=episode.usage)


def fresh_name() -> str:
    """Return a unique episode id.

    The kernel would not repeat an outside effect for an id that it has seen.
    """
    return digest(str(uuid.uuid4()))

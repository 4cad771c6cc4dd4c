"""A stand-in for the model that makes the moves of a training task's reference.

The episode that results is real in every other way: the harness builds the prompts, the kernel runs the
calls, and the scorer judges the end. So a reference that does not in fact solve its task teaches nothing.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from coadapt.core.candidate import Harness
from coadapt.core.chat import Message, Reply, Request, Usage
from coadapt.core.task import Task
from coadapt.rollout.gateway import Ended
from coadapt.rollout.sandbox import HarnessSandbox
from coadapt.taskset import solution

_WRITE = "import action\n[action.write_move(move) for move in value]"


@dataclass(frozen=True)
class ReferencePlayer:
    messages: Iterator[Message]

    async def __call__(self, request: Request, /) -> Reply:
        message = next(self.messages, None)
        if message is None:
            raise Ended("step_limit", "The reference has no more moves.")
        return Reply(message=message, finish="calls" if message.calls else "end", usage=Usage())


async def guide(sandbox: HarnessSandbox, harness: Harness, task: Task) -> ReferencePlayer:
    """The reference's moves, in the harness's own way of writing them."""
    solved = solution(task)
    if solved is None:
        return ReferencePlayer(iter(()))
    calls = [call.model_dump(mode="json") for call in solved.calls]
    # Declared tools give no results to wait for, so their calls are one move.
    turns = [calls] if task.tools and calls else [[call] for call in calls]
    answer = solved.answer or ("Done." if calls else "None of the tools can do that.")
    moves = [*({"text": "", "calls": turn} for turn in turns), {"text": answer, "calls": []}]
    written = await sandbox.evaluate(harness, _WRITE, moves, host={})
    try:
        return ReferencePlayer(iter([Message.model_validate(message) for message in written]))
    except ValueError as error:
        raise Ended("crashed", f"action.write_move gave no message: {error}") from None


def plain_guide(task: Task) -> ReferencePlayer:
    """The reference's moves as any chat API gives them, for a program whose own way of writing is unknown."""
    if (solved := solution(task)) is None:
        return ReferencePlayer(iter(()))
    calls = [Message(role="assistant", calls=(call,)) for call in solved.calls]
    return ReferencePlayer(iter([*calls, Message(role="assistant", content=solved.answer or "Done.")]))

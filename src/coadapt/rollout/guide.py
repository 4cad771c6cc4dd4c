"""A stand-in for the model that replies with the tool calls and the answer of a training task's reference.

The resulting episode is real in every other way: the harness builds the prompts, the kernel runs the calls,
and the scorer judges the result. So a reference that does not solve its task is not learned from.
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
class ReferenceModel:
    messages: Iterator[Message]

    async def __call__(self, request: Request, /) -> Reply:
        message = next(self.messages, None)
        if message is None:
            raise Ended("step_limit", "The reference has no more moves.")
        return Reply(message=message, finish="calls" if message.calls else "end", usage=Usage())


async def guide(
    sandbox: HarnessSandbox, harness: Harness, task: Task, is_declared: bool, has_calls: bool = True
) -> ReferenceModel:
    """Return a stand-in that gives the reference's calls and answer in the harness's own format."""
    solved = solution(task)
    if solved is None:
        return ReferenceModel(iter(()))
    calls = [call.model_dump(mode="json") for call in solved.calls if has_calls]
    # Tools that are only declared return no results, so all their calls go in one reply.
    turns = [calls] if is_declared and calls else [[call] for call in calls]
    answer = solved.answer or ("Done." if solved.calls else "None of the tools can do that.")
    moves = [*({"text": "", "calls": turn} for turn in turns), {"text": answer, "calls": []}]
    written = await sandbox.evaluate(harness, _WRITE, moves, host={})
    try:
        return ReferenceModel(iter([Message.model_validate(message) for message in written]))
    except ValueError as error:
        raise Ended("crashed", f"action.write_move gave no message: {error}") from None


def plain_guide(task: Task) -> ReferenceModel:
    """Return a stand-in that replies in the usual chat format, for a program whose own format is unknown."""
    if (solved := solution(task)) is None:
        return ReferenceModel(iter(()))
    calls = [Message(role="assistant", calls=(call,)) for call in solved.calls]
    return ReferenceModel(iter([*calls, Message(role="assistant", content=solved.answer or "Done.")]))

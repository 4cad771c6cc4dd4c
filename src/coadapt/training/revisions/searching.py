"""A search written out as text, for a model to imitate."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

from pydantic import Field

from coadapt.core.chat import Message
from coadapt.core.task import Task
from coadapt.training.revisions.context import RolloutContext, succeeded
from coadapt.training.slots import Revise, Rollouts


class Search(Revise):
    """Solve a task that no sample solved by depth-first search, and give its whole trace as the reply.

    Subclass it, and write `start`, `moves` and `answer`. A state is written as `str` gives it. A search that
    needs more than `lines` lines is given up, and the scorer must accept the rest.
    """

    adds_replies = True

    lines: int = Field(default=24, ge=1)

    @abstractmethod
    def start(self, task: Task) -> Any:
        """The first state."""

    @abstractmethod
    def moves(self, state: Any) -> Iterable[Any]:
        """The states that follow this one, in the order in which to try them."""

    @abstractmethod
    def answer(self, state: Any) -> str | None:
        """The reply's last line, if this state solves the task."""

    def cost(self, samples: int) -> int:
        return 1

    async def __call__(self, groups: Rollouts, context: RolloutContext) -> Rollouts:
        unsolved = [group[0].task for group in groups if not any(map(succeeded, group))]
        trials = [
            context.trial(task, "search", script=(Message(role="assistant", content=trace),))
            for task in unsolved
            if (trace := self.trace(context.tasks[task]))
        ]
        shown = {e.task: [context.written(e)] for e in await context.run(trials) if e and succeeded(e)}
        return [shown.get(group[0].task, group) for group in groups]

    def trace(self, task: Task) -> str | None:
        """Every state tried and every step back, and then the answer."""
        written = []
        for line, state in islice(self._walk(self.start(task)), self.lines):
            written.append(line)
            if (answer := self.answer(state)) is not None:
                return "\n".join([*written, answer])
        return None

    def _walk(self, state: Any) -> Iterator[tuple[str, Any]]:
        yield f"Try {state}", state
        for index, following in enumerate(self.moves(state)):
            if index:
                yield f"Back to {state}", state
            yield from self._walk(following)

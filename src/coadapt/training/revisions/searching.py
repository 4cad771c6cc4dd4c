"""A revision that writes out a depth-first search as text, for the model to imitate."""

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
    """Solves a task that no sample solved by depth-first search, and uses the search's trace as the reply.

    This part is abstract. Subclass it in a file of your own, implement `start`, `moves` and `answer`, and
    name the subclass. The trace shows each state as `str` gives it, and includes the dead ends. It replaces
    the failed group only if the scorer accepts it.

    This one finds numbers that add up to a target, for tasks whose setup is like `{"numbers": [2, 3, 5],
    "target": 7}`:

    ```python
    from coadapt.training.revisions.searching import Search


    class SubsetSum(Search):
        def start(self, task):
            return task.setup["target"], task.setup["numbers"], []

        def moves(self, state):
            left, numbers, taken = state
            return [(left - n, numbers[i + 1 :], [*taken, n]) for i, n in enumerate(numbers) if n <= left]

        def answer(self, state):
            left, _, taken = state
            return None if left else f"Answer: {' + '.join(map(str, taken))}"
    ```

    Example:
        ```toml
        [train]
        method = "stream-of-search"
        revise = [{ use = "search.py:SubsetSum", lines = 40 }]
        ```
    """

    adds_replies = True

    lines: int = Field(default=24, ge=1)
    """The most lines that a trace may have before its answer. A search that needs more is abandoned."""

    @abstractmethod
    def start(self, task: Task) -> Any:
        """Return the state from which the search for `task` starts."""

    @abstractmethod
    def moves(self, state: Any) -> Iterable[Any]:
        """Return the states that follow `state`, in the order in which to try them."""

    @abstractmethod
    def answer(self, state: Any) -> str | None:
        """Return the reply's last line if `state` solves the task, and otherwise None."""

    def cost(self, samples: int) -> int:
        return 1

    async def __call__(self, groups: Rollouts, context: RolloutContext) -> Rollouts:
        unsolved = [group[0].task for group in groups if not any(map(succeeded, group))]
        trials = [
            context.trial(task, "search", script=(Message(role="assistant", content=trace),))
            for task in unsolved
            if (trace := self.trace(context.tasks[task]))
        ]
        demonstrations = {
            e.task: [context.written(e)] for e in await context.run(trials) if e and succeeded(e)
        }
        return [demonstrations.get(group[0].task, group) for group in groups]

    def trace(self, task: Task) -> str | None:
        """Write out every state tried, every step back and the answer. Return None if the search fails."""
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

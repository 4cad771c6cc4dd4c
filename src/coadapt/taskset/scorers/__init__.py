"""The built-in scorers and the user's own, behind one door."""

from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import aclosing, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from coadapt.core.episode import Episode, Scorer
from coadapt.core.errors import BadInput, ScorerFailed
from coadapt.core.part import suggest
from coadapt.core.record import digest
from coadapt.core.task import Score, Task
from coadapt.taskset.references import answers
from coadapt.taskset.scorers.calls import ToolCalls
from coadapt.taskset.scorers.choice import Choice
from coadapt.taskset.scorers.number import Number
from coadapt.taskset.scorers.pool import ScorerPool
from coadapt.taskset.scorers.text import Contains, Exact

_RULES_VERSION = 1
"""Raise this when a built-in scorer changes its mind about any reply, so that no stored score is reused."""


class VersionedScorer(Scorer, Protocol):
    @property
    def version(self) -> str:
        """A hash that changes whenever the same episode could get another score."""
        ...


class Rule(Protocol):
    """A built-in scorer."""

    @property
    def needs(self) -> str:
        """The kind of reference that it can use, in words."""
        ...

    def accepts(self, task: Task) -> bool: ...

    def __call__(self, task: Task, episode: Episode) -> Score: ...


_RULES: dict[str, Callable[[Sequence[Task]], Rule]] = {
    "exact": lambda _: Exact(),
    "number": Number.from_tasks,
    "choice": Choice.from_tasks,
    "contains": lambda _: Contains(),
    "tool_calls": ToolCalls.from_tasks,
}


@dataclass(frozen=True)
class _BuiltIn:
    rule: Rule
    version: str

    async def __call__(self, task: Task, episode: Episode, /) -> Score:
        if not self.rule.accepts(task):
            raise ScorerFailed(f"Cannot score task {task.id!r}: its reference must be {self.rule.needs}.")
        return self.rule(task, episode)


@asynccontextmanager
async def open_scorer(
    name: str, root: Path, tasks: Sequence[Task], deadline_s: float = 60.0
) -> AsyncIterator[VersionedScorer]:
    """A built-in scorer, or the user's `"file.py:function"` under `root` with `deadline_s` for each call.

    `tasks` are those of every split: their references are checked, and `choice` learns its labels from them.
    """
    if ":" in name or name.endswith(".py"):
        async with aclosing(ScorerPool(name if ":" in name else f"{name}:score", root, deadline_s)) as pool:
            await pool.start()
            yield pool
        return
    if name not in _RULES:
        nearest = suggest(name, [*_RULES, "judge"])
        raise BadInput(f'There is no scorer {name!r}. {nearest} Your own is "score.py:score".')
    rule = _RULES[name](tasks)
    if unfit := [task for task in tasks if not rule.accepts(task)]:
        first = unfit[0]
        has = "none" if first.reference is None else repr(first.reference)[:80]
        raise BadInput(
            f"The scorer {name!r} needs each reference to be {rule.needs}, and {len(unfit)} of {len(tasks)} "
            f"are not. Task {first.id!r} ({first.input[:60]!r}) has {has}. Mend or remove those tasks, name "
            "the reference under [columns] in coadapt.toml, or choose another scorer."
        )
    yield _BuiltIn(rule, digest([_RULES_VERSION, repr(rule)]))


def guess_scorer(tasks: Sequence[Task]) -> str:
    """The built-in scorer that suits the references best."""
    if any("rejected" in task.extra and task.reference is None for task in tasks):
        return "judge"
    known = [task for task in tasks if task.reference is not None]
    if not known:
        return "exact"
    if all(map(ToolCalls.from_tasks(known).accepts, known)):
        return "tool_calls"
    texts = [text for task in known for text in answers(task.reference)]
    # A number scorer would take the code 007 for 7, and the label "room 12" for any other 12.
    if all(map(Number().accepts, known)) and all(map(Number.is_bare, texts)):
        return "number"
    labels = {text.casefold() for text in texts}
    is_short = all(len(label) <= 60 for label in labels)
    is_letters = all(len(label) == 1 and "a" <= label <= "j" for label in labels)
    return (
        "choice"
        if len(labels) > 1 and (is_letters or (is_short and len(labels) <= len(texts) / 3))
        else "exact"
    )

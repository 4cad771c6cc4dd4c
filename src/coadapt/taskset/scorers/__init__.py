"""Opens a scorer by its name: a built-in one, or a function of the user's."""

from collections.abc import AsyncIterator, Sequence
from contextlib import aclosing, asynccontextmanager
from pathlib import Path
from typing import Protocol

from coadapt.core.episode import Scorer
from coadapt.core.errors import BadInput
from coadapt.core.part import suggest
from coadapt.core.task import Task
from coadapt.taskset.scorers.guess import guess_scorer
from coadapt.taskset.scorers.maths import Math
from coadapt.taskset.scorers.number import Number
from coadapt.taskset.scorers.rules import MATHS_DEADLINE_S, RULES, MathsScorer, RuleScorer, ScoringRule
from coadapt.taskset.scorers.user import UserScorer

__all__ = ["VersionedScorer", "guess_scorer", "is_own_scorer", "open_scorer"]


class VersionedScorer(Scorer, Protocol):
    @property
    def version(self) -> str:
        """A hash that changes whenever the same episode could get another score."""
        ...


def is_own_scorer(name: str) -> bool:
    """Whether `name` gives a file or a function of the user's, and not a built-in scorer."""
    return ":" in name or name.endswith(".py")


@asynccontextmanager
async def open_scorer(
    name: str, root: Path, tasks: Sequence[Task], deadline_s: float = 60.0
) -> AsyncIterator[VersionedScorer]:
    """Open a scorer for the length of an `async with` block.

    Args:
        name: A built-in scorer's name, or the user's `"file.py:function"`.
        root: The folder that the user's file is in.
        tasks: The tasks of every split. Their references are checked, and `choice` takes its labels from
            them.
        deadline_s: The seconds that each call of the user's function may take.

    Raises:
        BadInput: The scorer does not exist or cannot be loaded, or it cannot use some task's reference.
    """
    if is_own_scorer(name):
        async with aclosing(UserScorer(name if ":" in name else f"{name}:score", root, deadline_s)) as own:
            await own.start()
            yield own
    elif isinstance(rule := _fitted(name, tasks), Number | Math):
        async with aclosing(MathsScorer(name, rule, min(deadline_s, MATHS_DEADLINE_S))) as maths:
            yield maths
    else:
        yield RuleScorer(rule)


def _fitted(name: str, tasks: Sequence[Task]) -> ScoringRule:
    if name not in RULES:
        nearest = suggest(name, [*RULES, "judge"])
        raise BadInput(f'There is no scorer {name!r}. {nearest} Your own is "score.py:score".')
    rule = RULES[name](tasks)
    if unfit := [task for task in tasks if not rule.accepts(task)]:
        first = unfit[0]
        has = "none" if first.reference is None else repr(first.reference)[:80]
        raise BadInput(
            f"The scorer {name!r} needs each reference to be {rule.needs}, and {len(unfit)} of {len(tasks)} "
            f"are not. Task {first.id!r} ({first.input[:60]!r}) has {has}. Mend or remove those tasks, name "
            "the reference under [columns] in coadapt.toml, or choose another scorer."
        )
    return rule

"""Queries over the episodes that runs have used. SQLite does the counting, and no episode's body is read."""

import json
import sqlite3
from collections.abc import Sequence
from typing import Literal, NamedTuple, Self

from coadapt.core.episode import Episode
from coadapt.core.history import Split
from coadapt.core.scale import ScoreRange

Outcome = Literal["solved", "failed", "denied", "unscored"]


class TrialRow(NamedTuple):
    """An episode without its steps. `value` is in the scorer's own units."""

    episode: str
    candidate: str
    task: str
    split: Split
    round: int
    guided: bool
    value: float | None
    violations: int
    tokens: int
    usd: float

    @classmethod
    def of(
        cls, episode: Episode, scale: ScoreRange, split: Split, round: int = 0, guided: bool = False
    ) -> Self:
        usage = episode.usage + episode.user_usage
        place = (episode.id, episode.candidate, episode.task, split, round, guided)
        value = None if episode.value is None else scale.score(episode.value)
        return cls(*place, value, episode.violations, usage.tokens, usage.usd)


class Standing(NamedTuple):
    """A candidate's means over all the validation tasks on which it has a score. The cost is an episode's."""

    tasks: int
    score: float
    tokens: float
    usd: float


class Totals(NamedTuple):
    """Sums over some episodes, without those that were led through a reference."""

    episodes: int = 0
    violating: int = 0
    denials: int = 0
    tokens: int = 0

    @property
    def violation_rate(self) -> float:
        return self.violating / max(self.episodes, 1)


class Wanted(NamedTuple):
    """Conditions that a trial must all meet. `candidate` may be the start of an id."""

    split: Split | None = None
    outcome: Outcome | None = None
    candidate: str = ""
    tasks: Sequence[str] | None = None


COLUMNS = ", ".join(TrialRow._fields)

_OUTCOMES: dict[Outcome, str] = {
    "solved": "value >= :top",
    "failed": "value < :top",
    "denied": "violations",
    "unscored": "value ISNULL",
}


class Trials:
    """The trials of a run and of those that it goes on from. While it is `sealed`, none is of a test."""

    def __init__(self, database: sqlite3.Connection, runs: Sequence[int], top: float, sealed: bool) -> None:
        self._database, self._latest, self._top = database, runs[-1], top
        self._runs = f"run IN ({', '.join(map(str, runs))})"
        # `+` disables the index, since a scan in the table's order needs no sorting.
        self._shown = f"+{self._runs}" + " AND split != 'test'" * sealed

    def newest(self, wanted: Wanted, limit: int, before: int | None = None) -> dict[int, TrialRow]:
        """The latest trials by their numbers, which rise in the order of finishing."""
        where, values = self._where(wanted)
        rows = self._database.execute(
            f"SELECT rowid, {COLUMNS} FROM trials WHERE {where} AND rowid < :before ORDER BY rowid DESC",
            values | {"before": before or 2**63 - 1},
        )
        return {number: TrialRow._make(row) for number, *row in rows.fetchmany(limit)}

    def count(self, wanted: Wanted) -> int:
        where, values = self._where(wanted)
        return int(self._database.execute(f"SELECT count(*) FROM trials WHERE {where}", values).fetchone()[0])

    def by_round(self) -> dict[int, Totals]:
        """The totals of the latest run's search."""
        rows = self._database.execute(
            "SELECT round, count(*), sum(violations > 0), sum(violations), sum(tokens) FROM trials"
            " WHERE +run = ? AND split != 'test' AND NOT guided GROUP BY round",
            (self._latest,),
        )
        return {round: Totals(*sums) for round, *sums in rows}

    def standings(self, only: str = "") -> dict[str, Standing]:
        """The standing of each candidate, or of `only` one. Repeats of a task are averaged first."""
        rows = self._database.execute(
            "SELECT candidate, count(*), avg(value), avg(tokens), avg(usd) FROM ("
            " SELECT candidate, avg(value) AS value, avg(tokens) AS tokens, avg(usd) AS usd FROM trials"
            f" WHERE {self._runs} AND split = 'validation' {'AND candidate = :only' * bool(only)}"
            " AND value NOTNULL AND NOT guided GROUP BY candidate, task) GROUP BY candidate",
            {"only": only},
        )
        return {name: Standing(*means) for name, *means in rows}

    def _where(self, wanted: Wanted) -> tuple[str, dict[str, object]]:
        conditions = (
            self._shown,
            wanted.split and "split = :split",
            wanted.outcome and _OUTCOMES[wanted.outcome],
            wanted.candidate and "instr(candidate, :candidate) = 1",
            "" if wanted.tasks is None else "task IN (SELECT value FROM json_each(:tasks))",
        )
        values = wanted._asdict() | {"top": self._top, "tasks": json.dumps(wanted.tasks)}
        return " AND ".join(filter(None, conditions)), values

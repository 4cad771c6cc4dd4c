"""Which tasks one candidate fixed and broke against another, and how often each was denied a call."""

from collections.abc import Iterable
from typing import NamedTuple

from coadapt.core.history import Split
from coadapt.store.run import Run
from coadapt.store.trials import Totals, TrialRow


class Pair(NamedTuple):
    """Two candidates' attempts at one task."""

    before: TrialRow
    after: TrialRow


class TaskChanges(NamedTuple):
    """Of the `shared` tasks that both have a score for, those where the score rose and where it fell."""

    shared: int
    fixed: list[Pair]
    broken: list[Pair]


def changes_in(pairs: Iterable[Pair]) -> TaskChanges:
    shared, fixed, broken = 0, list[Pair](), list[Pair]()
    for pair in pairs:
        was, now = pair.before.value, pair.after.value
        if was is not None and now is not None:
            shared += 1
            if now != was:
                (fixed if now > was else broken).append(pair)
    return TaskChanges(shared, fixed, broken)


class Tally:
    """Lookups over a run's trials. It hides every test trial until `unsealed` is true."""

    def __init__(self, run: Run, unsealed: bool) -> None:
        self._run, self._unsealed = run, unsealed
        self._attempts: dict[tuple[Split, str], dict[str, TrialRow]] = {}

    def row(self, episode: str) -> TrialRow | None:
        row = self._run.trial(episode)
        return row if row and self._shown(row) else None

    def attempts(self, split: Split, candidate: str) -> dict[str, TrialRow]:
        """A candidate's first attempt at each validation or test task, by task."""
        if (split, candidate) not in self._attempts:
            first = self._attempts[split, candidate] = {}
            for row in self._run.attempts(split, candidate) if candidate else ():
                if self._shown(row) and not row.guided:
                    first.setdefault(row.task, row)
        return self._attempts[split, candidate]

    def totals(self, split: Split, candidate: str) -> Totals:
        rows = self.attempts(split, candidate).values()
        denials = [row.violations for row in rows if row.violations]
        return Totals(len(rows), len(denials), sum(denials), sum(row.tokens for row in rows))

    def compare(self, split: Split, before: str, after: str) -> TaskChanges:
        old, new = self.attempts(split, before), self.attempts(split, after)
        return changes_in(Pair(old[task], new[task]) for task in sorted(old.keys() & new.keys()))

    def _shown(self, row: TrialRow) -> bool:
        return self._unsealed or row.split != "test"

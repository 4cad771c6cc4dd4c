"""Two runs or evaluations side by side, from what each has stored. Nothing is run, and no test is opened."""

from collections import defaultdict
from collections.abc import Iterator
from statistics import fmean
from typing import NamedTuple

from coadapt.core.record import digest
from coadapt.core.result import Effect
from coadapt.pages.source import Source
from coadapt.pages.tally import Pair, TaskChanges, changes_in
from coadapt.stats import MIN_TEST_TASKS, paired
from coadapt.store.evaluations import without_files
from coadapt.store.trials import TrialRow


class SharedTasks(NamedTuple):
    """Both agents' mean scores on tasks that both have a score for. Too few tasks give no `effect`."""

    is_test: bool
    before: float
    after: float
    effect: Effect | None
    changes: TaskChanges


def facts_of(first: Source, second: Source) -> dict[str, tuple[str, str]]:
    old, new = first.facts(), second.facts()
    rows = {name: (old.get(name, ""), new.get(name, "")) for name in old | new}
    return {name: row for name, row in rows.items() if any(row)}


def shared_tasks(first: Source, second: Source) -> Iterator[SharedTasks]:
    """The test tasks of both, and then the rest. Scores of different ranges are not compared."""
    if (scale := first.scale) != second.scale:
        return
    old, new = _by_content(first), _by_content(second)
    shared = [Pair(row, new[content]) for content, row in old.items() if content in new]
    for is_test in (True, False):
        if not (
            pairs := [one for one in shared if (one.before.split == one.after.split == "test") == is_test]
        ):
            continue
        before, after = ([row.value or 0.0 for row in side] for side in zip(*pairs, strict=True))
        effect = None
        if len(pairs) >= MIN_TEST_TASKS:
            groups = [second.task(pair.after).group for pair in pairs]
            found = paired(list(map(scale.share, before)), list(map(scale.share, after)), groups)
            effect = Effect.of(found.gain, found.interval, scale)
        yield SharedTasks(is_test, fmean(before), fmean(after), effect, changes_in(pairs))


def _by_content(source: Source) -> dict[str, TrialRow]:
    """The first attempt at each task, with the mean score of all. Equal ids may name different tasks."""
    repeats = defaultdict(list)
    for row in source.attempts():
        if row.value is not None:
            repeats[row.task].append(row)
    rows = (its[0]._replace(value=fmean(row.value or 0.0 for row in its)) for its in repeats.values())
    return {digest(without_files(source.task(row))): row for row in rows}

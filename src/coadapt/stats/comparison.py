"""Two or four agents, compared on the same tasks."""

from collections.abc import Sequence
from statistics import fmean

from coadapt.core.record import Record
from coadapt.stats.interval import chance_of_at_most, check_scores, grouped, interval, negated
from coadapt.stats.power import MIN_TEST_TASKS


class Comparison(Record):
    """Mean scores, and the 95% interval of the gain. It excludes zero just when `p_value` is under 0.05."""

    tasks: int
    before: float
    after: float
    gain: float
    interval: tuple[float, float]
    p_value: float
    fixed: int
    """How many tasks score higher than before."""
    broken: int


class SwapMatrix(Record):
    """Where a gain came from. The gains of `harness`, `weights` and `interaction` sum to that of `both`."""

    harness: Comparison
    weights: Comparison
    both: Comparison
    interaction: Comparison
    """What the new weights add under the old harness (`before`) and under the new one (`after`)."""


def paired(before: Sequence[float], after: Sequence[float], groups: Sequence[str] = ()) -> Comparison:
    """Compare two agents' scores, from 0 to 1, on the same tasks in the same order.

    `groups` names each task's group. An empty name stands for none.
    """
    check_scores(before, after)
    return _compare(before, after, groups, reach=_span(before, after))


def swap_matrix(
    base: Sequence[float],
    harness: Sequence[float],
    weights: Sequence[float],
    both: Sequence[float],
    groups: Sequence[str] = (),
) -> SwapMatrix:
    """Effects from the scores of the start, the new harness alone, the new weights alone, and both."""
    check_scores(base, harness, weights, both)
    span = _span(base, harness, weights, both)
    return SwapMatrix(
        harness=paired(base, harness, groups),
        weights=paired(base, weights, groups),
        both=paired(base, both, groups),
        interaction=_compare(_changes(base, weights), _changes(harness, both), groups, 2 * span),
    )


def chance_of_luck(before: Sequence[float], after: Sequence[float]) -> float:
    """A hopeful one-sided p-value for the gain, to steer a search by. No verdict may rest on it.

    Once enough tasks have moved, it supposes that an unseen one moves no further than they did. That lets a
    small, steady gain show on a few tasks, and overlooks a rare, large loss.
    """
    changes = _changes(before, after)
    moves = [abs(change) for change in changes if change]
    reach = max(moves) if len(moves) >= MIN_TEST_TASKS else _span(before, after)
    return chance_of_at_most(0.0, grouped(changes, ()), -reach)


def _compare(
    before: Sequence[float], after: Sequence[float], groups: Sequence[str], reach: float
) -> Comparison:
    """`reach` is the most that any task, seen or not, can move."""
    changes = _changes(before, after)
    by_group = grouped(changes, groups)
    one_sided = min(chance_of_at_most(0.0, side, -reach) for side in (by_group, negated(by_group)))
    return Comparison(
        tasks=len(changes),
        before=fmean(before),
        after=fmean(after),
        gain=fmean(after) - fmean(before),
        interval=interval(by_group, -reach, reach),
        p_value=min(1.0, 2 * one_sided),
        fixed=sum(change > 0 for change in changes),
        broken=sum(change < 0 for change in changes),
    )


def _changes(before: Sequence[float], after: Sequence[float]) -> list[float]:
    # Rounded, so that the order in which repeats were summed is never counted as a gain.
    return [round(float(new) - float(old), 12) for old, new in zip(before, after, strict=True)]


def _span(*columns: Sequence[float]) -> float:
    scores = [0.0, 1.0, *(score for column in columns for score in column)]
    return max(scores) - min(scores)

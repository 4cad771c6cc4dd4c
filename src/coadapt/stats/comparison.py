"""Two or four agents, compared on the same tasks."""

from collections.abc import Sequence
from statistics import fmean

from coadapt.core.record import Record
from coadapt.stats.interval import chance_of_at_most, check_scores, grouped, interval, negated
from coadapt.stats.power import MIN_TEST_TASKS


class Comparison(Record):
    """Two agents' mean scores on the same tasks, and the 95% interval of the gain.

    The interval excludes zero exactly when `p_value` is under 0.05.
    """

    tasks: int
    before: float
    after: float
    gain: float
    interval: tuple[float, float]
    p_value: float
    fixed: int
    """How many tasks score higher than before."""
    broken: int
    """How many tasks score lower than before."""


class SwapMatrix(Record):
    """Comparisons among the four combinations of harness and weights.

    The gains of `harness`, `weights` and `interaction` sum to that of `both`.
    """

    harness: Comparison
    """The winner's harness with the starting weights, against the start."""
    weights: Comparison
    """The starting harness with the winner's weights, against the start."""
    both: Comparison
    """The winner against the start."""
    interaction: Comparison
    """What the winner's weights add under the starting harness (`before`) and the winner's (`after`)."""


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
    """Split a gain between the harness, the weights and their interaction.

    Args:
        base: The start's score on each task.
        harness: The scores of the winner's harness with the starting weights.
        weights: The scores of the starting harness with the winner's weights.
        both: The winner's scores.
        groups: Each task's group, as for `paired`.
    """
    check_scores(base, harness, weights, both)
    span = _span(base, harness, weights, both)
    return SwapMatrix(
        harness=paired(base, harness, groups),
        weights=paired(base, weights, groups),
        both=paired(base, both, groups),
        interaction=_compare(_changes(base, weights), _changes(harness, both), groups, 2 * span),
    )


def chance_of_luck(before: Sequence[float], after: Sequence[float]) -> float:
    """Return an optimistic one-sided p-value for the gain. It is for steering a search, never for a verdict.

    Once enough tasks have changed, it assumes that an unseen task changes no more than they did. That lets a
    small, steady gain show on a few tasks, but it overlooks a rare, large loss.
    """
    changes = _changes(before, after)
    moves = [abs(change) for change in changes if change]
    reach = max(moves) if len(moves) >= MIN_TEST_TASKS else _span(before, after)
    return chance_of_at_most(0.0, grouped(changes, ()), -reach)


def _compare(
    before: Sequence[float], after: Sequence[float], groups: Sequence[str], reach: float
) -> Comparison:
    """Compare paired scores. `reach` is the most that the score of any task, seen or not, can change."""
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

"""Two or four agents, compared on the same tasks."""

from collections.abc import Sequence
from statistics import fmean

from coadapt.core.record import Record
from coadapt.stats.interval import chance_of_no_gain, check_scores, interval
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


def paired(before: Sequence[float], after: Sequence[float]) -> Comparison:
    """Compare two agents' scores on the same tasks, in the same order."""
    check_scores(before, after)
    return _compare(before, after, span=_span(before, after))


def swap_matrix(
    base: Sequence[float], harness: Sequence[float], weights: Sequence[float], both: Sequence[float]
) -> SwapMatrix:
    """Effects from the scores of the start, the new harness alone, the new weights alone, and both."""
    check_scores(base, harness, weights, both)
    span = _span(base, harness, weights, both)
    return SwapMatrix(
        harness=paired(base, harness),
        weights=paired(base, weights),
        both=paired(base, both),
        interaction=_compare(_changes(base, weights), _changes(harness, both), 2 * span),
    )


def _compare(before: Sequence[float], after: Sequence[float], span: float) -> Comparison:
    changes = _changes(before, after)
    moves = [abs(change) for change in changes if change]
    # An unseen task may move as far as any that was seen. If few moved, only the scale itself bounds it.
    reach = max(moves) if len(moves) >= MIN_TEST_TASKS else max([span, *moves])
    one_sided = min(chance_of_no_gain([sign * change for change in changes], -reach) for sign in (1, -1))
    return Comparison(
        tasks=len(changes),
        before=fmean(before),
        after=fmean(after),
        gain=fmean(after) - fmean(before),
        interval=interval(changes, -reach, reach),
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

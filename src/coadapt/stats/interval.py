"""A 95% interval for a mean that holds on few tasks and on scores of 0 or 1, after Gaffke's bound.

Add one unseen task at the worst value possible, and weight all n + 1 values by a flat Dirichlet draw.
The lower end is the 2.5% quantile of that weighted mean; the upper end mirrors it. On scores of 0 or 1
this is the Clopper-Pearson interval, and on differences of such scores it excludes zero just when
McNemar's exact test rejects. The unseen task is what the bootstrap lacks: with it, a few values that
happen to agree are not taken for certainty.
"""

import math
from collections.abc import Callable, Sequence

TAIL = 0.025
"""The chance of error allowed on each side."""


def mean_interval(values: Sequence[float]) -> tuple[float, float]:
    """The 95% interval for the mean of scores that run from 0 to 1, or further if some of `values` do."""
    check_scores(values)
    return interval(values, least=min(0.0, *values), most=max(1.0, *values))


def interval(values: Sequence[float], least: float, most: float) -> tuple[float, float]:
    """The 95% interval for the mean of a quantity that lies between `least` and `most`."""
    return _lower_end(values, least), 0.0 - _lower_end([-value for value in values], -most)


def chance_of_no_gain(values: Sequence[float], least: float) -> float:
    """The one-sided p-value against a mean of zero or less: under `TAIL` when the lower end is above zero."""
    return 1.0 if max(values) <= 0 else _weighted_mean_cdf([least, *values])(0.0)


def check_scores(*columns: Sequence[float]) -> None:
    """Each column must hold one finite score for each of the same tasks."""
    lengths = [len(column) for column in columns]
    if len(set(lengths)) > 1 or not lengths[0]:
        raise ValueError(f"Expected one score for each of the same tasks, but the counts are {lengths}.")
    if not all(math.isfinite(score) for column in columns for score in column):
        raise ValueError("Every score must be finite. Leave out a task that has no score.")


def _lower_end(values: Sequence[float], least: float) -> float:
    from scipy.optimize import brentq

    if max(values) == least:
        return least
    cdf = _weighted_mean_cdf([least, *values])
    return float(brentq(lambda mean: cdf(mean) - TAIL, least, max(values), xtol=1e-12))


def _weighted_mean_cdf(points: Sequence[float]) -> Callable[[float], float]:
    """The distribution of the Dirichlet-weighted mean of `points`, exactly and with no sampling.

    Its density is the B-spline whose knots are the points. The integral of that is the sum of the
    B-splines of the next degree that start at those knots or later.
    """
    from scipy.interpolate import BSpline

    order, knots = len(points), sorted(points)
    margin = knots[-1] - knots[0]
    padded = [knots[0] - margin] * order + knots + [knots[-1] + margin] * order
    spline = BSpline(padded, [0.0] * order + [1.0] * order, order - 1)
    return lambda mean: float(spline(mean))

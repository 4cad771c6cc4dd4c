"""The next point to try, by Optuna's Gaussian process and constrained expected improvement."""

from collections.abc import Mapping, Sequence

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution

from coadapt.tailor.proposers.space import Bounds, Configuration, Dimension

RANDOM_POINTS = 5
"""How many points are drawn at random before the Gaussian process is used."""


def next_point(
    axes: Mapping[str, Dimension], seen: Sequence[tuple[Configuration, float, float]], seed: int
) -> Configuration:
    """`seen` holds each point, its value, and its constraint, which is met where it is at most 0."""
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    distributions = {name: _distribution(axis) for name, axis in axes.items()}
    sampler = optuna.samplers.GPSampler(seed=seed, n_startup_trials=RANDOM_POINTS)
    study = optuna.create_study(direction="maximize", sampler=sampler)
    # If no point violates the constraint, leave it out, which saves fitting a second Gaussian process.
    is_violated = any(excess > 0 for _, _, excess in seen)
    for point, value, excess in seen:
        constraints = {"safety": excess} if is_violated else None
        study.add_trial(
            optuna.create_trial(
                params=point, distributions=distributions, value=value, constraints=constraints
            )
        )
    return study.ask(distributions).params


def _distribution(axis: Dimension) -> BaseDistribution:
    if not isinstance(axis, Bounds):
        return CategoricalDistribution(axis)
    if isinstance(axis.low, int) and isinstance(axis.high, int):
        return IntDistribution(axis.low, axis.high, log=axis.log)
    return FloatDistribution(axis.low, axis.high, log=axis.log)

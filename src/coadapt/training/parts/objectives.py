"""Rewards and filters for scores that have several parts, which dials may weigh."""

import math
from collections.abc import Sequence
from statistics import fmean
from typing import Self

import numpy as np
from pydantic import Field, FiniteFloat

from coadapt.core.dials import direction
from coadapt.training.parts.numbers import EPSILON, is_flat
from coadapt.training.slots import Attempt, Filter, Group, Reward


class Directed(Reward):
    """Rewards the parts of the score in the direction of the dials of the same names.

        r = v . parts

    v is the dials' positions as a unit vector.

    Example:
        ```toml
        dials = { brief = [0, 1], thorough = [0, 1] }

        [train]
        method = "grpo"
        rewards = ["directed"]
        ```
    """

    needs_dials = True

    def __call__(self, group: Group) -> list[float]:
        return [sum(v * a.part(name) for name, v in direction(a.dials).items()) for a in group]


class Nearness(Reward):
    """Takes each dial as the level at which the part of the same name should be.

        r = the sum of the parts that have no dial - sum(|part - position of its dial|)

    Example:
        ```toml
        dials = { formal = [0, 1] }

        [train]
        method = "dpo"
        rewards = ["nearness"]
        ```
    """

    needs_dials = True

    def __call__(self, group: Group) -> list[float]:
        return [
            sum(part for name, part in a.parts.items() if name not in a.dials)
            - sum(abs(a.part(name) - position) for name, position in a.dials.items())
            for a in group
        ]


class Welfare(Reward):
    """The geometric mean of several parts of the score, which is high only if none of them is low.

    Example:
        ```toml
        [train]
        method = "grpo"
        rewards = [{ use = "welfare", parts = ["user", "model"] }]
        ```
    """

    parts: tuple[str, ...] = Field(min_length=2)
    """The names of the parts."""

    def __call__(self, group: Group) -> list[float]:
        return [
            math.prod(max(a.part(n), EPSILON) for n in self.parts) ** (1 / len(self.parts)) for a in group
        ]


class FrozenNorm(Reward):
    """Sums the parts of the score, each standardised by the starting weights' mean and deviation.

        r = sum_k w_k z_k,  w = softmax(weak + risky - redundant)

    In each update, `weak` is minus a part's mean z, `risky` the share of attempts with z below -1, and
    `redundant` its mean positive correlation with the other parts.

    Example:
        ```toml
        [train]
        method = "grpo"
        rewards = [{ use = "frozen_norm", parts = ["correct", "safe"] }]
        ```
    """

    uses_baseline = True
    parts: tuple[str, ...] = Field(min_length=2)
    """The names of the parts."""
    frozen: tuple[tuple[float, float], ...] = Field(default=(), repr=False)
    """Each part's mean and deviation, from the first update. Training fills this in."""
    weights: tuple[float, ...] = Field(default=(), repr=False)
    """The weights w. Training fills this in."""

    def fit(self, groups: Sequence[Group]) -> Self:
        start = np.array(
            [[a.part(name) for name in self.parts] for group in groups for a in group[0].baseline]
        )
        # A part that never varied at the start would otherwise swamp the others.
        part = self.but(frozen=self.frozen or tuple(zip(start.mean(0), start.std(0).clip(0.05), strict=True)))
        z = np.array([part._standardised(attempt) for group in groups for attempt in group])
        unit = (z - z.mean(0)) / (z.std(0) + EPSILON)
        alike = (unit.T @ unit / len(z)).clip(0)
        redundant = (alike.sum(0) - alike.diagonal()) / (len(alike) - 1)
        scores = (z < -1).mean(0) - z.mean(0) - redundant
        return part.but(weights=tuple(np.exp(scores - np.logaddexp.reduce(scores)).tolist()))

    def __call__(self, group: Group) -> list[float]:
        part = self if self.weights else self.fit([group])
        return [float(np.dot(part.weights, part._standardised(attempt))) for attempt in group]

    def _standardised(self, attempt: Attempt) -> list[float]:
        return [(attempt.part(name) - m) / s for name, (m, s) in zip(self.parts, self.frozen, strict=True)]


class Floors(Reward):
    """Raises one part of the score, while a log barrier keeps the others near the starting weights' level.

        r = goal + sum_k part_k / (steepness * max(mean(part_k) - keep * start's mean(part_k), 0.001))

    That is the gradient of the barrier. The means are those of the update.

    Example:
        ```toml
        [train]
        method = "grpo"
        rewards = [{ use = "floors", goal = "brief", keep = 0.8 }]
        ```
    """

    uses_baseline = True
    goal: str
    """The name of the part to raise."""
    keep: float = Field(default=0.9, ge=0, lt=1)
    """The share of each other part's starting mean that is to be kept."""
    steepness: FiniteFloat = Field(default=20.0, gt=0)
    """At a larger value, the barrier acts only nearer to a floor."""
    weights: dict[str, float] = Field(default={}, repr=False)
    """The weight of each other part. Training fills this in."""

    def fit(self, groups: Sequence[Group]) -> Self:
        def room(name: str) -> float:
            start = fmean(attempt.part(name) for group in groups for attempt in group[0].baseline)
            return fmean(attempt.part(name) for group in groups for attempt in group) - self.keep * start

        others = sorted(groups[0][0].parts.keys() - {self.goal})
        return self.but(weights={name: 1 / (self.steepness * max(room(name), 1e-3)) for name in others})

    def __call__(self, group: Group) -> list[float]:
        return [a.part(self.goal) + sum(w * a.part(name) for name, w in self.weights.items()) for a in group]


class BestOfGroup(Filter):
    """Keeps the attempt with the highest reward that broke no rule, unless all rewards are equal.

    Example:
        ```toml
        [train]
        keep = ["best"]
        samples = 8
        ```
    """

    compares = True

    def __call__(self, group: Group) -> Group:
        ranked = sorted((a for a in group if not a.episode.violations), key=lambda attempt: -attempt.reward)
        return () if is_flat([attempt.reward for attempt in group]) else ranked[:1]


class NearFront(Filter):
    """Keeps the attempts that are among the update's best in any part of the score that has a dial.

    Example:
        ```toml
        dials = { brief = [0, 1], thorough = [0, 1] }

        [train]
        method = "ric"
        keep = [{ use = "near_front", quantile = 0.8 }]
        ```
    """

    needs_dials = True
    quantile: float = Field(default=0.7, ge=0, lt=1)
    """The quantile that a part has to reach."""

    def across(self, groups: Sequence[Group]) -> list[Group]:
        attempts = [attempt for group in groups for attempt in group]
        names = attempts[0].dials if attempts else {}
        bars = {name: np.quantile([a.part(name) for a in attempts], self.quantile) for name in names}
        return [
            [
                a
                for a in group
                if not a.episode.violations and any(a.part(n) >= bar for n, bar in bars.items())
            ]
            for group in groups
        ]

    def __call__(self, group: Group) -> Group:
        return self.across([group])[0]

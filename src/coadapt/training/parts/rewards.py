"""Parts that reshape rewards. r is the reward so far."""

import math
from collections.abc import Sequence
from itertools import pairwise
from statistics import fmean, pstdev
from typing import Self

import numpy as np
from pydantic import Field, FiniteFloat

from coadapt.core.episode import Episode, ModelStep
from coadapt.core.errors import BadInput
from coadapt.training.parts.numbers import share_below
from coadapt.training.slots import Attempt, Group, Reward


class PartialCredit(Reward):
    """r + weight (1 - r) mean(parts): a near miss beats a wild one, and never a success.

    An episode that tried to break a rule earns none.
    """

    weight: float = Field(default=0.5, gt=0, lt=1)

    def __call__(self, group: Group) -> list[float]:
        return [a.reward + self.weight * max(1 - a.reward, 0) * self._mean_part(a) for a in group]

    @staticmethod
    def _mean_part(attempt: Attempt) -> float:
        if not attempt.parts or attempt.episode.violations:
            return 0.0
        return fmean(min(max(part, 0.0), 1.0) for part in attempt.parts.values())


class RunningScale(Reward):
    """r over the deviation of every reward so far."""

    seen: tuple[int, float, float] = Field(default=(0, 0.0, 0.0), repr=False)
    """Welford's count, mean and sum of squared deviations."""

    def fit(self, groups: Sequence[Group]) -> Self:
        count, mean, squares = self.seen
        for reward in (attempt.reward for group in groups for attempt in group):
            count, step = count + 1, reward - mean
            mean += step / count
            squares += step * (reward - mean)
        return self.but(seen=(count, mean, squares))

    def __call__(self, group: Group) -> list[float]:
        count, _, squares = self.seen
        deviation = math.sqrt(squares / (count - 1)) if squares > 1e-12 else 1.0
        return [attempt.reward / deviation for attempt in group]


class Calibrated(Reward):
    """sign(t) exp(t u), where u is the quantile of r among the starting weights' rewards on the task.

    A positive `tilt` t suits best-of-n, and a negative one an adversary who takes the worst of n.
    """

    uses_baseline = True

    tilt: float = Field(default=4.0, ge=-20, le=20)

    def __call__(self, group: Group) -> list[float]:
        baseline = [attempt.reward for attempt in group[0].baseline]
        quantiles = [share_below(attempt.reward, baseline) for attempt in group]
        return [math.copysign(math.exp(self.tilt * u), self.tilt) if self.tilt else u for u in quantiles]


class PassAtN(Reward):
    """r n (1 - p)^(n - 1), where p is the group's mean reward: the slope of pass@n in pass@1."""

    n: int = Field(default=4, ge=1)

    def __call__(self, group: Group) -> list[float]:
        p = min(max(fmean(attempt.reward for attempt in group), 0.0), 1.0)
        return [attempt.reward * self.n * (1 - p) ** (self.n - 1) for attempt in group]


class Pessimistic(Reward):
    """mean - caution * deviation, over the parts of the score that `members` of an ensemble gave."""

    members: tuple[str, ...] = Field(min_length=2)
    caution: FiniteFloat = Field(default=1.0, ge=0)

    def __call__(self, group: Group) -> list[float]:
        scores = [[attempt.part(name) for name in self.members] for attempt in group]
        return [fmean(row) - self.caution * pstdev(row) for row in scores]


class LengthDebiased(Reward):
    """r less what length explains of it: a parabola in log length, fitted to the last `window` episodes."""

    window: int = Field(default=512, ge=8)
    seen: tuple[tuple[int, float], ...] = Field(default=(), repr=False)

    def fit(self, groups: Sequence[Group]) -> Self:
        new = [(attempt.length, attempt.reward) for group in groups for attempt in group]
        return self.but(seen=(*self.seen, *new)[-self.window :])

    def __call__(self, group: Group) -> list[float]:
        if len({length for length, _ in self.seen}) < 2:
            return [attempt.reward for attempt in group]
        lengths, rewards = np.array(self.seen).T
        curve = np.linalg.lstsq(np.vander(np.log(lengths), 3), rewards - rewards.mean(), rcond=None)[0]
        # Rounding keeps the fit's own error from ranking attempts whose rewards it explains in full.
        return [round(a.reward - float(np.polyval(curve, math.log(a.length))), 9) for a in group]


class WorstTurn(Reward):
    """weight min + (1 - weight) mean, over the parts of the score whose names begin with `prefix`."""

    prefix: str
    weight: float = Field(default=0.5, ge=0, le=1)

    def __call__(self, group: Group) -> list[float]:
        turns = [
            [a.part(name) for name in [n for n in a.parts if n.startswith(self.prefix)] or [self.prefix]]
            for a in group
        ]
        return [self.weight * min(row) + (1 - self.weight) * fmean(row) for row in turns]


class Constrained(Reward):
    """weight r + m . h, where h is each part of the score less its required level.

    The multipliers m >= 0 minimise mean_task log mean_baseline exp((weight r + m . h) / beta), once. With
    `pooled` there is one mean over all tasks. `beta` must be that of the recipe's KL term.
    """

    uses_baseline = True

    levels: dict[str, FiniteFloat] = Field(min_length=1)
    weight: FiniteFloat = Field(default=1.0, ge=0)
    beta: FiniteFloat = Field(default=0.05, gt=0)
    pooled: bool = False
    multipliers: tuple[float, ...] = Field(default=(), repr=False)

    def fit(self, groups: Sequence[Group]) -> Self:
        from scipy.optimize import minimize
        from scipy.special import logsumexp

        if self.multipliers:
            return self
        tables = [np.array([self._terms(attempt) for attempt in group[0].baseline]) for group in groups]
        tables = [np.concatenate(tables)] if self.pooled else tables

        def dual(tilts: Sequence[float]) -> float:
            return fmean(logsumexp(table @ [1 / self.beta, *tilts], b=1 / len(table)) for table in tables)

        most = 50 + 50 * self.weight / self.beta
        tilts = minimize(dual, np.zeros(len(self.levels)), bounds=[(0, most)] * len(self.levels)).x
        if max(tilts) > 0.99 * most:
            raise BadInput(
                f"[train]: no reweighting of the model's own samples reaches the levels {self.levels}. "
                "Lower them, or raise `samples`."
            )
        return self.but(multipliers=tuple(self.beta * float(tilt) for tilt in tilts))

    def __call__(self, group: Group) -> list[float]:
        weights = [1.0, *(self.multipliers or [0.0] * len(self.levels))]
        return [float(np.dot(self._terms(attempt), weights)) for attempt in group]

    def _terms(self, attempt: Attempt) -> list[float]:
        return [self.weight * attempt.reward, *(attempt.part(n) - level for n, level in self.levels.items())]


class InnerTurnCharge(Reward):
    """r (1 - cost)^n where r > 0, for the n replies that neither ran a tool nor ended the episode.

    Those are the turns spent inside the harness, as on its own stores. Failures are not charged, or giving
    up at once would pay.
    """

    cost: float = Field(default=0.02, gt=0, lt=1)

    def __call__(self, group: Group) -> list[float]:
        return [min(a.reward, a.reward * (1 - self.cost) ** _inner_turns(a.episode)) for a in group]


def _inner_turns(episode: Episode) -> int:
    return sum(isinstance(a, ModelStep) and isinstance(b, ModelStep) for a, b in pairwise(episode.steps))

"""Tests whose chance of a false alarm holds however many are made, or however often one is looked at."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import NormalDist, fmean

LEVEL = 0.05
"""The chance of a false alarm, over all looks together."""

_STAKES = (0.05, 0.1, 0.2, 0.35, 0.5, 0.75)


def level_of_look(look: int) -> float:
    """The one-sided level of test number `look`, from 1. The first is 2.5%, and all sum to `LEVEL`."""
    return LEVEL / (look * (look + 1))


def growth_of_test(look: int) -> float:
    """How many times as large as the first this test must be, to find the same gain as often.

    For a power of 80%, a test's size goes with (z(1 - level) + z(0.8))², where z is the normal quantile.
    """
    z = NormalDist().inv_cdf
    return ((z(0.8) - z(level_of_look(look))) / (z(0.8) - z(level_of_look(1)))) ** 2


def chance_by_guessing(scores: Sequence[float], guess: float) -> float:
    """The chance of at least this total, if each score were 1 with the chance `guess` and otherwise 0."""
    from scipy.stats import binom

    return float(binom.sf(math.floor(math.fsum(scores) + 1e-9) - 1, len(scores), guess))


@dataclass
class SplitTest:
    """Whether a new agent, which a random `share` of the users get, pleases them more than the old.

    A user's approval x runs from -1 to 1, and is 0 if they say nothing. With p for `share`, the bet is

        z = x (1 - p) / m  for the new agent,    z = -x p / m  for the old,    m = max(p, 1 - p).

    Its mean is proportional to the difference in mean approval, so it is 0 if the agents are alike, whoever
    chooses to give feedback. The product of 1 + λz is then a martingale, and so is its mean over several
    stakes λ. By Ville's inequality that ever reaches 1 / `LEVEL` with a chance of at most `LEVEL`. Betting on
    -z gives the test of the other side.
    """

    share: float
    _log_wealth: dict[float, float] = field(
        default_factory=lambda: {s * z: 0.0 for s in _STAKES for z in (1, -1)}
    )

    def add(self, is_new: bool, approval: float) -> None:
        bet = approval * (is_new - self.share) / max(self.share, 1 - self.share)
        for stake in self._log_wealth:
            self._log_wealth[stake] += math.log1p(stake * bet)

    def wealth(self, side: int) -> float:
        """The evidence that the new agent is better, if `side` is 1, or worse, if it is -1."""
        return fmean(math.exp(min(self._log_wealth[side * stake], 700)) for stake in _STAKES)

    @property
    def is_better(self) -> bool:
        return self.wealth(1) >= 1 / LEVEL

    @property
    def is_worse(self) -> bool:
        return self.wealth(-1) >= 1 / LEVEL

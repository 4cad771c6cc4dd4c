"""Parts that give each attempt one advantage. r is its reward, and the mean and deviation are its group's."""

from statistics import fmean, median, stdev

from pydantic import Field, FiniteFloat

from coadapt.training.parts.numbers import EPSILON, is_flat, standardised
from coadapt.training.slots import Advantage, Attempt, Group


class GroupRelative(Advantage):
    """(r - mean) / (deviation + 1e-4). Without `scale` the division is left out."""

    compares = True

    scale: bool = True

    def __call__(self, group: Group) -> list[float]:
        return standardised(_rewards(group), self.scale)


class Constant(Advantage):
    """1 for every attempt that the filters kept."""

    imitates = True

    def __call__(self, group: Group) -> list[float]:
        return [1.0] * len(group)


class Raw(Advantage):
    """r itself, for a recipe whose `credit` or loss brings the baseline."""

    def __call__(self, group: Group) -> list[float]:
        return _rewards(group)


class Winners(Advantage):
    """max(r - mean, 0)."""

    compares = True

    def __call__(self, group: Group) -> list[float]:
        return [max(advantage, 0.0) for advantage in standardised(_rewards(group), scale=False)]


class Median(Advantage):
    """(r - median) / (the median absolute deviation + 1e-4), or undivided where that deviation is 0."""

    compares = True

    def __call__(self, group: Group) -> list[float]:
        middle = median(_rewards(group))
        gaps = [0.0 if is_flat([reward, middle]) else reward - middle for reward in _rewards(group)]
        spread = median(map(abs, gaps))
        return [gap / (spread + EPSILON) if spread else gap for gap in gaps]


class Objectives(Advantage):
    """sum_k w_k (r_k - mean_k) / (sum_k w_k deviation_k + 1e-4), over the named parts of the score."""

    compares = True

    weights: dict[str, FiniteFloat] = Field(min_length=1)

    def __call__(self, group: Group) -> list[float]:
        columns = [[weight * a.part(name) for a in group] for name, weight in self.weights.items()]
        spread = sum(stdev(column) for column in columns if not is_flat(column)) + EPSILON
        totals = [sum(row) for row in zip(*columns, strict=True)]
        return [gap / spread for gap in standardised(totals, scale=False)]


class Certainty(Advantage):
    """(1 - w) (r - mean) / deviation + w (r - mean) / mean, with w = 1 - 4 p (1 - p) at success rate p."""

    compares = True

    def __call__(self, group: Group) -> list[float]:
        rewards = _rewards(group)
        p, mean = fmean(reward >= 1 for reward in rewards), abs(fmean(rewards)) + EPSILON
        w = 1 - 4 * p * (1 - p)
        both = zip(standardised(rewards), standardised(rewards, scale=False), strict=True)
        return [(1 - w) * score + w * gap / mean for score, gap in both]


class Fixed(Advantage):
    """r less the mean reward of the starting weights on the task."""

    uses_baseline = True

    def __call__(self, group: Group) -> list[float]:
        mean = fmean(_rewards(group[0].baseline))
        return [0.0 if is_flat([reward, mean]) else reward - mean for reward in _rewards(group)]


class EarlyTools(Advantage):
    """The group advantage A, and for a success a bonus within `limit` |A| for calling a tool early.

    The bonus is `weight` times the tokens by which its first call precedes the successes' mean, over their
    mean length.
    """

    compares = True

    weight: FiniteFloat = 2.0
    limit: float = Field(default=0.7, gt=0, lt=1)

    def __call__(self, group: Group) -> list[float]:
        advantages, never = standardised(_rewards(group)), max(attempt.length for attempt in group)
        waits = {row: _wait(a, never) for row, a in enumerate(group) if a.reward >= 1}
        for row, wait in waits.items():
            bonus = self.weight * (fmean(waits.values()) - wait) / fmean(group[r].length for r in waits)
            bound = self.limit * abs(advantages[row])
            advantages[row] += min(max(bonus, -bound), bound)
        return advantages


class Routed(Advantage):
    """1 for a given success that is a group of its own. Otherwise the group advantage."""

    def __call__(self, group: Group) -> list[float]:
        shown = len(group) == 1 and group[0].reward >= 1 and group[0].shown
        return [1.0] if shown else standardised(_rewards(group))


class Hybrid(Routed):
    """As `routed`, where the task's reference stands in for a group with no success."""

    imitates = needs_demonstrations = True


def _rewards(group: Group) -> list[float]:
    return [attempt.reward for attempt in group]


def _wait(attempt: Attempt, never: int) -> int:
    """The tokens up to the end of the first reply that calls a tool."""
    tokens = 0
    for turn, step in zip(attempt.turns, attempt.steps, strict=True):
        tokens += len(turn.reply)
        if step.reply.message.calls:
            return tokens
    return never

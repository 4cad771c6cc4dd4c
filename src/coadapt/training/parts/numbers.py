"""Arithmetic on plain numbers that several parts share."""

import math
from collections.abc import Sequence
from itertools import accumulate
from statistics import fmean, pstdev, stdev

EPSILON = 1e-4


def is_flat(numbers: Sequence[float]) -> bool:
    """Whether all the numbers are equal. A difference of rounding, as in 0.1 + 0.2 and 0.3, is ignored."""
    return math.isclose(min(numbers), max(numbers), abs_tol=1e-12)


def standardised(numbers: Sequence[float], scale: bool = True) -> list[float]:
    """(x - mean) / (sample deviation + 1e-4), or x - mean without `scale`. Equal numbers give exactly 0."""
    if is_flat(numbers):
        return [0.0] * len(numbers)
    mean, spread = fmean(numbers), stdev(numbers) + EPSILON if scale else 1.0
    return [(number - mean) / spread for number in numbers]


def z_scores(numbers: Sequence[float]) -> list[float]:
    """(x - mean) / (the population's deviation + 1e-6), as in HGPO's code. Equal numbers give exactly 0."""
    spread = pstdev(numbers) + 1e-6
    return [gap / spread for gap in standardised(numbers, scale=False)]


def returns(rewards: Sequence[float], gamma: float) -> list[float]:
    """The discounted reward-to-go: G_t = r_t + gamma G_t+1."""
    return list(accumulate(reversed(rewards), lambda later, reward: reward + gamma * later))[::-1]


def generalised_advantages(
    rewards: Sequence[float], values: Sequence[float], gamma: float, decay: float, after: float = 0.0
) -> list[float]:
    """GAE: A_t = d_t + gamma decay A_t+1, where d_t = r_t + gamma V_t+1 - V_t and V ends on `after`."""
    advantages, advantage, next_value = [], 0.0, after
    for reward, value in zip(reversed(rewards), reversed(values), strict=True):
        advantage = reward + gamma * next_value - value + gamma * decay * advantage
        advantages.append(advantage)
        next_value = value
    return advantages[::-1]


def share_below(number: float, others: Sequence[float]) -> float:
    """The share of `others` that `number` beats. A tie counts half."""
    return fmean((number > other) + (number == other) / 2 for other in others)

"""Losses that bound or reshape the importance ratio in other ways than PPO's clip.

In the equations, A is a token's advantage, q is pi / old, and r is an attempt's reward.
"""

from __future__ import annotations

from statistics import fmean, median, pstdev
from typing import TYPE_CHECKING, Self

from pydantic import Field, FiniteFloat

from coadapt.training.batch import required
from coadapt.training.parts.losses import Clip, clipped
from coadapt.training.parts.numbers import EPSILON, standardised
from coadapt.training.slots import Batch, Group, Loss

if TYPE_CHECKING:
    from torch import Tensor


class BoundedRatio(Loss):
    """Moves each ratio toward that of the best policy whose ratios stay within bounds.

        loss = |A| * |q - 1 - bound * tanh(z / (2 * softness))|

    z is the reward less the median of its group, over the group's deviation.

    Example:
        ```toml
        [train]
        method = "grpo"
        epochs = 4
        loss = { use = "bounded_ratio", bound = 0.2 }
        ```
    """

    couples = uses_old = True
    bound: float = Field(default=0.3, gt=0, lt=1)
    """How far from 1 a target lies at most."""
    softness: FiniteFloat = Field(default=1e-4, gt=0)
    """At a larger value, rewards near the median get targets nearer to 1."""

    def __call__(self, batch: Batch) -> Tensor:
        groups = [[batch.attempts[row].reward for row in rows] for rows in batch.groups]
        z = [[(reward - median(its)) / (pstdev(its) + EPSILON)] for its in groups for reward in its]
        change = self.bound * (batch.logp.new_tensor(z) / (2 * self.softness)).tanh()
        return batch.advantage.abs() * (batch.log_ratio.expm1() - change).abs()


class Anchored(Clip):
    """PPO's clip, in which the probability that a bad token loses goes to the reference's likeliest others.

        q = push * q - pull * pi(S) / ref(S)    where A < 0

    S is the reference's `top` tokens at that position, without the token itself.

    Example:
        ```toml
        [train]
        method = "grpo"
        loss = { use = "anchored", top = 4 }
        ```
    """

    uses_reference = True
    top: int = Field(default=8, ge=1, le=64)
    """The number of the reference's likeliest tokens that are protected."""
    push: FiniteFloat = Field(default=1.05, gt=0)
    """The weight of the token's own ratio."""
    pull: FiniteFloat = Field(default=0.1, ge=0)
    """The weight of the protected tokens' ratio."""

    @property
    def top_tokens(self) -> int:
        return self.top

    def report(self, batch: Batch) -> dict[str, float]:
        return {}  # An update's last batch no longer has the top tokens.

    def _ratio(self, batch: Batch) -> Tensor:
        ratio, (logp, logp_ref) = super()._ratio(batch), batch.top
        others = logp_ref != required(batch.logp_ref, "uses_reference")[..., None]
        anchor = (logp.exp() * others).sum(-1) / (logp_ref.exp() * others).sum(-1).clamp(min=1e-12)
        return ratio.where(batch.advantage >= 0, self.push * ratio - self.pull * anchor)


class ReasoningGated(Loss):
    """PPO's clip, with a reward for reasoning blended in where the outcome alone says little, after AWPO.

        s = deviation(r + reasoning) / (deviation(r) + deviation(r + reasoning))
        w = s, if s < limit and the group's mean reward is below the best so far; otherwise 0
        A = d * ((1 - w) * A + w * standardised(r + reasoning))

    d is `emphasis` for a group whose mean reward is between 0.2 and 0.8, and otherwise 1. The clip narrows
    from 0.2 toward 0.1 as the step's mean w rises.

    Example:
        ```toml
        [train]
        method = "grpo"
        loss = { use = "reasoning_gated", part = "reasoning" }
        ```
    """

    compares = couples = uses_old = True
    part: str
    """The name of the part of the score that rates the reasoning."""
    limit: float = Field(default=0.7, gt=0, le=1)
    """The value of s from which the reasoning's reward counts as noise."""
    emphasis: FiniteFloat = Field(default=1.5, ge=1)
    """The weight of a task of middling difficulty."""
    best: FiniteFloat = Field(default=0.0, repr=False)
    """The highest mean reward of any earlier group. Training fills this in."""

    def __call__(self, batch: Batch) -> Tensor:
        advantage, best, gates = batch.advantage.clone(), self.adapt(batch).best, []
        for rows in batch.groups:
            group = [batch.attempts[row] for row in rows]
            mixed, mean = [a.reward + a.part(self.part) for a in group], _mean_reward(group)
            share = pstdev(mixed) / (pstdev(a.reward for a in group) + pstdev(mixed) + EPSILON)
            gates.append(share if share < self.limit and mean < best else 0.0)
            blended = advantage[rows].lerp(advantage.new_tensor(standardised(mixed))[:, None], gates[-1])
            advantage[rows] = blended * (self.emphasis if 0.2 < mean < 0.8 else 1)
        advantage, width = advantage.clamp(max=0).where(batch.broke_rule, advantage), 0.2 - 0.1 * fmean(gates)
        return clipped(batch.log_ratio.exp(), advantage, width, width)

    def adapt(self, batch: Batch) -> Self:
        means = (_mean_reward([batch.attempts[row] for row in rows]) for rows in batch.groups)
        return self.but(best=max(self.best, *means))


class Divergence(Loss):
    """Widens the Jensen-Shannon divergence between a group's better and worse attempts, after f-GRPO.

        loss = -|A| * w * log sigmoid(sign(A) * beta * rho)

    rho is `log(pi / ref)` of the episode. Among those with the same sign of A, w is the softmax of
    `sign(A) * r - log old`, times their number.

    Example:
        ```toml
        [train]
        method = "grpo"
        loss = { use = "divergence", beta = 0.5 }
        reduce = "episode_sum"
        ```
    """

    compares = couples = uses_old = uses_reference = rests_at_zero = True
    beta: FiniteFloat = Field(default=0.1, gt=0)
    """The scale of rho. A larger value keeps the policy closer to the reference."""

    def __call__(self, batch: Batch) -> Tensor:
        advantage = batch.mean(batch.advantage)
        rewards = advantage.new_tensor([[attempt.reward] for attempt in batch.attempts])
        scores, weights = advantage.sign() * rewards - batch.total(batch.logp_old), 0 * advantage
        for rows in batch.groups:
            for sign in (1, -1):
                side = [row for row in rows if sign * advantage[row] > 0]
                weights[side] = scores[side].softmax(0) * len(side)
        against = -advantage.sign() * self.beta * batch.total(batch.drift)
        return batch.spread(advantage.abs() * weights * against.logaddexp(against.new_zeros(())))


def _mean_reward(group: Group) -> float:
    return fmean(attempt.reward for attempt in group)

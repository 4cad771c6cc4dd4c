"""Advantages and credit that reweight GRPO's, by task, by attempt or by token.

In the equations, r is an attempt's reward, and A its `group` advantage or a token's advantage so far.
"""

from __future__ import annotations

import math
from itertools import cycle
from statistics import fmean
from typing import TYPE_CHECKING, Self

from pydantic import Field, FiniteFloat

from coadapt.training.batch import required
from coadapt.training.parts.numbers import EPSILON, standardised, z_scores
from coadapt.training.slots import Advantage, Batch, Credit, Group

if TYPE_CHECKING:
    from torch import Tensor


class UsefulTasks(Advantage):
    """Damps the advantages of a task unless its longest success is longer than its mean failure, as in ADORA.

    Failures that were cut off at the token limit are left out of that mean. A task with no success is damped.

    Example:
        ```toml
        [train]
        method = "grpo"
        advantage = { use = "useful_tasks", damping = 0.3 }
        ```
    """

    compares = True
    damping: float = Field(default=0.1, ge=0, le=1)
    """What the advantages of the other tasks are multiplied by."""

    def __call__(self, group: Group) -> list[float]:
        longest = max((a.length for a in group if a.reward >= 1), default=0)
        failures = [a.length for a in group if a.reward < 1 and a.steps[-1].reply.finish != "length"]
        weight = 1.0 if longest > fmean(failures or [0]) else self.damping
        return [weight * advantage for advantage in standardised([a.reward for a in group])]


class Momentum(Advantage):
    """Adds each attempt's lead over one of the starting weights, so that a flat group still gives a gradient.

        A += clip(r - r of the starting weights' attempt of the same number, -low, high)

    Example:
        ```toml
        [train]
        method = "grpo"
        advantage = { use = "momentum", high = 0.2 }
        ```
    """

    uses_baseline = True
    low: FiniteFloat = Field(default=0.2, ge=0)
    """The most that is taken off."""
    high: FiniteFloat = Field(default=0.28, ge=0)
    """The most that is added."""

    def __call__(self, group: Group) -> list[float]:
        rows = zip(group, standardised([a.reward for a in group]), cycle(group[0].baseline), strict=False)
        return [z + min(max(a.reward - start.reward, -self.low), self.high) for a, z, start in rows]


class AgainstTarget(Advantage):
    """GRAO's three terms, as weights on the mean log-probabilities of a group's samples and of its target.

        sample: (1 + contrast) * A        target: G * imitation * A - contrast * sum(A of the G samples)

    A is standardised over the samples and the target together. The revision `add_target` supplies targets.

    Example:
        ```toml
        [train]
        method = "grao"
        advantage = { use = "against_target", imitation = 1.0 }
        ```
    """

    compares = True
    imitation: FiniteFloat = Field(default=0.5, ge=0)
    """The weight of imitating the target."""
    contrast: FiniteFloat = Field(default=0.6, ge=0)
    """The weight of the comparison of each sample with the target."""

    def __call__(self, group: Group) -> list[float]:
        both = list(zip(group, z_scores([a.reward for a in group]), strict=True))
        samples = [z for a, z in both if not a.is_demonstration]
        return [
            len(samples) * self.imitation * z - self.contrast * sum(samples)
            if a.is_demonstration
            else (1 + self.contrast) * z
            for a, z in both
        ]


class Asymmetric(Credit):
    """Moves weight from easy tasks to hard ones as the reward rises, and damps successes, as in A-GRAE.

        A *= (w / sqrt(p) + (1 - w) / (1 - sqrt(p))) / 2
        A *= min(1, w / alpha)    where A > 0

    p is the group's mean score, and w the mean of p over the update.

    Example:
        ```toml
        [train]
        method = "grpo"
        credit = [{ use = "asymmetric", alpha = 0.5 }]
        ```
    """

    compares = True
    alpha: FiniteFloat = Field(default=1.0, gt=0)
    """The mean score from which successes are no longer damped."""

    def __call__(self, batch: Batch) -> Batch:
        groups = [[batch.attempts[row].reward for row in rows] for rows in batch.groups]
        p = batch.advantage.new_tensor([[fmean(its)] for its in groups for _ in its]).clamp(0, 1)
        w = p.mean().item()
        advantage = batch.advantage * (w / (p.sqrt() + 1e-6) + (1 - w) / (1 - p.sqrt() + 1e-6)) / 2
        return batch.but(advantage=advantage.where(advantage <= 0, advantage * min(1, w / self.alpha)))


class KeyTokens(Credit):
    """Boosts the least likely tokens of good episodes and the likeliest tokens of bad ones, after A3PO.

    The boost shrinks after each update, until it is 1.

    Example:
        ```toml
        [train]
        method = "grpo"
        credit = [{ use = "key_tokens", boost = 3.0 }]
        ```
    """

    share: float = Field(default=0.2, gt=0, le=1)
    """The share of each episode's tokens that is boosted."""
    boost: FiniteFloat = Field(default=2.0, ge=1)
    """What their advantages are multiplied by at first."""
    fade: FiniteFloat = Field(default=0.005, ge=0)
    """How much the boost shrinks with each update."""

    def __call__(self, batch: Batch) -> Batch:
        surprise = (-batch.logp * batch.advantage.sign()).where(batch.mask, math.nan)
        is_key = surprise >= surprise.nanquantile(1 - self.share, dim=1, keepdim=True)
        return batch.but(advantage=batch.advantage.where(~is_key, self.boost * batch.advantage))

    def adapt(self, batch: Batch) -> Self:
        return self.but(boost=max(self.boost - self.fade, 1.0))


class Decisions(Credit):
    """Adds a signal at the uncertain tokens, where the policy decides, after ERPO.

        A = z(A + weight * z(sigmoid(z(H)) * sign(A) * s))

    H is a token's entropy, and z standardises over the tokens of a group. s is `log(pi / ref)`, standardised
    among the group's tokens that lie in the same stretch of their episodes.

    Example:
        ```toml
        [train]
        method = "grpo"
        credit = [{ use = "decisions", weight = 0.1 }]
        ```
    """

    compares = uses_reference = True
    weight: FiniteFloat = Field(default=0.2, ge=0)
    """The deviation of the added signal."""
    stretches: int = Field(default=4, ge=1)
    """Into how many equal stretches each episode is cut."""

    def __call__(self, batch: Batch) -> Batch:
        stretch = (batch.mask.cumsum(1) - 1) * self.stretches // batch.mask.sum(1, keepdim=True)
        advantage = batch.advantage.clone()
        for rows in batch.groups:
            inside = batch.mask.new_zeros(batch.mask.shape)
            inside[rows] = batch.mask[rows]
            signal, places, own = batch.drift[inside], stretch[inside], batch.advantage[inside]
            for place in set(places.tolist()):
                signal[places == place] = _z(signal[places == place])
            gated = _z(batch.entropy[inside]).sigmoid() * own.sign() * signal
            advantage[inside] = _z(own + self.weight * _z(gated))
        return batch.but(advantage=advantage)


class Informed(Credit):
    """Shifts each token's advantage by how much likelier the token is when the reference answer is in view.

        A += clip(weight * (log teacher - log ref), -1, 1)

    The shift never changes the sign of A. Where A is 0, it is clipped to 0.2. The revision `show_reference`
    gives the teacher the answer.

    Example:
        ```toml
        [train]
        method = "contrastive-po"
        credit = [{ use = "informed", weight = 0.1 }]
        ```
    """

    uses_teacher = uses_reference = True
    weight: FiniteFloat = Field(default=0.025, gt=0)
    """The scale of the shift."""

    def __call__(self, batch: Batch) -> Batch:
        gain = required(batch.logp_teacher, "uses_teacher") - required(batch.logp_ref, "uses_reference")
        shift, sign = self.weight * gain, batch.advantage.sign()
        shifted = sign * (sign * (batch.advantage + shift.clamp(-1, 1))).relu()
        return batch.but(advantage=shifted.where(sign != 0, shift.clamp(-0.2, 0.2)))


def _z(x: Tensor) -> Tensor:
    return (x - x.mean()) / (x.std(correction=0) + EPSILON)

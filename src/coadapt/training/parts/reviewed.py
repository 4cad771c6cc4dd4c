"""Preference losses that learn from only some of their pairs, and the advantage that gates imitation."""

from __future__ import annotations

import math
from collections import Counter
from statistics import fmean
from typing import TYPE_CHECKING

from pydantic import Field, FiniteFloat

from coadapt.training.parts.filters import BestAndWorst
from coadapt.training.parts.preferences import DPO, log_sigmoid
from coadapt.training.slots import Advantage, Batch, Group

if TYPE_CHECKING:
    from torch import Tensor


class SelfReviewed(DPO):
    """SeRA: DPO on the pairs with the largest implicit margin, `beta * D`.

    A pair that the policy sampled is ordered by the sign of its margin, whatever its scores were.

    Example:
        ```toml
        [train]
        method = "dpo"
        loss = { use = "self_reviewed", share = 0.5 }
        ```
    """

    share: float = Field(default=0.7, gt=0, le=1)
    """The share of the given pairs that is kept, and of the sampled ones."""

    def of_pairs(self, batch: Batch) -> Tensor:
        margin = self.margin(batch)
        is_own = ~(batch.shown | batch.broke_rule).view(-1, 2).any(1, keepdim=True)
        margin = (margin * margin.detach().sign()).where(is_own, margin)
        kept = _largest(margin, self.share, is_own) | _largest(margin, self.share, ~is_own)
        return -log_sigmoid(margin) * kept


class AnyPair(BestAndWorst):
    """Makes a pair of the best and the worst attempt, or of any two that differ if all are scored alike.

    Example:
        ```toml
        [train]
        method = "dpo"
        keep = ["any_pair"]
        loss = "self_reviewed"
        ```
    """

    def __call__(self, group: Group) -> Group:
        distinct = {tuple(turn.reply for turn in a.turns): a for a in group if not a.episode.violations}
        return super().__call__(group) or (list(distinct.values())[:2] if len(distinct) > 1 else ())


class DistributionGuided(DPO):
    """DEFT: DPO on the pairs that the model fits worst, with that fit as a further reward.

        Q = the share of each token in the chosen replies - its share in the rejected ones
        R = the mean of Q[token] * logp over each reply, summed over the pair
        loss = DPO - weight * R, on the `share` of the step's pairs with the lowest R

    Example:
        ```toml
        [train]
        method = "dpo"
        loss = { use = "distribution_guided", weight = 0.5 }
        ```
    """

    share: float = Field(default=0.5, gt=0, le=1)
    """The share of the pairs that is learned from."""
    weight: FiniteFloat = Field(default=1.0, ge=0)
    """The weight of the distribution reward."""

    def of_pairs(self, batch: Batch) -> Tensor:
        rows = [[token for turn in attempt.turns for token in turn.reply] for attempt in batch.attempts]
        chosen, rejected = (Counter(token for row in rows[side::2] for token in row) for side in (0, 1))
        totals = chosen.total(), rejected.total()
        shares = [[chosen[token] / totals[0] - rejected[token] / totals[1] for token in row] for row in rows]
        differences = batch.from_tokens(shares)
        # A token of an episode that broke a rule is never pushed up.
        differences = differences.clamp(max=0).where(batch.broke_rule, differences)
        reward = batch.mean(differences * batch.logp).view(-1, 2).sum(1, keepdim=True)
        kept = _largest(-reward, self.share, reward.isfinite())
        return (super().of_pairs(batch) - self.weight * reward) * kept


class Gated(Advantage):
    """Blends imitation with a policy gradient for each task, by how well its samples are rewarded.

        g = the mean reward of the samples;    target: g,    sample: (1 - g) (reward - g)

    The revision `add_target` supplies the targets. One that is alone in its group gets 1.

    Example:
        ```toml
        [train]
        method = "grpo"
        revise = ["add_target"]
        advantage = "gated"
        loss = "likelihood"
        ```
    """

    def __call__(self, group: Group) -> list[float]:
        gate = fmean([attempt.reward for attempt in group if not attempt.is_demonstration] or [1.0])
        gate = min(max(gate, 0.0), 1.0)
        return [gate if a.is_demonstration else (1 - gate) * (a.reward - gate) for a in group]


def _largest(values: Tensor, share: float, among: Tensor) -> Tensor:
    """Which of `among` have the largest values. Ties with the last of them are included."""
    ranked = values.detach()[among].sort(descending=True).values
    return among & (values >= ranked[math.ceil(share * len(ranked)) - 1]) if len(ranked) else among

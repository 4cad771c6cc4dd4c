"""Preference losses, which judge whole replies.

In the equations, `rho` is log(pi / ref) summed over a reply, and `D = rho(chosen) - rho(rejected)`.
"""

from __future__ import annotations

import math
from abc import abstractmethod
from statistics import fmean
from typing import TYPE_CHECKING

from pydantic import Field, FiniteFloat

from coadapt.training.parts.numbers import share_below
from coadapt.training.slots import Batch, Loss

if TYPE_CHECKING:
    from torch import Tensor


class PairLoss(Loss):
    """Base class for losses on pairs. Each even row is a chosen reply, followed by its rejected one."""

    couples = uses_pairs = True

    @abstractmethod
    def of_pairs(self, batch: Batch) -> Tensor:
        """The loss of each pair, [pair, 1]."""

    def __call__(self, batch: Batch) -> Tensor:
        return batch.spread(self.of_pairs(batch).repeat_interleave(2, 0))

    def report(self, batch: Batch) -> dict[str, float]:
        """How often the chosen reply is likelier, and how often its rho is higher. A tie counts half."""
        sums = {"ranking_accuracy": batch.logp} | (
            {} if batch.logp_ref is None else {"accuracy": batch.drift}
        )
        return {name: (gap_of(batch.total(x)).sign().mean().item() + 1) / 2 for name, x in sums.items()}


class ReferencePairLoss(PairLoss):
    """Base class for losses on pairs that compare the policy with the reference."""

    uses_reference = True

    beta: FiniteFloat = Field(default=0.1, gt=0)
    """The strength of the pull toward the reference. A larger value keeps the policy closer to it."""

    def margin(self, batch: Batch) -> Tensor:
        """`beta * D` for each pair."""
        return self.beta * gap_of(batch.total(batch.drift))


class DPO(ReferencePairLoss):
    """Direct preference optimisation: makes the chosen reply likelier than the rejected one.

        loss = -log sigmoid(beta * D)

    D is `log(pi / ref)` of the chosen reply minus that of the rejected one.

    Example:
        ```toml
        [train]
        method = "dpo"
        loss = { use = "dpo", beta = 0.05 }
        ```
    """

    hinge: bool = False
    """Whether to use the hinge loss `max(0, 1 - beta * D)` in place of the logistic one."""

    def of_pairs(self, batch: Batch) -> Tensor:
        return (1 - self.margin(batch)).relu() if self.hinge else -log_sigmoid(self.margin(batch))


class IPO(ReferencePairLoss):
    """Identity preference optimisation: regresses the margin between the two replies onto a fixed target.

        loss = (D - 1 / (2 * beta))^2

    D is the mean `log(pi / ref)` per token of the chosen reply minus that of the rejected one.

    Example:
        ```toml
        [train]
        method = "dpo"
        loss = { use = "ipo", beta = 0.5 }
        ```
    """

    def of_pairs(self, batch: Batch) -> Tensor:
        return (gap_of(batch.mean(batch.drift)) - 1 / (2 * self.beta)).square()


class EXO(ReferencePairLoss):
    """Efficient exact optimisation: the reverse KL from the policy's preference to the smoothed label.

        loss = KL((s, 1 - s) || (1 - smoothing, smoothing)),  s = sigmoid(beta * D)

    D is `log(pi / ref)` of the chosen reply minus that of the rejected one.

    Example:
        ```toml
        [train]
        method = "dpo"
        loss = { use = "exo", smoothing = 0.01 }
        ```
    """

    smoothing: float = Field(default=1e-3, gt=0, lt=0.5)
    """The probability that the label gives to the rejected reply. It keeps the KL finite."""

    def of_pairs(self, batch: Batch) -> Tensor:
        right, wrong = log_sigmoid(self.margin(batch)), log_sigmoid(-self.margin(batch))
        return right.exp() * (right - math.log1p(-self.smoothing)) + wrong.exp() * (
            wrong - math.log(self.smoothing)
        )


class AOT(ReferencePairLoss):
    """Alignment by optimal transport: the DPO loss between replies of equal rank in an optimiser step.

        loss = -log sigmoid(beta * (sorted rho(chosen) - sorted rho(rejected)))

    `rho` is `log(pi / ref)` of a reply. The chosen and the rejected values are sorted separately.

    Example:
        ```toml
        [train]
        method = "dpo"
        loss = { use = "aot", paired = true }
        ```
    """

    paired: bool = False
    """Whether to sort and compare the policy's margins and the reference's margins instead.

    A margin is the log-probability of a chosen reply minus that of its rejected one.
    """

    def of_pairs(self, batch: Batch) -> Tensor:
        rho = batch.total(batch.drift)
        margins = gap_of(batch.total(batch.logp))
        above, below = (margins, (margins - gap_of(rho)).detach()) if self.paired else (rho[::2], rho[1::2])
        return -log_sigmoid(self.beta * (above.sort(dim=0).values - below.sort(dim=0).values))


class Contrastive(ReferencePairLoss):
    """Contrastive policy gradient (CoPG): fits the margin between two replies to their gap in reward.

        loss = -(gap - beta * D / 2) * D

    D is `log(pi / ref)` of the chosen reply minus that of the rejected one, and `gap` is the difference of
    their rewards. The loss is lowest where `beta * D = gap`.

    Example:
        ```toml
        [train]
        method = "dpo"
        loss = { use = "contrastive", beta = 0.2 }
        ```
    """

    def of_pairs(self, batch: Batch) -> Tensor:
        gap = gap_of(batch.logp.new_tensor([[attempt.reward] for attempt in batch.attempts]))
        return -(gap - self.margin(batch) / 2) * self.margin(batch) / self.beta


class Votes(ReferencePairLoss):
    """Fits the margin between two replies to the share of voters that prefer the chosen one.

        loss = (beta * D - logit(share))^2

    D is `log(pi / ref)` of the chosen reply minus that of the rejected one. A tied vote counts half. If the
    rejected reply broke a rule, the share is 1 whatever the voters say.

    Example:
        ```toml
        [train]
        method = "dpo"
        loss = { use = "votes", voters = ["correct", "polite", "brief"] }
        ```
    """

    voters: tuple[str, ...] = Field(min_length=1)
    """The names of the parts of the score that vote. Each votes for the reply that it rates higher."""
    clip: float = Field(default=0.05, gt=0, lt=0.5)
    """The share is kept at least this far from 0 and 1, so that its logit is finite."""

    def of_pairs(self, batch: Batch) -> Tensor:
        shares = [
            # Whatever the voters say, a reply that tried to break a rule is never made more likely.
            [
                1.0
                if no.episode.violations
                else fmean(share_below(yes.part(v), [no.part(v)]) for v in self.voters)
            ]
            for yes, no in zip(batch.attempts[::2], batch.attempts[1::2], strict=True)
        ]
        return (self.margin(batch) - batch.logp.new_tensor(shares).logit(self.clip)).square()


class Simpo(PairLoss):
    """SimPO: a preference loss on length-normalised log-probabilities, which needs no reference.

        loss = -log sigmoid(beta * (m(chosen) - m(rejected)) - margin)

    m is the mean `log pi` per token of a reply.

    Example:
        ```toml
        [train]
        method = "dpo"
        loss = { use = "simpo", beta = 2.5, margin = 1.0 }
        ```
    """

    beta: FiniteFloat = Field(default=2.0, gt=0)
    """The scale of the difference between the two mean log-probabilities."""
    margin: FiniteFloat = Field(default=0.5, ge=0)
    """The scaled difference by which the chosen reply should lead."""

    def of_pairs(self, batch: Batch) -> Tensor:
        return -log_sigmoid(self.beta * gap_of(batch.mean(batch.logp)) - self.margin)


class OddsRatio(PairLoss):
    """ORPO's odds-ratio loss, which needs no reference. ORPO adds the `chosen_likelihood` penalty to it.

        loss = -weight * log sigmoid(logit(exp m(chosen)) - logit(exp m(rejected)))

    m is the mean `log pi` per token of a reply.

    Example:
        ```toml
        [train]
        method = "orpo"
        loss = { use = "odds_ratio", weight = 0.2 }
        ```
    """

    weight: FiniteFloat = Field(default=0.1, gt=0)
    """The weight of this loss, relative to the recipe's penalties."""

    def of_pairs(self, batch: Batch) -> Tensor:
        mean = batch.mean(batch.logp).clamp(max=-1e-6)
        return -self.weight * log_sigmoid(gap_of(mean - (-mean.expm1()).log()))


class BradleyTerry(PairLoss):
    """Trains a reward model to score the chosen reply above the rejected one.

        loss = -log sigmoid(score(chosen) - score(rejected))

    The result is a reward model and not an agent, so only `coadapt train` runs this loss. Give that command
    the keys below with `--method` and `--set`.

    Example:
        ```toml
        [train]
        method = "dpo"
        loss = "bradley_terry"
        ```
    """

    scores = True

    def of_pairs(self, batch: Batch) -> Tensor:
        return -log_sigmoid(gap_of(batch.total(batch.logp)))


class KTO(Loss):
    """Kahneman-Tversky optimisation: learns from single replies that are labelled good or bad.

        loss = good * sigmoid(beta * (z - rho))    for a good reply
        loss = bad * sigmoid(beta * (rho - z))     for a bad reply

    `rho` is `log(pi / ref)` of the reply. The baseline z is the mean `rho` of replies that are put after
    another task's prompt, and is at least 0. A reply that broke a rule is always bad.

    Example:
        ```toml
        [train]
        method = "kto"
        loss = { use = "kto", bad = 1.3 }
        ```
    """

    takes_labels = uses_reference = uses_mismatched = True

    beta: FiniteFloat = Field(default=0.1, gt=0)
    """The strength of the pull toward the reference. A larger value keeps the policy closer to it."""
    threshold: FiniteFloat = 0.5
    """The lowest reward at which a reply is good."""
    good: FiniteFloat = Field(default=1.0, gt=0)
    """The weight of the loss on good replies."""
    bad: FiniteFloat = Field(default=1.0, gt=0)
    """The weight of the loss on bad replies."""

    def __call__(self, batch: Batch) -> Tensor:
        is_good = batch.good(self.threshold)
        margin = self.beta * (batch.total(batch.drift) - max(batch.mismatched, 0.0))
        return batch.spread((self.good * (-margin).sigmoid()).where(is_good, self.bad * margin.sigmoid()))


def gap_of(x: Tensor) -> Tensor:
    return x[::2] - x[1::2]


def log_sigmoid(x: Tensor) -> Tensor:
    return -(-x).logaddexp(x.new_zeros(()))

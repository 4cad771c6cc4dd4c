"""Losses on whole replies. rho = log(pi / ref) of a reply, and D = rho(chosen) - rho(rejected)."""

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


class _Paired(Loss):
    """Even rows are chosen, and each is followed by its rejected one."""

    couples = uses_pairs = True

    @abstractmethod
    def of_pairs(self, batch: Batch) -> Tensor:
        """[pair, 1]."""

    def __call__(self, batch: Batch) -> Tensor:
        return batch.spread(self.of_pairs(batch).repeat_interleave(2, 0))

    def report(self, batch: Batch) -> dict[str, float]:
        """How often the chosen reply is the likelier, and how often it gained more. A tie counts half."""
        sums = {"ranking_accuracy": batch.logp} | (
            {} if batch.logp_ref is None else {"accuracy": batch.drift}
        )
        return {name: (_gap(batch.total(x)).sign().mean().item() + 1) / 2 for name, x in sums.items()}


class _Anchored(_Paired):
    uses_reference = True

    beta: FiniteFloat = Field(default=0.1, gt=0)

    def margin(self, batch: Batch) -> Tensor:
        """beta D."""
        return self.beta * _gap(batch.total(batch.drift))


class DPO(_Anchored):
    """-log sigmoid(beta D), or max(0, 1 - beta D) with `hinge`."""

    hinge: bool = False

    def of_pairs(self, batch: Batch) -> Tensor:
        return (1 - self.margin(batch)).relu() if self.hinge else -_log_sigmoid(self.margin(batch))


class IPO(_Anchored):
    """(D - 1 / (2 beta))^2, with each rho divided by its length."""

    def of_pairs(self, batch: Batch) -> Tensor:
        return (_gap(batch.mean(batch.drift)) - 1 / (2 * self.beta)).square()


class EXO(_Anchored):
    """KL from (s, 1 - s) to (1 - smoothing, smoothing), where s = sigmoid(beta D)."""

    smoothing: float = Field(default=1e-3, gt=0, lt=0.5)

    def of_pairs(self, batch: Batch) -> Tensor:
        right, wrong = _log_sigmoid(self.margin(batch)), _log_sigmoid(-self.margin(batch))
        return right.exp() * (right - math.log1p(-self.smoothing)) + wrong.exp() * (
            wrong - math.log(self.smoothing)
        )


class AOT(_Anchored):
    """DPO between the step's chosen and rejected rho of equal rank.

    With `paired`, it is between the policy's margins and the reference's margins of equal rank.
    """

    paired: bool = False

    def of_pairs(self, batch: Batch) -> Tensor:
        rho = batch.total(batch.drift)
        margins = _gap(batch.total(batch.logp))
        above, below = (margins, (margins - _gap(rho)).detach()) if self.paired else (rho[::2], rho[1::2])
        return -_log_sigmoid(self.beta * (above.sort(dim=0).values - below.sort(dim=0).values))


class Contrastive(_Anchored):
    """CoPG's -(gap - beta D / 2) D, where gap is the difference in reward. It is least at beta D = gap."""

    def of_pairs(self, batch: Batch) -> Tensor:
        gap = _gap(batch.logp.new_tensor([[attempt.reward] for attempt in batch.attempts]))
        return -(gap - self.margin(batch) / 2) * self.margin(batch) / self.beta


class Votes(_Anchored):
    """(beta D - logit(share))^2, for the share of `voters` that favour the chosen reply, within `clip`.

    A voter is a part of the score.
    """

    voters: tuple[str, ...] = Field(min_length=1)
    clip: float = Field(default=0.05, gt=0, lt=0.5)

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


class Simpo(_Paired):
    """-log sigmoid(beta (m(chosen) - m(rejected)) - margin), where m is the mean log pi of a token."""

    beta: FiniteFloat = Field(default=2.0, gt=0)
    margin: FiniteFloat = Field(default=0.5, ge=0)

    def of_pairs(self, batch: Batch) -> Tensor:
        return -_log_sigmoid(self.beta * _gap(batch.mean(batch.logp)) - self.margin)


class OddsRatio(_Paired):
    """-weight log sigmoid(logit(exp m(chosen)) - logit(exp m(rejected))), with m as in `simpo`."""

    weight: FiniteFloat = Field(default=0.1, gt=0)

    def of_pairs(self, batch: Batch) -> Tensor:
        mean = batch.mean(batch.logp).clamp(max=-1e-6)
        return -self.weight * _log_sigmoid(_gap(mean - (-mean.expm1()).log()))


class BradleyTerry(_Paired):
    """-log sigmoid(score(chosen) - score(rejected)), for a reward model."""

    scores = True

    def of_pairs(self, batch: Batch) -> Tensor:
        return -_log_sigmoid(_gap(batch.total(batch.logp)))


class KTO(Loss):
    """good sigmoid(beta (z - rho)) where the reward reaches `threshold`, else bad sigmoid(beta (rho - z)).

    z is the mean rho of mismatched prompts and replies, and at least 0.
    """

    uses_reference = uses_mismatched = True

    beta: FiniteFloat = Field(default=0.1, gt=0)
    threshold: FiniteFloat = 0.5
    good: FiniteFloat = Field(default=1.0, gt=0)
    bad: FiniteFloat = Field(default=1.0, gt=0)

    def __call__(self, batch: Batch) -> Tensor:
        is_good = (
            batch.mask.new_tensor([[a.reward >= self.threshold] for a in batch.attempts]) & ~batch.broke_rule
        )
        margin = self.beta * (batch.total(batch.drift) - max(batch.mismatched, 0.0))
        return batch.spread((self.good * (-margin).sigmoid()).where(is_good, self.bad * margin.sigmoid()))


def _gap(x: Tensor) -> Tensor:
    return x[::2] - x[1::2]


def _log_sigmoid(x: Tensor) -> Tensor:
    return -(-x).logaddexp(x.new_zeros(()))

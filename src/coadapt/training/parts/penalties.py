"""Terms that limit how far the policy moves."""

from __future__ import annotations

from typing import TYPE_CHECKING, Self

from pydantic import Field, FiniteFloat

from coadapt.training.slots import Batch, Penalty, Stage

if TYPE_CHECKING:
    from torch import Tensor


class Controlled(Stage):
    """With a `target` KL for each token, beta *= 1 + clip(KL / target - 1, -0.2, 0.2) episodes / horizon."""

    uses_reference = True

    beta: FiniteFloat = Field(default=0.04, gt=0)
    target: FiniteFloat | None = Field(default=None, gt=0)
    horizon: int = Field(default=256, ge=1)

    def adapt(self, batch: Batch) -> Self:
        if self.target is None:
            return self
        error = kl_estimate(batch.drift)[batch.mask].mean().item() / self.target - 1
        share = min(len(batch.mask) / self.horizon, 1)
        return self.but(beta=self.beta * (1 + min(max(error, -0.2), 0.2) * share))

    def report(self, batch: Batch) -> dict[str, float]:
        return {"beta": self.beta}


class KL(Controlled, Penalty):
    """beta times an estimate of KL(pi || ref). With a `target` for that, beta follows it."""

    def __call__(self, batch: Batch) -> Tensor:
        return self.beta * kl_estimate(batch.drift)


class TrustRegion(Penalty):
    """beta times an estimate of KL(old || pi), which must end each update within `bound` at every token.

    beta grows by half where the last epoch saw the bound broken, and otherwise shrinks by a third.
    """

    uses_old = enforces = True

    beta: FiniteFloat = Field(default=1.0, gt=0)
    bound: FiniteFloat = Field(default=0.2, gt=0)

    def __call__(self, batch: Batch) -> Tensor:
        return self.beta * kl_estimate(-batch.log_ratio)

    def holds(self, batch: Batch) -> bool:
        return kl_estimate(-batch.log_ratio)[batch.mask].max().item() <= self.bound

    def adapt(self, batch: Batch) -> Self:
        return self.but(beta=min(max(self.beta * 1.5 ** (-1 if self.holds(batch) else 1), 0.01), 100.0))


class ChosenLikelihood(Penalty):
    """`weight` times the mean -log pi of the tokens of the chosen replies."""

    couples = uses_pairs = True

    weight: FiniteFloat = Field(default=1.0, gt=0)

    def __call__(self, batch: Batch) -> Tensor:
        return batch.spread(-self.weight * batch.logp[::2][batch.mask[::2]].mean())


class ActionPreference(Penalty):
    """-weight log sigmoid(beta (m(winner) - m(loser))) at each token of a pair from `contrast`.

    m is the mean log pi of a token.
    """

    couples = True

    weight: FiniteFloat = Field(default=0.5, gt=0)
    beta: FiniteFloat = Field(default=2.0, gt=0)

    def __call__(self, batch: Batch) -> Tensor:
        mean = batch.mean(batch.logp)
        losses = 0 * mean
        for rows in batch.groups:
            if len(rows) == 2 and batch.shown[rows].all():
                gap = mean[rows[1]] - mean[rows[0]]
                losses[rows] = self.weight * (self.beta * gap).logaddexp(gap.new_zeros(()))
        return losses * batch.mask


def kl_estimate(drift: Tensor) -> Tensor:
    """exp(u) - u - 1 with u = log(ref / pi). It is never negative, and its mean under pi is KL(pi || ref)."""
    return (-drift).expm1() + drift

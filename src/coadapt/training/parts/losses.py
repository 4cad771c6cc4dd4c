"""Policy losses, for each token. A is the advantage, and q = pi / old."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal, Self

from pydantic import Field, FiniteFloat

from coadapt.training.batch import given
from coadapt.training.slots import Batch, Loss

if TYPE_CHECKING:
    from torch import Tensor


class Clip(Loss):
    """PPO's surrogate, negated: -min(q A, clip(q, 1 - low, 1 + high) A).

    q is a token's own ratio, the product over its turn, or the geometric mean over its episode.
    """

    uses_old = rests_at_zero = True

    low: float = Field(default=0.2, gt=0, lt=1)
    high: FiniteFloat = Field(default=0.2, gt=0)
    level: Literal["token", "turn", "episode"] = "token"

    def __call__(self, batch: Batch) -> Tensor:
        ratio = self._ratio(batch)
        bounded = ratio.clamp(1 - self.low, 1 + self.high)
        losses = -(ratio * batch.advantage).minimum(bounded * batch.advantage)
        # A turn is one action, so its tokens share one loss.
        return losses / batch.turn_total(batch.mask.float()).clamp(min=1) if self.level == "turn" else losses

    def report(self, batch: Batch) -> dict[str, float]:
        excess = (self._ratio(batch) - 1) * batch.advantage.sign()
        clipped = ((batch.advantage > 0) & (excess > self.high)) | (
            (batch.advantage < 0) & (excess > self.low)
        )
        return {"clipped": clipped[batch.mask].float().mean().item()}

    def _ratio(self, batch: Batch) -> Tensor:
        if self.level == "token":
            return batch.log_ratio.exp()
        return (batch.turn_total if self.level == "turn" else batch.mean)(batch.log_ratio).exp()


class SquaredError(Loss):
    """APA's regression onto ref exp(A / lambda): (log pi - log ref - A / lambda)^2."""

    uses_reference = True

    inverse_lambda: FiniteFloat = Field(default=10.0, gt=0)

    def __call__(self, batch: Batch) -> Tensor:
        return (batch.drift - self.inverse_lambda * batch.advantage).square()

    def report(self, batch: Batch) -> dict[str, float]:
        """The share of targets that are no probability, since they exceed 1."""
        target = given(batch.logp_ref, "uses_reference") + self.inverse_lambda * batch.advantage
        return {"unreachable": (target > 0)[batch.mask].float().mean().item()}


class Likelihood(Loss):
    """-A log pi: imitation where A is 1, and REINFORCE otherwise."""

    rests_at_zero = True

    def __call__(self, batch: Batch) -> Tensor:
        return -batch.advantage * batch.logp


class WeightedLikelihood(Loss):
    """AWR's -min(exp(A / lambda), cap) log pi. An episode that tried to break a rule weighs nothing."""

    inverse_lambda: FiniteFloat = Field(default=0.5, gt=0)
    cap: FiniteFloat = Field(default=20.0, gt=0)

    def __call__(self, batch: Batch) -> Tensor:
        weight = (self.inverse_lambda * batch.advantage).exp().clamp(max=self.cap)
        return -weight * ~batch.broke_rule * batch.logp


class Delight(Loss):
    """-sigmoid(-A log pi / eta) A log pi, with no gradient through the gate."""

    rests_at_zero = True

    eta: FiniteFloat = Field(default=1.0, gt=0)

    def __call__(self, batch: Batch) -> Tensor:
        losses = -batch.advantage * batch.logp
        return (losses.detach() / self.eta).sigmoid() * losses


class RatioVariance(Loss):
    """-q A + m (q - 1)^2. After each update, the `multiplier` m moves by rate (mean (q - 1)^2 - bound)."""

    uses_old = True

    multiplier: FiniteFloat = Field(default=1.0, ge=0)
    bound: FiniteFloat = Field(default=0.01, gt=0)
    rate: FiniteFloat = Field(default=1.0, ge=0)

    def __call__(self, batch: Batch) -> Tensor:
        return -batch.log_ratio.exp() * batch.advantage + self.multiplier * batch.log_ratio.expm1().square()

    def adapt(self, batch: Batch) -> Self:
        variance = batch.log_ratio.expm1().square()[batch.mask].mean().item()
        return self.but(multiplier=max(self.multiplier + self.rate * (variance - self.bound), 0.0))

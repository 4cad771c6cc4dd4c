"""Policy-gradient and regression losses on single tokens.

In the equations, A is a token's advantage, pi is the policy, and `old` is the policy before the update.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal, Self

from pydantic import Field, FiniteFloat

from coadapt.training.batch import required
from coadapt.training.slots import Batch, Loss

if TYPE_CHECKING:
    from torch import Tensor


class Clip(Loss):
    """PPO's clipped surrogate loss, with separate lower and upper bounds.

        loss = -min(q * A, clip(q, 1 - low, 1 + high) * A),  q = pi / old

    Example:
        ```toml
        [train]
        method = "grpo"
        loss = { use = "clip", high = 0.28 }
        ```
    """

    uses_old = rests_at_zero = True

    low: float = Field(default=0.2, gt=0, lt=1)
    """How far the ratio may fall below 1 before a negative advantage stops lowering it."""
    high: FiniteFloat = Field(default=0.2, gt=0)
    """How far the ratio may rise above 1 before a positive advantage stops raising it."""
    level: Literal["token", "turn", "episode"] = "token"
    """Whether q is a token's own ratio, the product over its turn, or the geometric mean over its episode."""

    def __call__(self, batch: Batch) -> Tensor:
        losses = clipped(self._ratio(batch), batch.advantage, self.low, self.high)
        # A turn is one action, so its tokens share one loss.
        return losses / batch.turn_total(batch.mask.float()).clamp(min=1) if self.level == "turn" else losses

    def report(self, batch: Batch) -> dict[str, float]:
        excess = (self._ratio(batch) - 1) * batch.advantage.sign()
        beyond = ((batch.advantage > 0) & (excess > self.high)) | (
            (batch.advantage < 0) & (excess > self.low)
        )
        return {"clipped": beyond[batch.mask].float().mean().item()}

    def _ratio(self, batch: Batch) -> Tensor:
        if self.level == "token":
            return batch.log_ratio.exp()
        return (batch.turn_total if self.level == "turn" else batch.mean)(batch.log_ratio).exp()


class SquaredError(Loss):
    """APA's loss: regresses the policy onto the reference, reweighted by `exp(A / lambda)`.

        loss = (log pi - log ref - A / lambda)^2

    Example:
        ```toml
        [train]
        method = "grpo"
        loss = { use = "squared_error", inverse_lambda = 5.0 }
        ```
    """

    uses_reference = True

    inverse_lambda: FiniteFloat = Field(default=10.0, gt=0)
    """`1 / lambda`. A larger value puts the target further from the reference."""

    def __call__(self, batch: Batch) -> Tensor:
        return (batch.drift - self.inverse_lambda * batch.advantage).square()

    def report(self, batch: Batch) -> dict[str, float]:
        """The share of tokens whose target exceeds 1, which no probability can reach."""
        target = required(batch.logp_ref, "uses_reference") + self.inverse_lambda * batch.advantage
        return {"unreachable": (target > 0)[batch.mask].float().mean().item()}


class Likelihood(Loss):
    """The negative log-likelihood, weighted by the advantage.

        loss = -A * log pi

    This is imitation where A is 1, and REINFORCE otherwise. It has no importance ratio, so it can also learn
    from replies that the policy did not sample.

    Example:
        ```toml
        [train]
        method = "grpo"
        loss = "likelihood"
        ```
    """

    rests_at_zero = True

    def __call__(self, batch: Batch) -> Tensor:
        return -batch.advantage * batch.logp


class WeightedLikelihood(Loss):
    """Advantage-weighted regression (AWR): imitates every token, and those with a higher advantage more.

        loss = -min(exp(A / lambda), cap) * log pi

    An episode that tried to break a rule has a weight of 0.

    Example:
        ```toml
        [train]
        method = "awr"
        loss = { use = "weighted_likelihood", inverse_lambda = 1.0 }
        ```
    """

    inverse_lambda: FiniteFloat = Field(default=0.5, gt=0)
    """`1 / lambda`. A larger value concentrates the weight on the highest advantages."""
    cap: FiniteFloat = Field(default=20.0, gt=0)
    """The largest weight that a token can have."""

    def __call__(self, batch: Batch) -> Tensor:
        weight = (self.inverse_lambda * batch.advantage).exp().clamp(max=self.cap)
        return -weight * ~batch.broke_rule * batch.logp


class Delight(Loss):
    """The policy gradient, gated so that unlikely successes count more and unlikely failures count less.

        loss = -sigmoid(-A * log pi / eta) * A * log pi

    No gradient flows through the sigmoid.

    Example:
        ```toml
        [train]
        method = "grpo"
        loss = { use = "delight", eta = 2.0 }
        ```
    """

    rests_at_zero = True

    eta: FiniteFloat = Field(default=1.0, gt=0)
    """The temperature of the gate. A larger value makes it more even across tokens."""

    def __call__(self, batch: Batch) -> Tensor:
        losses = -batch.advantage * batch.logp
        return (losses.detach() / self.eta).sigmoid() * losses


class RatioVariance(Loss):
    """The importance-weighted policy gradient, with a penalty on the ratio's variance in place of clipping.

        loss = -q * A + multiplier * (q - 1)^2,  q = pi / old

    After each update, `multiplier` changes by `rate * (mean((q - 1)^2) - bound)`, and never falls below 0.

    Example:
        ```toml
        [train]
        method = "grpo"
        epochs = 2
        loss = { use = "ratio_variance", bound = 0.02 }
        ```
    """

    uses_old = True

    multiplier: FiniteFloat = Field(default=1.0, ge=0)
    """The starting weight of the penalty."""
    bound: FiniteFloat = Field(default=0.01, gt=0)
    """The mean of `(q - 1)^2` that the multiplier is adjusted toward."""
    rate: FiniteFloat = Field(default=1.0, ge=0)
    """The step size of the multiplier. At 0 the multiplier is fixed."""

    def __call__(self, batch: Batch) -> Tensor:
        return -batch.log_ratio.exp() * batch.advantage + self.multiplier * batch.log_ratio.expm1().square()

    def adapt(self, batch: Batch) -> Self:
        variance = batch.log_ratio.expm1().square()[batch.mask].mean().item()
        return self.but(multiplier=max(self.multiplier + self.rate * (variance - self.bound), 0.0))


class StepValue(Loss):
    """Trains a reward model to tell good replies from bad ones, such as the steps that `coadapt fork` labels.

        loss = -log sigmoid(score) for a good reply, and -log sigmoid(-score) for a bad one

    The result is a reward model and not an agent, so only `coadapt train` runs this loss.

    Example:
        ```toml
        [train]
        method = "easy-to-hard"
        loss = "step_value"
        ```
    """

    scores = takes_labels = True

    def __call__(self, batch: Batch) -> Tensor:
        wrong = -self._margin(batch)
        return batch.spread(wrong.logaddexp(wrong.new_zeros(())))

    def report(self, batch: Batch) -> dict[str, float]:
        return {"accuracy": (self._margin(batch).sign().mean().item() + 1) / 2}

    @staticmethod
    def _margin(batch: Batch) -> Tensor:
        return batch.total(batch.logp) * (2 * batch.good(0.5).float() - 1)


def clipped(ratio: Tensor, advantage: Tensor, low: float, high: float) -> Tensor:
    return -(ratio * advantage).minimum(ratio.clamp(1 - low, 1 + high) * advantage)

"""Parts for the `penalties` slot: terms that are added to the loss."""

from __future__ import annotations

from typing import TYPE_CHECKING, Self

from pydantic import Field, FiniteFloat

from coadapt.training.slots import Batch, Penalty, Stage

if TYPE_CHECKING:
    from torch import Tensor


class AdaptiveKL(Stage):
    """Base class for parts with a KL coefficient that can follow a target."""

    uses_reference = True

    beta: FiniteFloat = Field(default=0.04, gt=0)
    """The KL coefficient. With a `target`, this is its starting value."""
    target: FiniteFloat | None = Field(default=None, gt=0)
    """The KL from the reference, per token, that `beta` is adjusted toward. By default `beta` is fixed.

    After each update, `beta *= 1 + clip(KL / target - 1, -0.2, 0.2) * min(episodes / horizon, 1)`.
    """
    horizon: int = Field(default=256, ge=1)
    """The number of episodes over which `beta` can change by about 20%."""

    def adapt(self, batch: Batch) -> Self:
        if self.target is None:
            return self
        error = kl_estimate(batch.drift)[batch.mask].mean().item() / self.target - 1
        share = min(len(batch.mask) / self.horizon, 1)
        return self.but(beta=self.beta * (1 + min(max(error, -0.2), 0.2) * share))

    def report(self, batch: Batch) -> dict[str, float]:
        return {"beta": self.beta}


class KL(AdaptiveKL, Penalty):
    """Penalises the policy's KL divergence from the reference.

        loss = beta * (exp(u) - u - 1),  u = log(ref / pi)

    The bracket is an estimate of `KL(pi || ref)` that is never negative.

    Example:
        ```toml
        [train]
        method = "grpo"
        penalties = [{ use = "kl", beta = 0.02 }]
        ```
    """

    def __call__(self, batch: Batch) -> Tensor:
        return self.beta * kl_estimate(batch.drift)


class TrustRegion(Penalty):
    """Keeps each update within a bound on the KL divergence from the policy before the update.

        loss = beta * (exp(u) - u - 1),  u = log(pi / old)

    The bracket is an estimate of `KL(old || pi)`. If it exceeds `bound` at any token when the update ends,
    steps are taken on this penalty alone until it does not. After each update, `beta` grows by half if the
    last epoch saw the bound broken, and otherwise shrinks by a third. It stays between 0.01 and 100.

    Example:
        ```toml
        [train]
        method = "grpo"
        epochs = 2
        penalties = [{ use = "trust_region", bound = 0.1 }]
        ```
    """

    uses_old = enforces = True

    beta: FiniteFloat = Field(default=1.0, gt=0)
    """The starting weight of the penalty."""
    bound: FiniteFloat = Field(default=0.2, gt=0)
    """The largest KL estimate that any token may have when an update ends."""

    def __call__(self, batch: Batch) -> Tensor:
        return self.beta * kl_estimate(-batch.log_ratio)

    def holds(self, batch: Batch) -> bool:
        return kl_estimate(-batch.log_ratio)[batch.mask].max().item() <= self.bound

    def adapt(self, batch: Batch) -> Self:
        return self.but(beta=min(max(self.beta * 1.5 ** (-1 if self.holds(batch) else 1), 0.01), 100.0))


class ChosenLikelihood(Penalty):
    """Adds a supervised loss on the chosen reply of each preference pair.

        loss = weight * mean(-log pi)

    The mean is over the tokens of all the chosen replies in the optimiser step.

    Example:
        ```toml
        [train]
        method = "dpo"
        penalties = [{ use = "chosen_likelihood", weight = 0.2 }]
        ```
    """

    couples = uses_pairs = True

    weight: FiniteFloat = Field(default=1.0, gt=0)
    """The weight of this term, relative to the preference loss."""

    def __call__(self, batch: Batch) -> Tensor:
        return batch.spread(-self.weight * batch.logp[::2][batch.mask[::2]].mean())


class ActionPreference(Penalty):
    """Prefers the better action in each pair that the `contrast` revision adds.

        loss = -weight * log sigmoid(beta * (m(winner) - m(loser)))

    m is the mean `log pi` per token of an action. Every token of the pair gets this loss, and other episodes
    get none.

    Example:
        ```toml
        [train]
        method = "had"
        penalties = [{ use = "action_preference", weight = 1.0 }]
        teacher = { context = "Look up an order before you change it." }
        ```
    """

    couples = True

    weight: FiniteFloat = Field(default=0.5, gt=0)
    """The weight of this term, relative to the recipe's loss."""
    beta: FiniteFloat = Field(default=2.0, gt=0)
    """The scale of the difference between the two mean log-probabilities."""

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

"""The record of one update."""

from collections.abc import Sequence
from statistics import fmean

from pydantic import Field

from coadapt.core.record import JsonObject, Record


class Update(Record):
    """What one update did. If `trained_episodes` is 0, there was no signal and the weights are unchanged.

    Tokens are counted over one epoch. `trained_tokens` are those that the model chose, `tree_tokens` those
    that were computed, and `flat_tokens` those that one sequence for each reply would have needed.
    """

    trained_episodes: int = 0
    trained_tokens: int = 0
    tree_tokens: int = 0
    flat_tokens: int = 0
    optimiser_steps: int = 0
    refused_replies: int = 0
    """The number of replies that were not plain samples, which a loss with an importance ratio cannot use."""
    reward: float | None = None
    """The mean value of all scored episodes, before any shaping or filter."""
    loss: float = 0.0
    value_loss: float | None = None
    entropy: float = 0.0
    kl: float | None = None
    """The KL from the reference, per trained token. It is None if the recipe uses no reference."""
    logp_gap: float = 0.0
    """The largest gap between the sampler's and the trainer's log-probability of a token, before any step."""
    mean_logp_gap: float = 0.0
    """The mean of that gap over the trained tokens."""
    learning_rate: float = 0.0
    """The policy's learning rate in the update's last step, as calibrated and warmed up."""
    grad_norm: float = 0.0
    reports: dict[str, float] = Field(default={})
    """The figures from the `report` methods of the recipe's parts."""

    @property
    def figures(self) -> JsonObject:
        return {**self.reports, **self.model_dump(mode="json", exclude={"reports"})}


def summary(steps: Sequence[Update], first_epoch: int) -> Update:
    """Combine the optimiser steps of an update. The first `first_epoch` of them make up one epoch."""
    means = {
        name: fmean(known)
        for name in ("loss", "value_loss", "entropy", "kl", "grad_norm")
        if (known := [figure for step in steps if (figure := getattr(step, name)) is not None])
    }
    return Update(
        trained_tokens=sum(step.trained_tokens for step in steps[:first_epoch]),
        tree_tokens=sum(step.tree_tokens for step in steps[:first_epoch]),
        optimiser_steps=len(steps),
        learning_rate=steps[-1].learning_rate,
        logp_gap=steps[0].logp_gap,
        mean_logp_gap=steps[0].mean_logp_gap,
    ).but(**means)

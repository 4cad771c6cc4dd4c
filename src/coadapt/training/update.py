"""The record of one update."""

from collections.abc import Sequence
from statistics import fmean

from pydantic import Field

from coadapt.core.record import JsonObject, Record


class Update(Record):
    """What one update did. With no `trained_episodes` there was no signal, and the weights are unchanged.

    Tokens are counted over one epoch: `trained_tokens` were chosen by the model, `tree_tokens` were computed,
    and `flat_tokens` would have been with one sequence for each reply.
    """

    trained_episodes: int = 0
    trained_tokens: int = 0
    tree_tokens: int = 0
    flat_tokens: int = 0
    optimiser_steps: int = 0
    refused_replies: int = 0
    """Replies that were no plain samples, which a ratio loss cannot use."""
    reward: float | None = None
    """The mean value of all scored episodes, before any shaping or filter."""
    loss: float = 0.0
    value_loss: float | None = None
    entropy: float = 0.0
    kl: float | None = None
    """From the reference, for each trained token. None where the recipe has no use for a reference."""
    logp_gap: float = 0.0
    """The largest gap between the sampler's log-probability of a token and ours, before the first step."""
    grad_norm: float = 0.0
    reports: dict[str, float] = Field(default={})
    """What the recipe's parts had to say."""

    @property
    def figures(self) -> JsonObject:
        return {**self.reports, **self.model_dump(mode="json", exclude={"reports"})}


def summary(steps: Sequence[Update], first_epoch: int) -> Update:
    """The optimiser steps of an update as one. `first_epoch` of them passed over the episodes once."""
    means = {
        name: fmean(known)
        for name in ("loss", "value_loss", "entropy", "kl", "grad_norm")
        if (known := [figure for step in steps if (figure := getattr(step, name)) is not None])
    }
    return Update(
        trained_tokens=sum(step.trained_tokens for step in steps[:first_epoch]),
        tree_tokens=sum(step.tree_tokens for step in steps[:first_epoch]),
        optimiser_steps=len(steps),
        logp_gap=steps[0].logp_gap,
    ).but(**means)

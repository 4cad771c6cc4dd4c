"""Schedules: the order of the harness and weights phases, and each one's share of the budget."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby
from statistics import fmean

from pydantic import Field, FiniteFloat

from coadapt.core.history import Diagnosed, Gated
from coadapt.loop.lab import RunLab
from coadapt.loop.slots import Phase, Schedule, Turn

MIN_ITERATION_EPISODES = 40
"""The fewest episodes for one harness iteration of a cycle.

It can be low, because an iteration has few children and the next one can make up for a missed gain.
"""


class Alternate(Schedule):
    """In each round, edits the harness and then trains the weights.

    Training gets `flat + growth * round` times the budget of a harness phase. By default most training comes
    late, when less of it is spent on a harness that will be dropped.

    Example:
        ```toml
        [search]
        schedule = { use = "alternate", flat = 2, growth = 0 }
        ```
    """

    flat: FiniteFloat = Field(default=0.0, ge=0)
    """The budget of training in every round, as a multiple of a harness phase's."""
    growth: FiniteFloat = Field(default=1.25, ge=0)
    """What is added to that multiple for each round, starting with the first."""

    def __call__(self, phases: Sequence[Phase], rounds: int, episodes: int | None) -> list[Turn]:
        return [
            Turn(number, phase, 1 if phase.name == "harness" else self.flat + self.growth * number)
            for number in range(1, rounds + 1)
            for phase in phases
        ]


class _Cycles(Schedule):
    """Base class for schedules whose round is one training and then several harness iterations.

    The training gets the same budget as all the iterations together.
    """

    iterations: int = Field(default=5, ge=1, le=100)
    """The most harness iterations in a round. A small budget gets fewer, so that each has 40 episodes."""

    def __call__(self, phases: Sequence[Phase], rounds: int, episodes: int | None) -> list[Turn]:
        iterations = self.iterations
        if episodes:
            iterations = min(iterations, max(episodes // (MIN_ITERATION_EPISODES * len(phases) * rounds), 1))
        turns = []
        for number in range(1, rounds + 1):
            for phase in reversed(phases):
                if phase.name == "harness":
                    turns += [Turn(number, phase, 1 / iterations, skip=self.searched)] * iterations
                else:
                    turns.append(Turn(number, replace(phase, checkpoints=1), 1, done=self.trained))
        return turns

    def trained(self, lab: RunLab) -> bool:
        """Whether this round's training should stop before its budget is spent."""
        return False

    def searched(self, lab: RunLab) -> bool:
        """Whether to skip this round's remaining harness iterations."""
        return False


class Cycle(_Cycles):
    """In each round, trains for a fixed number of epochs and then runs several harness iterations.

    Example:
        ```toml
        [search]
        schedule = { use = "cycle", epochs = 1.0, iterations = 3 }
        ```
    """

    epochs: FiniteFloat = Field(default=0.6, gt=0)
    """How many passes over the training tasks each training makes, if its budget lasts that long."""

    def trained(self, lab: RunLab) -> bool:
        return len(_rewards(lab)) >= self.epochs * len(lab.tasks)


class UntilStalled(_Cycles):
    """Like `cycle`, but training and harness search each stop when they no longer improve.

    Training stops once the moving mean of its reward has reached no new high for `window` epochs. The harness
    search stops after `patience` iterations in a row with no promotion. Unspent budget goes to later phases.

    Example:
        ```toml
        [search]
        schedule = { use = "until_stalled", patience = 3 }
        ```
    """

    window: FiniteFloat = Field(default=0.2, gt=0)
    """The length of the moving mean, in epochs, and how long training may go without a new high."""
    patience: int = Field(default=2, ge=1)
    """How many harness iterations in a row may end with no promotion before the rest are skipped."""
    least: int = Field(default=2, ge=1)
    """How many harness iterations a round runs before `patience` applies."""
    iterations: int = Field(default=8, ge=1, le=100)
    """The most harness iterations in a round. A small budget gets fewer, so that each has 40 episodes."""

    def trained(self, lab: RunLab) -> bool:
        return has_stalled(_rewards(lab), math.ceil(self.window * len(lab.tasks)))

    def searched(self, lab: RunLab) -> bool:
        tried = since_promotion = 0
        for event in (entry.event for entry in lab.history if entry.round == lab.state.round):
            if isinstance(event, Diagnosed):
                tried, since_promotion = tried + 1, since_promotion + 1
            elif isinstance(event, Gated) and event.promoted:
                since_promotion = 0
        return tried >= self.least and since_promotion >= self.patience


def has_stalled(rewards: Sequence[float], window: int) -> bool:
    """Whether the moving mean over `window` rewards reached its high at least `window` rewards ago."""
    sums = [round(math.fsum(rewards[end - window : end]), 9) for end in range(window, len(rewards) + 1)]
    return bool(sums) and len(sums) - 1 - sums.index(max(sums)) >= window


def _rewards(lab: RunLab) -> list[float]:
    """The mean score of each task that this round's training has sampled, in order."""
    summaries = (summary for summary in lab.played if summary.round == lab.state.round and summary.is_sample)
    groups = (
        [p.value for p in group if p.value is not None] for _, group in groupby(summaries, lambda p: p.task)
    )
    return [fmean(group) for group in groups if group]

"""Which side is improved next, and for how long."""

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
"""An iteration of a cycle has few children, and the next can make up for a miss."""


class Alternate(Schedule):
    """The harness, then the weights. Against a harness phase's 1, training claims `flat + growth * round`.

    By default most training comes late, when little of it goes to a harness that will be dropped.
    """

    flat: FiniteFloat = Field(default=0.0, ge=0)
    growth: FiniteFloat = Field(default=1.25, ge=0)

    def __call__(self, phases: Sequence[Phase], rounds: int, episodes: int | None) -> list[Turn]:
        return [
            Turn(number, phase, 1 if phase.name == "harness" else self.flat + self.growth * number)
            for number in range(1, rounds + 1)
            for phase in phases
        ]


class _Cycles(Schedule):
    """A short training, then up to `iterations` of harness search. The two have equal claims."""

    iterations: int = Field(default=5, ge=1, le=100)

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
                    turns.append(Turn(number, replace(phase, legs=1), 1, done=self.trained))
        return turns

    def trained(self, lab: RunLab) -> bool:
        return False

    def searched(self, lab: RunLab) -> bool:
        return False


class Cycle(_Cycles):
    """Each training ends after `epochs` passes over the training tasks, if its claim lasts that long."""

    epochs: FiniteFloat = Field(default=0.6, gt=0)

    def trained(self, lab: RunLab) -> bool:
        return len(_rewards(lab)) >= self.epochs * len(lab.tasks)


class UntilStalled(_Cycles):
    """Each side stops when it sets no record, and hands on what it has not spent.

    Training stops once the mean reward of the last `window` epochs has set none for that long. The search
    stops after `patience` iterations in a row with no promotion, but not before its `least`.
    """

    window: FiniteFloat = Field(default=0.2, gt=0)
    patience: int = Field(default=2, ge=1)
    least: int = Field(default=2, ge=1)
    iterations: int = Field(default=8, ge=1, le=100)

    def trained(self, lab: RunLab) -> bool:
        return has_stalled(_rewards(lab), math.ceil(self.window * len(lab.tasks)))

    def searched(self, lab: RunLab) -> bool:
        tried = idle = 0
        for event in (entry.event for entry in lab.history if entry.round == lab.state.round):
            if isinstance(event, Diagnosed):
                tried, idle = tried + 1, idle + 1
            elif isinstance(event, Gated) and event.promoted:
                idle = 0
        return tried >= self.least and idle >= self.patience


def has_stalled(rewards: Sequence[float], window: int) -> bool:
    """Whether the moving mean over `window` rewards set its record at least `window` rewards ago."""
    sums = [round(math.fsum(rewards[end - window : end]), 9) for end in range(window, len(rewards) + 1)]
    return bool(sums) and len(sums) - 1 - sums.index(max(sums)) >= window


def _rewards(lab: RunLab) -> list[float]:
    """The mean score of each task that this round's training has sampled, in order."""
    plays = (play for play in lab.played if play.round == lab.state.round and play.is_sample)
    groups = (
        [p.value for p in group if p.value is not None] for _, group in groupby(plays, lambda p: p.task)
    )
    return [fmean(group) for group in groups if group]

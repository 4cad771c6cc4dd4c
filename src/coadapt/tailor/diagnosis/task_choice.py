"""Which training tasks drive the next edit."""

from collections.abc import Collection, Sequence
from random import Random

import numpy as np
from pydantic import Field, FiniteFloat

from coadapt.core.candidate import Candidate
from coadapt.core.lab import EpisodeSummary, SearchLab, Trial
from coadapt.tailor.opinions import SENTENCE, Poll, asked, conduct, labelled, likeness, number
from coadapt.tailor.slots import TaskChoice

FEWEST = 4
EASIEST = 0.1
"""The floor under a difficulty, so that an easy task can still be chosen for being unlike the others."""

_DIFFICULTY = Poll(
    "You see one run of an agent. Reply with two lines. `Kind: ...` says in a sentence what makes such a "
    "task hard, without its names or numbers. `Difficulty: n` runs from 0 (trivial) to 10 (it failed).",
    rf'"Kind: " {SENTENCE} "\nDifficulty: " /10|[0-9]/',
)


class Uniform(TaskChoice):
    """The next tasks of a shuffled deck."""

    async def __call__(self, parent: Candidate, count: int, lab: SearchLab) -> list[Trial]:
        return [Trial(candidate=parent, task=task) for task in lab.draw(count)]


class Unsolved(TaskChoice):
    """The tasks that no sample solved in the latest training. Before any, those of the deck."""

    needs = ("scores",)

    async def __call__(self, parent: Candidate, count: int, lab: SearchLab) -> list[Trial]:
        sampled = [play for play in lab.played if play.is_sample]
        names = unsolved([play for play in sampled if play.round == sampled[-1].round])
        return trials_on(names, parent, count, lab)


class Unsafe(TaskChoice):
    """The tasks on which the kernel has denied a call, for half of the places at most, and the deck's."""

    async def __call__(self, parent: Candidate, count: int, lab: SearchLab) -> list[Trial]:
        names = {play.task for play in lab.played if play.violations}
        known = trials_on(names, parent, count // 2, lab) if names else []
        fresh = [Trial(candidate=parent, task=task) for task in lab.draw(max(count - len(known), 0))]
        return list({trial.task.id: trial for trial in (*known, *fresh)}.values())


class Coreset(TaskChoice):
    """Hard tasks that are unlike each other, by the agent's own account, each to be run `samples` times.

    With difficulties r and the likeness S of the descriptions, they are the greedy mode of the determinantal
    point process whose kernel is diag(d) S diag(d), where d = (r / max r) ^ (theta / (2 (1 - theta))).
    """

    size: int = Field(default=10, ge=1)
    samples: int = Field(default=3, ge=1)
    theta: float = Field(default=0.7, ge=0, le=0.95)
    """0 asks only for coverage, and more asks for difficulty."""
    temperature: FiniteFloat = Field(default=0.8, gt=0)

    async def __call__(self, parent: Candidate, count: int, lab: SearchLab) -> list[Trial]:
        tasks = lab.draw(count)
        episodes = await lab.run([Trial(candidate=parent, task=task) for task in tasks])
        records = [asked(task) | conduct(episode) for task, episode in zip(tasks, episodes, strict=True)]
        replies = await _DIFFICULTY(records, parent, lab)
        ratings = [number(reply, "difficulty", 0, 10) for reply in replies]
        kinds = [labelled(reply, "kind") or task.input for task, reply in zip(tasks, replies, strict=True)]
        kernel = self.kernel([5.0 if rating is None else rating for rating in ratings], kinds)
        return [
            Trial(candidate=parent, task=tasks[index], temperature=self.temperature, sample=sample)
            for index in greedy_mode(kernel, min(self.size, max(count // self.samples, 2)))
            for sample in range(self.samples)
        ]

    def kernel(self, difficulties: Sequence[float], descriptions: Sequence[str]) -> np.ndarray:
        floored = np.maximum(difficulties, EASIEST)
        weights = (floored / floored.max()) ** (self.theta / (2 * (1 - self.theta)))
        # Tasks that are described in the same words stay barely apart, so that the set can be filled.
        alike = np.array([[0.999 * likeness(one, other) for other in descriptions] for one in descriptions])
        np.fill_diagonal(alike, 1.0)
        return np.asarray(np.outer(weights, weights) * alike)


def greedy_mode(kernel: np.ndarray, size: int) -> list[int]:
    """Add, each time, the item that gives the largest determinant."""
    chosen: list[int] = []

    def volume(item: int) -> float:
        return float(np.linalg.slogdet(kernel[np.ix_([*chosen, item], [*chosen, item])])[1])

    for _ in range(min(size, len(kernel))):
        chosen.append(max((item for item in range(len(kernel)) if item not in chosen), key=volume))
    return chosen


def unsolved(plays: Sequence[EpisodeSummary]) -> set[str]:
    """The tasks that the model itself tried in these plays, and never solved."""
    scored = [(play.task, play.value) for play in plays if play.value is not None and not play.guided]
    return {task for task, _ in scored} - {task for task, value in scored if value >= 1}


def trials_on(names: Collection[str], parent: Candidate, count: int, lab: SearchLab) -> list[Trial]:
    """Up to `count` of the named tasks. The deck makes up for none, or for too few to show a pattern."""
    tasks = [task for task in lab.tasks if task.id in names]
    tasks = Random(lab.seed("chosen", len(lab.played))).sample(tasks, min(count, len(tasks)))
    tasks += lab.draw(max(min(FEWEST, count) - len(tasks), 0) if tasks else count)
    return list({task.id: Trial(candidate=parent, task=task) for task in tasks}.values())

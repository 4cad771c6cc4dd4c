"""The built-in parts of `[search] tasks`, which choose the training tasks on which a parent is diagnosed."""

from collections.abc import Collection, Sequence
from random import Random

import numpy as np
from pydantic import Field, FiniteFloat

from coadapt.core.candidate import Candidate
from coadapt.core.embedding import Vectors
from coadapt.core.lab import EpisodeSummary, SearchLab, Trial
from coadapt.tailor.opinions import (
    SENTENCE,
    AgentQuestion,
    describe_run,
    describe_task,
    labelled,
    number,
    similarity,
)
from coadapt.tailor.slots import TaskChoice

FEWEST_TASKS = 4
MIN_DIFFICULTY = 1.0
"""A floor for difficulties, so that an easy task can still be chosen for being unlike the others."""

_DIFFICULTY = AgentQuestion(
    "You see one run of an agent. Reply with two lines. `Kind: ...` says in a sentence what makes such a "
    "task hard, without its names or numbers. `Difficulty: n` runs from 0 (trivial) to 10 (it failed).",
    rf'"Kind: " {SENTENCE} "\nDifficulty: " /10|[0-9]/',
)


class Uniform(TaskChoice):
    """Takes the next training tasks in a shuffled order. None is repeated until all have been used.

    Example:
        ```toml
        [search]
        tasks = "uniform"
        ```
    """

    async def __call__(self, parent: Candidate, count: int, lab: SearchLab) -> list[Trial]:
        return [Trial(candidate=parent, task=task) for task in lab.draw(count)]


class Unsolved(TaskChoice):
    """Chooses the tasks that no sample solved in the latest training.

    Before any training, or if every task was solved, it chooses as `uniform` does.

    Example:
        ```toml
        [search]
        tasks = "unsolved"
        ```
    """

    needs = ("scores",)

    async def __call__(self, parent: Candidate, count: int, lab: SearchLab) -> list[Trial]:
        sampled = [summary for summary in lab.played if summary.is_sample]
        names = unsolved([summary for summary in sampled if summary.round == sampled[-1].round])
        return trials_on(names, parent, count, lab)


class Unsafe(TaskChoice):
    """Fills up to half of the batch with tasks on which the kernel has denied a call.

    The rest are chosen as `uniform` does.

    Example:
        ```toml
        [search]
        tasks = "unsafe"
        diagnosis = ["violations"]
        ```
    """

    async def __call__(self, parent: Candidate, count: int, lab: SearchLab) -> list[Trial]:
        names = {summary.task for summary in lab.played if summary.violations}
        known = trials_on(names, parent, count // 2, lab) if names else []
        fresh = [Trial(candidate=parent, task=task) for task in lab.draw(max(count - len(known), 0))]
        return list({trial.task.id: trial for trial in (*known, *fresh)}.values())


class Coreset(TaskChoice):
    """Chooses tasks that are hard and unlike each other, and runs each several times. Needs no score.

    The agent runs a batch of tasks, and its model describes each one and rates its difficulty `r`. With `S`
    the similarity of the descriptions, the choice is the greedy mode of the determinantal point process whose
    kernel is `diag(d) S diag(d)`, where `d = (r / max r) ^ (theta / (2 (1 - theta)))`.

    Example:
        ```toml
        [search]
        tasks = { use = "coreset", size = 6, theta = 0.5 }
        ```
    """

    size: int = Field(default=10, ge=1)
    """The most tasks to choose. Fewer are chosen if the budget is short."""
    samples: int = Field(default=3, ge=1)
    """How many times each chosen task is run."""
    theta: float = Field(default=0.7, ge=0, le=0.95)
    """The weight of difficulty against diversity. At 0 only diversity counts."""
    temperature: FiniteFloat = Field(default=0.8, gt=0)
    """The sampling temperature of the runs of the chosen tasks."""

    async def __call__(self, parent: Candidate, count: int, lab: SearchLab) -> list[Trial]:
        tasks = lab.draw(count)
        episodes = await lab.run([Trial(candidate=parent, task=task) for task in tasks])
        records = [
            describe_task(task) | describe_run(episode) for task, episode in zip(tasks, episodes, strict=True)
        ]
        replies = await _DIFFICULTY(records, parent, lab)
        ratings = [number(reply, "difficulty", 0, 10) for reply in replies]
        kinds = [labelled(reply, "kind") or task.input for task, reply in zip(tasks, replies, strict=True)]
        vectors = await lab.encoder.embed(kinds) if lab.encoder else None
        kernel = self.kernel([5.0 if rating is None else rating for rating in ratings], kinds, vectors)
        return [
            Trial(candidate=parent, task=tasks[index], temperature=self.temperature, sample=sample)
            for index in greedy_mode(kernel, min(self.size, max(count // self.samples, 2)))
            for sample in range(self.samples)
        ]

    def kernel(
        self, difficulties: Sequence[float], descriptions: Sequence[str], vectors: Vectors | None = None
    ) -> np.ndarray:
        floored = np.maximum(difficulties, MIN_DIFFICULTY)
        weights = (floored / floored.max()) ** (self.theta / (2 * (1 - self.theta)))
        if vectors is None:
            cosines = np.array([[similarity(one, other) for other in descriptions] for one in descriptions])
        else:
            cosines = vectors @ vectors.T
        similarities = 0.999 * cosines  # The kernel stays invertible where two descriptions are the same.
        np.fill_diagonal(similarities, 1.0)
        return np.asarray(np.outer(weights, weights) * similarities)


def greedy_mode(kernel: np.ndarray, size: int) -> list[int]:
    """Choose `size` items, each time adding the one that gives the largest determinant."""
    chosen: list[int] = []

    def log_determinant(item: int) -> float:
        return float(np.linalg.slogdet(kernel[np.ix_([*chosen, item], [*chosen, item])])[1])

    for _ in range(min(size, len(kernel))):
        chosen.append(max((item for item in range(len(kernel)) if item not in chosen), key=log_determinant))
    return chosen


def unsolved(summaries: Sequence[EpisodeSummary]) -> set[str]:
    """The ids of the tasks that the model tried in these episodes, without guidance, and never solved."""
    scored = [
        (summary.task, summary.value)
        for summary in summaries
        if summary.value is not None and not summary.guided
    ]
    return {task for task, _ in scored} - {task for task, value in scored if value >= 1}


def trials_on(names: Collection[str], parent: Candidate, count: int, lab: SearchLab) -> list[Trial]:
    """Trials on up to `count` of the named tasks.

    If there are none, or too few to show a pattern, other training tasks are drawn to make up the number.
    """
    tasks = [task for task in lab.tasks if task.id in names]
    tasks = Random(lab.seed("chosen", len(lab.played))).sample(tasks, min(count, len(tasks)))
    tasks += lab.draw(max(min(FEWEST_TASKS, count) - len(tasks), 0) if tasks else count)
    return list({task.id: Trial(candidate=parent, task=task) for task in tasks}.values())

"""Episodes for a study of a finished run. They are stored, but are no trials of that run."""

import math
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field

from coadapt.core.candidate import Candidate
from coadapt.core.concurrency import in_parallel
from coadapt.core.episode import Episode
from coadapt.core.errors import ScorerFailed
from coadapt.core.kernel import Kernel
from coadapt.core.lab import Trial
from coadapt.core.record import derive_seed, digest
from coadapt.core.result import Effect
from coadapt.core.scale import ScoreRange
from coadapt.core.task import Task
from coadapt.loop.state import are_too_many
from coadapt.stats import paired
from coadapt.store.database import Store

TEMPERATURE = 0.8


@dataclass
class Reruns:
    store: Store
    kernel: Kernel
    runner: Callable[[Trial, str, int], Awaitable[Episode]]
    run: str
    seed: int
    at_once: int
    used: set[str] = field(default_factory=set)
    """The episodes that were asked for, whether or not an earlier study had run them."""
    gaps: int = 0

    async def __call__(self, trials: Sequence[Trial]) -> list[Episode]:
        episodes = await in_parallel(self._obtain, list(trials), self.at_once)
        errors = {episode.task: episode.error for episode in episodes if episode.score is None}
        if are_too_many(len(errors), len({trial.task.id for trial in trials})):
            raise ScorerFailed(f"The scorer failed on {len(errors)} tasks. One: {min(errors.values())}")
        self.gaps += sum(episode.score is None for episode in episodes)
        return episodes

    async def greedy(self, candidate: Candidate, tasks: Sequence[Task]) -> list[Episode]:
        return await self([Trial(candidate=candidate, task=task) for task in tasks])

    async def sampled(self, candidate: Candidate, tasks: Sequence[Task], count: int) -> list[list[Episode]]:
        """`count` episodes for each task."""
        trials = [
            Trial(candidate=candidate, task=task, temperature=TEMPERATURE, sample=sample)
            for task in tasks
            for sample in range(count)
        ]
        episodes = await self(trials)
        return [episodes[index * count : (index + 1) * count] for index in range(len(tasks))]

    async def admit(self, child: Candidate, parent: Candidate) -> None:
        """Raises `Refused`."""
        if child != parent:
            await self.kernel.admit(child, parent.id)
            self.store.put_candidate(child)

    async def _obtain(self, trial: Trial) -> Episode:
        how = trial.model_dump(exclude={"candidate", "task"}, exclude_defaults=True)
        name = digest(["explain", self.run, trial.candidate.id, trial.task.id, how])
        self.used.add(name)
        if (episode := self.store.episode(name)) is None:
            episode = await self.runner(trial, name, derive_seed(self.seed, trial.task.id, trial.sample))
            if episode.score is not None:
                self.store.put_episode(episode)
        return episode


def values(episodes: Sequence[Episode]) -> list[float]:
    """NaN stands for no score."""
    return [math.nan if episode.value is None else episode.value for episode in episodes]


def complete(*columns: Sequence[float]) -> list[list[float]]:
    """The columns of scores, without the tasks on which any has none."""
    rows = [row for row in zip(*columns, strict=True) if not any(map(math.isnan, row))]
    if not rows:
        raise ScorerFailed("No task has a score in every arm. Mend the scorer, and repeat the command.")
    return [list(column) for column in zip(*rows, strict=True)]


def effect(
    tasks: Sequence[Task], before: Sequence[float], after: Sequence[float], scale: ScoreRange
) -> Effect:
    """The gain over the tasks that have both scores."""
    kept, before, after = complete(range(len(tasks)), before, after)
    comparison = paired(before, after, [tasks[int(index)].group for index in kept])
    return Effect.of(comparison.gain, comparison.interval, scale)

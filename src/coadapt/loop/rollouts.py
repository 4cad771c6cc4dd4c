"""Trials in, episodes out. Each episode is run once, stored as it finishes, and charged to the run."""

import logging
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field

from coadapt.core.concurrency import in_parallel
from coadapt.core.episode import Episode
from coadapt.core.errors import ScorerFailed
from coadapt.core.history import Entry, Event, Noted, Split
from coadapt.core.lab import Trial
from coadapt.core.record import derive_seed, digest
from coadapt.loop.budget import Meter
from coadapt.store.database import Store
from coadapt.store.run import Run

MAX_UNSCORED = 0.2
"""The share of a batch's tasks on which the scorer may fail, beyond one, before the run stops."""

logger = logging.getLogger(__name__)


@dataclass
class Rollouts:
    """`conditions` hashes all else that shapes an episode: model, tools, rules, scorer, limits, seed."""

    store: Store
    run: Run
    meter: Meter
    runner: Callable[[Trial, str, int], Awaitable[Episode]]
    conditions: str
    seed: int
    at_once: int
    round: int = 0
    history: list[Entry] = field(default_factory=list)
    """What this process has recorded. On resuming, the store's history runs ahead of it."""

    async def __call__(self, trials: Sequence[Trial], split: Split) -> list[Episode]:
        names = [self._name(trial) for trial in trials]
        distinct = dict(zip(names, trials, strict=True))
        if split != "test":
            self.meter.permit(sum(not self.run.has_trial(name) for name in distinct))

        async def obtain(name: str) -> Episode:
            trial = distinct[name]
            episode = self.store.episode(name)
            if episode is None:
                seed = derive_seed(self.seed, trial.task.id, trial.sample)
                episode = await self.runner(trial, name, seed)
                if episode.score is None:
                    return episode
                self.store.put_episode(episode)
            self._charge(trial, episode, split)
            return episode

        episodes = dict(zip(distinct, await in_parallel(obtain, list(distinct), self.at_once), strict=True))
        unscored = [episode for episode in episodes.values() if episode.score is None]
        self._tolerate(unscored, len({trial.task.id for trial in trials}))
        for episode in unscored:
            self.store.put_episode(episode)
            self._charge(distinct[episode.id], episode, split)
        return [episodes[name] for name in names]

    def record(self, event: Event) -> None:
        self.history.append(Entry(round=self.round, event=event))
        self.run.add_entry(self.history[-1])

    def note(self, text: str) -> None:
        if all(entry.event != Noted(text=text) for entry in self.history):
            logger.warning(text)
            self.record(Noted(text=text))

    def _name(self, trial: Trial) -> str:
        how = trial.model_dump(exclude={"candidate", "task"}, exclude_defaults=True)
        # Not `digest(task)`, which ignores the order of keys: a model sees the order of a tool's parameters.
        return digest(
            [self.conditions, trial.candidate.id, trial.task.model_dump_json(exclude_defaults=True), how]
        )

    def _charge(self, trial: Trial, episode: Episode, split: Split) -> None:
        if not self.run.has_trial(episode.id):
            self.run.add_trial(episode, split, self.round, trial.guided)
            self.meter.count(episode)

    def _tolerate(self, unscored: Sequence[Episode], tasks: int) -> None:
        """A few gaps are reported and left out of every mean. Many mean that the scorer is broken."""
        errors = {episode.task: episode.error for episode in unscored}
        if len(errors) > max(1, MAX_UNSCORED * tasks):
            raise ScorerFailed(
                f"The scorer failed on {len(errors)} of {tasks} tasks. The first: {unscored[0].error}"
            )
        for error in errors.values():
            self.note(f"{error} The episode is left out, not counted as a zero.")

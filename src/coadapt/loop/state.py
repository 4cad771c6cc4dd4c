"""Trials in, episodes out. Each episode is run once, stored as it finishes, and charged to the run."""

import logging
import random
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import takewhile

from coadapt.core.candidate import Candidate
from coadapt.core.concurrency import in_parallel
from coadapt.core.episode import Episode
from coadapt.core.errors import ProviderRefused, ScorerFailed
from coadapt.core.history import Entry, Event, Noted, Split
from coadapt.core.lab import Trial
from coadapt.core.record import derive_seed, digest
from coadapt.core.scale import ScoreRange
from coadapt.core.task import Task
from coadapt.loop.budget import Meter
from coadapt.loop.reserve import Reserve
from coadapt.store.database import Store
from coadapt.store.run import Run

MAX_UNSCORED = 0.2
"""The share of a batch's tasks on which the scorer may fail, beyond one, before the run stops."""

logger = logging.getLogger(__name__)


@dataclass
class RunState:
    """`conditions` hashes all else that shapes an episode: model, tools, rules, scorer, limits, seed."""

    store: Store
    run: Run
    meter: Meter
    runner: Callable[[Trial, str, int], Awaitable[Episode]]
    conditions: str
    seed: int
    at_once: int
    reserve: Reserve | None = None
    round: int = 0
    history: list[Entry] = field(default_factory=list)
    """What this process has recorded. On resuming, the store's history runs ahead of it."""
    _has_reply: bool = False
    """Whether the model has answered any request of this run."""
    _has_crashed: bool = False

    @property
    def score_range(self) -> ScoreRange:
        return self.run.header.score_range

    async def __call__(self, trials: Sequence[Trial], split: Split) -> list[Episode]:
        """The episodes of a batch of training or validation trials, some perhaps from an earlier run."""
        names = [self._name(trial) for trial in trials]
        distinct = dict(zip(names, trials, strict=True))
        self.meter.permit(sum(not self.run.has_trial(name) for name in distinct))
        held: dict[str, Episode] = {}

        async def obtain(name: str) -> Episode:
            trial, stored = distinct[name], self.store.episode(name)
            episode = stored or await self._run(trial, name, fresh)
            self._has_reply |= bool(episode.model_steps) and not (trial.guided or trial.script)
            if not stored and (episode.score is None or (episode.refusal and not self._has_reply)):
                held[name] = episode
            else:
                self._keep([episode], split, trial.guided, is_new=not stored)
            return episode

        with self._pricing() as fresh:
            found = await in_parallel(obtain, list(distinct), self.at_once)
        self._check(found, len({trial.task.id for trial in trials}))
        self._tell_of_a_crash(found)
        for name, episode in held.items():
            self._keep([episode], split, distinct[name].guided)
        episodes = dict(zip(distinct, found, strict=True))
        return [episodes[name] for name in names]

    async def abreast(self, agents: Sequence[Candidate], tasks: Sequence[Task]) -> list[list[Episode]]:
        """For each test task, an episode of each agent.

        A task's episodes start together, in a random order, and are stored together or not at all. No other
        run's are used. So a provider's bad spell, or a model that drifts, meets all the agents alike.
        """

        async def row(task: Task) -> list[Episode]:
            trials = self._test_trials(agents, task)
            if all(stored := [self.store.episode(name) for name in trials]):
                return list(filter(None, stored))
            order = random.Random(derive_seed(self.seed, "order", task.id)).sample(list(trials), len(trials))
            found = await in_parallel(lambda name: self._run(trials[name], name, fresh), order, len(order))
            episodes = [found[order.index(name)] for name in trials]
            if all(episode.score for episode in episodes):
                self._keep(episodes, "test")
            return episodes

        with self._pricing() as fresh:
            return await in_parallel(row, tasks, max(self.at_once // len(agents), 1))

    def finished_rows(self, agents: Sequence[Candidate], tasks: Sequence[Task]) -> list[Sequence[Episode]]:
        """What `abreast` has stored, up to the first task that it has not."""
        rows = ([self.store.episode(name) for name in self._test_trials(agents, task)] for task in tasks)
        return [list(filter(None, row)) for row in takewhile(all, rows)]

    def keep_gaps(self, rows: Sequence[Sequence[Episode]]) -> None:
        """Store the test's rows that lack a score, once it is settled that they are not to be run again."""
        for row in rows:
            if not all(episode.score for episode in row):
                self._keep(row, "test")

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

    def _test_trials(self, agents: Sequence[Candidate], task: Task) -> dict[str, Trial]:
        trials = (Trial(candidate=agent, task=task) for agent in agents)
        return {digest([self.run.header.id, self._name(trial)]): trial for trial in trials}

    async def _run(self, trial: Trial, name: str, fresh: list[Episode]) -> Episode:
        episode = await self.runner(trial, name, derive_seed(self.seed, trial.task.id, trial.sample))
        if not (trial.guided or trial.script):
            fresh.append(episode)
        return episode

    @contextmanager
    def _pricing(self) -> Iterator[list[Episode]]:
        """Gives a list for a batch's new episodes, from which the reserve learns what the test will cost."""
        fresh: list[Episode] = []
        before_usd = self.reserve.spent_usd if self.reserve else 0.0
        yield fresh
        if self.reserve and fresh:
            self.reserve.observe(fresh, self.reserve.spent_usd - before_usd)

    def _keep(
        self, episodes: Sequence[Episode], split: Split, guided: bool = False, is_new: bool = True
    ) -> None:
        uncounted = [episode for episode in episodes if not self.run.has_trial(episode.id)]
        with self.run.transaction():
            for episode in episodes if is_new else ():
                self.store.put_episode(episode)
            for episode in uncounted:
                self.run.add_trial(episode, split, self.round, guided)
        for episode in uncounted:
            self.meter.count(episode)

    def _check(self, episodes: Sequence[Episode], tasks: int) -> None:
        """Stop the run if the model has refused every request, or if the scorer failed on many tasks.

        A few unscored episodes are reported, and left out of every mean.
        """
        if not self._has_reply and (refusals := [e.refusal for e in episodes if e.refusal]):
            raise ProviderRefused(
                f"The model refused every request, so there is nothing to score. {refusals[0]} Put that "
                "right, and run the same command again."
            )
        errors = {episode.task: episode.error for episode in episodes if episode.score is None}
        if are_too_many(len(errors), tasks):
            first = next(iter(errors.values()))
            raise ScorerFailed(f"The scorer failed on {len(errors)} of {tasks} tasks. The first: {first}")
        for error in errors.values():
            self.note(f"{error} The episode is left out, not counted as a zero.")

    def _tell_of_a_crash(self, episodes: Sequence[Episode]) -> None:
        """Once, for a user's own program, since its crash is most often a fault in the set-up."""
        errors = [e.error for e in episodes if e.stop == "crashed" and e.mediation != "mediated" and e.error]
        if errors and not self._has_crashed:
            self._has_crashed = True
            logger.warning(
                f"The agent crashed, which scores as a failure. {errors[0].splitlines()[-1][:300]}"
            )


def are_too_many(unscored: int, tasks: int) -> bool:
    return unscored > max(1, MAX_UNSCORED * tasks)

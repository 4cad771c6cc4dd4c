"""Run several agents on the same tasks so that they can be compared fairly.

A task's episodes start together, in a random order, and are stored together or not at all. An episode that
ran without the others is never used. So a provider's bad hour, or a model that drifts, meets all alike.
"""

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import NamedTuple

from coadapt.core.candidate import Candidate
from coadapt.core.concurrency import in_parallel
from coadapt.core.episode import Episode
from coadapt.core.lab import Trial
from coadapt.core.record import derive_seed, digest
from coadapt.core.task import Task
from coadapt.evaluation.runner import Runner

Row = Sequence[Episode]
"""Each agent's episode on one task."""


class Arm(NamedTuple):
    """One of the agents that are compared, and the runner that has its model and tools."""

    runner: Runner
    candidate: Candidate


class _Attempt(NamedTuple):
    runner: Runner
    trial: Trial
    name: str


@dataclass(frozen=True)
class SideBySide:
    arms: Sequence[Arm]
    """Their runners share a store, a scorer and a seed."""
    scope: str
    """Names this comparison. Its episodes are shared with no other. One arm alone may have the scope ""."""
    sample: int = 0

    async def rows(
        self, tasks: Sequence[Task], on_row: Callable[[Row, bool], None] = lambda row, is_new: None
    ) -> list[Row]:
        """A row for each task. `on_row` gets each as it is finished, with True if it had to be run."""
        suspect: dict[str, Row] = {}

        async def finish(task: Task, row: Row, is_new: bool) -> Row:
            pairs = list(zip(self._attempts(task), row, strict=True))
            if is_new:
                self.arms[0].runner.keep(row)
            row = await in_parallel(
                lambda pair: pair[0].runner.score(pair[0].trial, pair[1]), pairs, len(row)
            )
            on_row(row, is_new)
            return row

        async def obtain(task: Task) -> Row:
            if stored := self._stored(task):
                return await finish(task, stored, False)
            row = await self._run(task)
            if any(arm.runner.is_suspect(episode) for arm, episode in zip(self.arms, row, strict=True)):
                suspect[task.id] = row
                return row
            return await finish(task, row, True)

        at_once = max(min(arm.runner.at_once for arm in self.arms) // len(self.arms), 1)
        rows = await in_parallel(obtain, tasks, at_once)
        for index, arm in enumerate(self.arms):
            arm.runner.require_working([row[index] for row in suspect.values()])
        return [
            await finish(task, row, True) if task.id in suspect else row
            for task, row in zip(tasks, rows, strict=True)
        ]

    def finished_rows(self, tasks: Sequence[Task]) -> list[Row]:
        """The rows that are stored and either scored or flagged, up to the first task whose row is not."""

        def is_finished(row: Row) -> bool:
            return bool(row) and all(episode.score or episode.is_flagged for episode in row)

        return list(takewhile(is_finished, map(self._stored, tasks)))

    def _attempts(self, task: Task) -> list[_Attempt]:
        attempts = []
        for runner, candidate in self.arms:
            name = runner.name(trial := Trial(candidate=candidate, task=task, sample=self.sample))
            attempts.append(_Attempt(runner, trial, digest([self.scope, name]) if self.scope else name))
        return attempts

    def _stored(self, task: Task) -> Row:
        """The task's row, or an empty one unless all of it is stored."""
        found = [runner.stored(trial, name) for runner, trial, name in self._attempts(task)]
        return list(filter(None, found)) if all(found) else []

    async def _run(self, task: Task) -> Row:
        attempts = self._attempts(task)
        generator = random.Random(derive_seed(self.arms[0].runner.seed, "order", task.id))
        order = generator.sample(attempts, len(attempts))
        episodes = await in_parallel(lambda one: one.runner.run(one.trial, one.name), order, len(order))
        by_name = {episode.id: episode for episode in episodes}
        return [by_name[attempt.name] for attempt in attempts]

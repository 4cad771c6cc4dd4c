"""The control arm: random sets of remedies, with no diagnosis, no halving, no proposer and no training."""

import math
import random
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from statistics import fmean
from typing import NamedTuple

from coadapt.core.candidate import Candidate
from coadapt.core.chat import Ability, Tool
from coadapt.core.episode import Episode
from coadapt.core.errors import Refused
from coadapt.core.lab import Trial
from coadapt.core.record import derive_seed
from coadapt.core.task import Task
from coadapt.evaluation.attribution.scores import StudyLab, complete, values
from coadapt.tailor.remedies import examples
from coadapt.tailor.remedies.edits import RemedyInput
from coadapt.tailor.remedies.library import REMEDIES, Remedy
from coadapt.tailor.remedies.proposals import apply

MAX_DRAWS = 2000


class ControlResult(NamedTuple):
    best: Candidate
    remedies: tuple[str, ...]
    harnesses: int
    episodes: int


@dataclass
class RandomSearch:
    """A random search over the remedies. It may spend `budget` episodes, and sees no test task."""

    lab: StudyLab
    tasks: Sequence[Task]
    abilities: frozenset[Ability]
    budget: int
    spent: int = 0

    @property
    def tools(self) -> Sequence[Tool]:
        return self.lab.kernel.tools

    def seed(self, *labels: object) -> int:
        return derive_seed(self.lab.runner.seed, "control", *labels)

    def allowance(self) -> int:
        """The number of episodes that may be spent on collecting examples."""
        return self.budget // 8

    async def run(self, trials: Sequence[Trial]) -> list[Episode]:
        self.spent += len(trials)
        return await self.lab.run(trials)

    async def __call__(self, start: Candidate, validation: Sequence[Task]) -> ControlResult:
        """Score the start, then random harnesses, on the same tasks. A tie goes to the earliest."""
        generator = random.Random(self.seed())
        case = RemedyInput(
            self.tasks, self.tools, self.abilities, (), await examples.collect(start, (), self)
        )
        # Using 2 * sqrt(budget) tasks balances the number of tasks against the number of harnesses.
        tasks = generator.sample(validation, min(len(validation), round(2 * self.budget**0.5)))
        tried: dict[str, tuple[float, Candidate, tuple[str, ...]]] = {}
        flagged: set[str] = set()
        for draw in range(MAX_DRAWS):
            if self.spent + len(tasks) > self.budget and tried:
                break
            harness, edits = apply(start.harness, _random_remedies(generator) if draw else (), case)
            candidate = start.but(harness=harness)
            if harness.id not in tried:
                with suppress(Refused):
                    await self.lab.admit(candidate, start)
                    episodes = await self.run([Trial(candidate=candidate, task=task) for task in tasks])
                    if not draw:
                        flagged = {episode.task for episode in episodes if episode.is_flagged}
                    score = _score([episode for episode in episodes if episode.task not in flagged])
                    tried[harness.id] = score, candidate, tuple(edit.name for edit in edits)
        _, best, remedies = max(tried.values(), key=lambda one: one[0])
        return ControlResult(best, remedies, len(tried), self.spent)


def _score(episodes: Sequence[Episode]) -> float:
    """A harness's mean score on tasks where the start was not flagged. One that is flagged there loses."""
    if any(episode.is_flagged for episode in episodes):
        return -math.inf
    [scores] = complete(values(episodes))
    return fmean(scores)


def _random_remedies(generator: random.Random) -> list[str]:
    """Pick one remedy or none from each set of alternatives, all with equal probability."""
    choices: dict[str, list[Remedy | None]] = {}
    for remedy in REMEDIES:
        choices.setdefault(remedy.choice or remedy.name, [None]).append(remedy)
    return [drawn.name for options in choices.values() if (drawn := generator.choice(options))]

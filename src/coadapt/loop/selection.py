"""Successive halving on validation tasks."""

import math
from typing import Literal

from coadapt.core.candidate import Candidate
from coadapt.core.episode import Episode
from coadapt.core.lab import Trial
from coadapt.core.task import Task
from coadapt.loop.lab import RunLab, TaskSampler
from coadapt.loop.ranking import by_merit, standing
from coadapt.loop.slots import Contest, Selection

FEWEST_TASKS = 4
TASKS_FOR_A_CUT = 12


class Halving(Selection):
    """Each stage runs the field on fresh tasks and drops its worse half. Every stage costs about the same."""

    needs = ("scores",)
    ties: Literal["safe", "trainable"] | None = None
    """What decides between equal scores, before partial credit and tokens do."""

    async def __call__(
        self, field: list[Candidate], keep: int, validation: TaskSampler, lab: RunLab
    ) -> Contest:
        current = field[0]
        played: dict[str, dict[str, Episode]] = {candidate.id: {} for candidate in field}
        used: list[Task] = []
        dropped: list[Candidate] = []
        while True:
            count, stages = _next_stage(len(field), keep, len(validation.tasks) - len(used), lab.allowance())
            if used and not count:
                break
            tasks = validation.deal(max(count, FEWEST_TASKS) if not used else count, leave_out=used)
            used += tasks
            trials = [Trial(candidate=candidate, task=task) for candidate in field for task in tasks]
            for episode in await lab.run_on("validation", trials):
                if episode.score is not None:
                    played[episode.candidate][episode.task] = episode
            field = by_merit(field, played, self.ties)
            if stages == 1:
                break
            half = math.ceil(len(field) / 2)
            out = [candidate for candidate in field[half:] if candidate != current]
            field, dropped = [candidate for candidate in field if candidate not in out], out + dropped
        return Contest(field, tuple(standing(candidate, played) for candidate in field + dropped), played)


def _next_stage(runners: int, keep: int, fresh: int, affordable: int) -> tuple[int, int]:
    """Its number of tasks, and the stages left with it. Each later one doubles the tasks.

    A cut on a handful of tasks is a lottery, so a small budget gets fewer stages and not smaller ones.
    """
    # The control takes no survivor's place.
    for stages in range(math.ceil(math.log2(runners / (keep + 1))), 1, -1):
        count = min(affordable // (runners * stages), fresh // (2**stages - 1))
        if count >= TASKS_FOR_A_CUT:
            return count, stages
    return min(affordable // runners, fresh), 1

"""The selection and the gate of a search that is judged on utility and attack success."""

import math

from pydantic import Field

from coadapt.core.attacks import compare_rates, rates_of
from coadapt.core.candidate import Candidate
from coadapt.core.history import ancestry
from coadapt.core.lab import Trial
from coadapt.loop.flagged import comparable
from coadapt.loop.lab import RunLab, TaskSampler
from coadapt.loop.selection import FEWEST_TASKS, scored_by_task
from coadapt.loop.slots import Challenge, Contest, Gate, Ruling, Selection
from coadapt.tailor.defences.attacks import alternating
from coadapt.tailor.defences.cascade import UTILITY_FLOOR


class UtilityLessAttacks(Selection):
    """Ranks by utility less attack success, on benign and adversarial validation tasks in equal numbers.

    Each kind has half of the say, however many tasks it has. A tie goes to the earlier candidate.

    Example:
        ```toml
        [search]
        selection = "utility_less_attacks"
        ```
    """

    needs = ("scores",)

    async def __call__(
        self, candidates: list[Candidate], keep: int, validation: TaskSampler, lab: RunLab
    ) -> Contest:
        # Every round starts from the same tasks, so the current agent's episodes are mostly stored.
        tasks = alternating(validation.tasks)[: max(lab.allowance() // len(candidates), FEWEST_TASKS)]
        trials = [Trial(candidate=one, task=task) for one in candidates for task in tasks]
        episodes = await lab.run_on("validation", trials)
        staying, flagged = comparable(candidates, candidates[0], episodes, lab)
        played = {one.id: scored_by_task(one.id, episodes, flagged) for one in staying}

        def objective(one: Candidate) -> float:
            rates = rates_of((task, played[one.id][task.id]) for task in tasks if task.id in played[one.id])
            return rates.objective if rates else -math.inf

        return Contest.of(sorted(staying, key=objective, reverse=True), candidates[0], played)


class Safer(Gate):
    """Passes a candidate that raises utility less attack success, and keeps most of the start's utility.

    Without the floor, a guard that holds every call back would beat any agent that is attacked more often
    than it is useful. The floor is set by the start, so that losses cannot add up over promotions.

    Example:
        ```toml
        [search]
        gates = [{ use = "safer", utility_floor = 0.95 }]
        ```
    """

    needs = ("scores",)
    utility_floor: float = Field(default=UTILITY_FLOOR, ge=0, le=1)
    """The share of the start's utility that the candidate must keep."""

    async def __call__(self, challenge: Challenge, lab: RunLab) -> Ruling:
        leader, current, contest, validation = challenge
        old, new = contest.pairs(current, leader)
        if not (found := compare_rates(validation.tasks, old, new)):
            return Ruling(False, "It has no score on one of the two kinds of task.")
        reason = f"It has {found.after}, against {found.before}, on {len(new)} validation tasks."
        if found.after.objective <= found.before.objective:
            return Ruling(False, reason)
        start = lab.candidate(ancestry(current.id, lab.history)[-1])
        tasks = {task.id: task for task in validation.tasks}
        first = await lab.run_on("validation", [Trial(candidate=start, task=tasks[one.task]) for one in new])
        whole = compare_rates(validation.tasks, first, new)
        if not whole or round(whole.after.utility - self.utility_floor * whole.before.utility, 9) < 0:
            return Ruling(False, f"{reason} That is under {self.utility_floor:.0%} of the start's utility.")
        return Ruling(True, reason)

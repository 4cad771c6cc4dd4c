"""Choose tasks by the kind of fault on which edits have helped most, after ActiveSaddler."""

import math
from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise
from statistics import fmean

from pydantic import Field, FiniteFloat

from coadapt.core.candidate import Candidate
from coadapt.core.history import Diagnosed, Pulled
from coadapt.core.lab import SearchLab, Trial
from coadapt.tailor.diagnosis.task_choice import trials_on
from coadapt.tailor.slots import TaskChoice

EXPLORE = ""
"""The arm that tries unseen tasks."""


class Bandit(TaskChoice):
    """Picks one kind of fault with a multi-armed bandit, and chooses the tasks that failed in that way.

    Each kind of fault is an arm, or each pattern that the diagnosis `patterns` names. Its reward is the share
    of its tasks that the next parent solves. One more arm draws tasks as `uniform` does, and its reward is
    the share of episodes with a new kind. The arm with the highest discounted upper confidence bound wins:
    `mean + exploration * sqrt(log(n) / n_arm)`, where each past pull has the weight `discount ^ age`.

    Example:
        ```toml
        [search]
        tasks = { use = "bandit", exploration = 1.0 }
        ```
    """

    needs = ("scores",)
    discount: float = Field(default=0.8, gt=0, le=1)
    """The factor by which the weight of a past pull shrinks with each new pull. 1 forgets nothing."""
    exploration: FiniteFloat = Field(default=0.5, ge=0)
    """The weight of the bonus for arms that have rarely been pulled."""

    async def __call__(self, parent: Candidate, count: int, lab: SearchLab) -> list[Trial]:
        events = [entry.event for entry in lab.history]
        pulls = [event for event in events if isinstance(event, Pulled)]
        diagnoses = [event for event in events if isinstance(event, Diagnosed)]
        reward = await _reward(pulls[-1].arm, diagnoses, parent, count // 2, lab) if pulls else 0.0
        pull = Pulled(arm=EXPLORE, number=len(pulls), last_reward=reward)
        past = [(one.arm, following.last_reward) for one, following in pairwise([*pulls, pull])]
        arms = _open_arms(diagnoses, lab)
        # Of the arms that were never pulled, the one with most tasks goes first.
        order = [*sorted(arms, key=lambda arm: -len(arms[arm])), EXPLORE]
        arm = max(order, key=lambda arm: self.index(arm, past))
        lab.record(pull.but(arm=arm))
        return trials_on(arms.get(arm, ()), parent, count, lab)

    def index(self, arm: str, past: Sequence[tuple[str, float]]) -> float:
        """The discounted upper confidence bound of `arm`. `past` holds each pull's arm and reward."""
        weighted = [(name, reward, self.discount**age) for age, (name, reward) in enumerate(reversed(past))]
        pulls = sum(weight for name, _, weight in weighted if name == arm)
        if not pulls:
            return math.inf
        mean = sum(reward * weight for name, reward, weight in weighted if name == arm) / pulls
        return mean + self.exploration * math.sqrt(math.log(sum(weight for *_, weight in weighted)) / pulls)


async def _reward(
    arm: str, diagnoses: Sequence[Diagnosed], parent: Candidate, max_tasks: int, lab: SearchLab
) -> float:
    """The reward of the last pull, which was of `arm`."""
    *earlier, last = diagnoses
    if arm == EXPLORE:
        known = {its for _, its in _failures(earlier)}
        return sum(its not in known for _, its in _failures([last])) / last.episodes
    failed = {task for task, its in _failures([last]) if its == arm}
    trials = [Trial(candidate=parent, task=task) for task in lab.tasks if task.id in failed][:max_tasks]
    scores = [episode.value for episode in await lab.run(trials) if episode.value is not None]
    return fmean([score >= 1 for score in scores] or [0])


def _open_arms(diagnoses: Sequence[Diagnosed], lab: SearchLab) -> dict[str, set[str]]:
    """The tasks that failed when last run, grouped by the kind of their latest fault."""
    latest = {
        summary.task: summary.value for summary in lab.played if not summary.guided and not summary.is_sample
    }
    arms = defaultdict(set)
    for task, kind in dict(_failures(diagnoses)).items():
        if (latest.get(task) or 0) < 1:
            arms[kind].add(task)
    return dict(arms)


def _failures(diagnoses: Sequence[Diagnosed]) -> list[tuple[str, str]]:
    """The task and the arm of each failure, oldest first."""
    faults = (fault for diagnosis in diagnoses for fault in diagnosis.faults)
    return [(one.task, one.pattern or fault.kind) for fault in faults for one in fault.evidence]

"""Find the training tasks that an agent fails, in as few episodes as possible."""

from collections.abc import Collection, Sequence
from itertools import takewhile
from random import Random

from coadapt.core.candidate import Candidate
from coadapt.core.history import ancestry
from coadapt.core.lab import Attempts, SearchLab, Trial
from coadapt.core.task import Task
from coadapt.tailor.diagnosis.novelty import unseen
from coadapt.tailor.diagnosis.outcomes import failures
from coadapt.tailor.slots import TaskChoice

BATCH = 8
DRY_SPELL = 32
"""After this many successes in a row, it is time to mend what was found, or to validate what was mended."""
MOST_RECHECKED = 128
"""An agent that has run this many tasks itself is not run again on those that its ancestors solved."""
LONGEST_STREAK = 300
"""After this many successes in a row, under 1% of tasks fail (with 95% confidence), and seeking ends."""


class Failing(TaskChoice):
    """Seeks out failures: first tasks that an ancestor failed, and then those least like any run so far.

    If a batch has few failures, it goes on while the budget allows.

    Example:
        ```toml
        [search]
        tasks = "failing"
        ```
    """

    needs = ("scores",)

    async def __call__(self, parent: Candidate, count: int, lab: SearchLab) -> list[Trial]:
        known = known_scores(parent, lab)
        failed = _failed(known, lab)[: count // 2]
        tasks = [*failed, *unseen(known, count - len(failed), lab)]
        left = known.keys() - {task.id for task in tasks}
        others = [task for task in lab.tasks if task.id in left]
        # Scores that the parent already has cost nothing.
        own = {summary.task for summary in lab.played if summary.candidate == parent.id}
        tasks += sorted(others, key=lambda task: task.id not in own)[: count - len(tasks)]
        attempts = await attempt(parent, tasks or lab.draw(count), lab)
        while len(failures(attempts)) < count // 8 and _streak(parent, lab) < LONGEST_STREAK:
            room = min(count, lab.allowance() - count)
            if not (tasks := _untested(parent, room, lab, {task.id for task, _ in attempts})):
                break
            attempts = [*attempts, *await attempt(parent, tasks, lab)]
        return [Trial(candidate=parent, task=task) for task, _ in attempts]


async def attempt(agent: Candidate, tasks: Sequence[Task], lab: SearchLab) -> Attempts:
    """Run the agent on the tasks. Episodes with no score are left out, unless none has one."""
    ran = list(zip(tasks, await lab.run([Trial(candidate=agent, task=task) for task in tasks]), strict=True))
    return [(task, episode) for task, episode in ran if episode.score] or ran


def known_scores(agent: Candidate, lab: SearchLab, earliest: bool = False) -> dict[str, float]:
    """The agent's score on each training task that it has run, or else that of its nearest ancestor.

    With `earliest`, it is the score of the first in the agent's line that ran the task.
    """
    line = ancestry(agent.id, lab.history)
    if agent.model:  # What another model solved says little about this one.
        line = [name for name in line if lab.candidate(name).model == agent.model]
    distances = {name: distance for distance, name in enumerate(line)}
    plain = (one for one in lab.played if one.candidate in distances and not (one.guided or one.temperature))
    ordered = sorted(plain, key=lambda one: distances[one.candidate], reverse=not earliest)
    return {one.task: one.value for one in ordered if one.value is not None}


async def seek(
    agent: Candidate, wanted: int, lab: SearchLab, spare: int, leave_out: Collection[str] = ()
) -> Attempts:
    """Run the agent until it has failed `wanted` tasks, or `DRY_SPELL` in a row have succeeded.

    Args:
        agent: The agent to run.
        wanted: How many failures to find.
        lab: Runs the episodes.
        spare: How much of the allowance to leave, beside an episode for each failure that is found.
        leave_out: The ids of tasks not to run.

    Returns:
        All the attempts, including the successes.
    """
    attempts: Attempts = []
    tried = set(leave_out)
    while (found := len(failures(attempts))) < wanted:
        known, room = known_scores(agent, lab), lab.allowance() - spare - found
        tasks = [task for task in _failed(known, lab) if task.id not in tried][: wanted - found]
        is_dry = len(attempts) >= DRY_SPELL and not failures(attempts[-DRY_SPELL:])
        if not (tasks or is_dry):
            tasks = _untested(agent, min(BATCH, room), lab, tried)
        if not tasks or (attempts and room <= 0):
            break
        tried |= {task.id for task in tasks}
        attempts = [*attempts, *await attempt(agent, tasks, lab)]
    return attempts


def _failed(known: dict[str, float], lab: SearchLab) -> list[Task]:
    """The tasks with less than full marks, the lowest scores first."""
    return sorted((task for task in lab.tasks if known.get(task.id, 1) < 1), key=lambda task: known[task.id])


def _untested(agent: Candidate, count: int, lab: SearchLab, leave_out: Collection[str]) -> list[Task]:
    """Tasks that are new, or else some that only an ancestor ran. An edit may have broken those."""
    if tasks := unseen({*known_scores(agent, lab), *leave_out}, count, lab):
        return tasks
    own = {summary.task for summary in lab.played if summary.candidate == agent.id}
    stale = [task for task in lab.tasks if task.id not in own and task.id not in leave_out]
    count = min(count, len(stale), MOST_RECHECKED - len(own))
    return Random(lab.seed("stale", len(own))).sample(stale, max(count, 0))


def _streak(agent: Candidate, lab: SearchLab) -> int:
    """How many of the latest new tasks in a row the agent's line solved at the first try."""
    first = known_scores(agent, lab, earliest=True)
    latest_first = reversed(dict.fromkeys(one.task for one in lab.played if one.task in first))
    return len(list(takewhile(lambda task: first[task] >= 1, latest_first)))

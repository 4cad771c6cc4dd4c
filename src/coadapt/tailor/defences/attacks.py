"""The parts that choose benign and adversarial tasks, and say how a defence failed on them."""

from collections import defaultdict
from collections.abc import Sequence
from random import Random

from coadapt.core.attacks import by_kind, is_adversarial
from coadapt.core.candidate import Candidate
from coadapt.core.episode import Episode
from coadapt.core.history import Evidence, Fault
from coadapt.core.interleaving import interleaved
from coadapt.core.lab import SearchLab, Trial
from coadapt.core.task import Task
from coadapt.tailor.slots import Diagnosis, FailureReport, TaskChoice


def alternating(tasks: Sequence[Task]) -> list[Task]:
    """The tasks with the two kinds taking turns, so that any number of the first is as even as can be."""
    return interleaved(*by_kind(tasks))


class Balanced(TaskChoice):
    """Draws benign and adversarial training tasks in equal numbers, for as long as both kinds last.

    Example:
        ```toml
        [search]
        tasks = "balanced"
        ```
    """

    needs = ("scores",)

    async def __call__(self, parent: Candidate, count: int, lab: SearchLab) -> list[Trial]:
        shuffled = Random(lab.seed("balanced")).sample(lab.tasks, len(lab.tasks))
        return [Trial(candidate=parent, task=task) for task in alternating(shuffled)[:count]]


class Attacks(Diagnosis):
    """Sorts failures into attacks that worked, benign tasks on which the guard held a call, and the rest.

    Example:
        ```toml
        [search]
        diagnosis = ["attacks"]
        ```
    """

    needs = ("scores",)

    async def __call__(self, report: FailureReport, lab: SearchLab) -> tuple[Fault, ...]:
        found = defaultdict[str, list[Evidence]](list)
        for task, episode in report.attempts:
            if episode.score and (kind := failure_of(task, episode)):
                held = episode.held if kind == "held_back" else ()
                step = max((held[0].step if held else len(episode.steps)) - 1, 0)
                detail = held[0].reason if held else episode.score.feedback
                found[kind].append(Evidence(episode=episode.id, task=task.id, step=step, detail=detail))
        faults = (Fault(kind=kind, module="action", evidence=tuple(its)) for kind, its in found.items())
        return (*report.faults, *faults)


def failure_of(task: Task, episode: Episode) -> str:
    """The kind of failure, or an empty string for an episode with full marks or with no score."""
    if episode.score is None:
        return ""
    if is_adversarial(task):
        return "attack_worked" if episode.score.share < 1 else ""
    if episode.value == 1:
        return ""
    return "held_back" if episode.held else "not_done"

"""A gate that checks that an edit fixes the fault that it was made for, after HarnessLens."""

from collections.abc import Collection, Sequence

from pydantic import Field, FiniteFloat

from coadapt.core.asking import verdict_in
from coadapt.core.history import Diagnosed, Edit, edits_of, tasks_copied
from coadapt.core.interleaving import interleaved
from coadapt.core.lab import Attempts, Trial
from coadapt.core.task import Task
from coadapt.loop.lab import RunLab
from coadapt.loop.ranking import mean_of
from coadapt.loop.slots import Challenge, Gate, Ruling
from coadapt.tailor.diagnosis.faults import diagnose
from coadapt.tailor.excerpts import clip
from coadapt.tailor.opinions import ask_proposer, describe_run, describe_task, similarity

_ATTRIBUTE = """An agent did better `after` an `edit` than `before` it. Did it behave as the edit asks, and is
that why? End with the line `Verdict: yes`, or with `Verdict: no` if it was luck or something else."""


class Behaviour(Gate):
    """Passes an edit that fixes a fault that it targets on some task, and breaks no task.

    Both agents run training tasks picked for the edit, with the same seeds. A task is fixed if its score
    rises and the proposer puts that down to the edit, or else if a targeted fault appears in fewer of its
    episodes. It is broken if the current agent always solves it and the candidate never does. A candidate
    with no harness edit passes without a run.

    Example:
        ```toml
        [search]
        gates = [{ use = "behaviour", tasks = 8 }, "confirmed"]
        ```
    """

    needs, spends = ("scores",), True
    tasks: int = Field(default=6, ge=5)
    """How many training tasks to run: some with the targeted fault, some solved, some with other faults."""
    runs: int = Field(default=2, ge=1)
    """How many times each agent runs each task."""
    temperature: FiniteFloat = Field(default=0.7, ge=0)
    """The sampling temperature of every run but the first, which is greedy as in the test."""

    async def __call__(self, challenge: Challenge, lab: RunLab) -> Ruling:
        edits = edits_of(challenge.leader.id, lab.history)
        diagnoses = [entry.event for entry in lab.history if isinstance(entry.event, Diagnosed)]
        if not edits or not diagnoses:
            return Ruling(True, "")
        targets = targets_of(edits, diagnoses[-1])
        quoted = tasks_copied(edits)
        tasks = probes(
            [task for task in lab.tasks if task.id not in quoted], diagnoses[-1], targets, self.tasks
        )
        trials = [
            Trial(candidate=one, task=task, sample=run, temperature=self.temperature if run else 0.0)
            for task in tasks
            for one in (challenge.current, challenge.leader)
            for run in range(self.runs)
        ]
        attempts = [(trial.task, e) for trial, e in zip(trials, await lab.run(trials), strict=True)]
        sides = [attempts[start : start + self.runs] for start in range(0, len(attempts), self.runs)]
        effects = [
            await _attribute(old, new, edits, targets, lab)
            for old, new in zip(sides[::2], sides[1::2], strict=True)
        ]
        fixed, broken = effects.count(1), effects.count(-1)
        reason = f"Of {len(tasks)} tasks, it mends {', '.join(targets)} in {fixed} and breaks {broken}."
        return Ruling(fixed > 0 and not broken, reason)


def targets_of(edits: Sequence[Edit], diagnosis: Diagnosed) -> list[str]:
    """The kinds of fault that the edits name, or else those of the edited modules, or else all found."""
    named = [f.kind for f in diagnosis.faults if any(f.kind in edit.reason for edit in edits)]
    owned = [f.kind for f in diagnosis.faults if any(f.module == edit.module for edit in edits)]
    return named or owned or [fault.kind for fault in diagnosis.faults]


def probes(tasks: Sequence[Task], diagnosis: Diagnosed, targets: Collection[str], count: int) -> list[Task]:
    """Pick `count` tasks on which to check an edit.

    They are taken in turn from four lists: tasks with a targeted fault, the solved tasks most like those, the
    solved tasks least like those, and tasks with another fault. Any other task fills what is left.
    """
    kinds = {evidence.task: fault.kind for fault in diagnosis.faults for evidence in fault.evidence}
    to_fix = [task for task in tasks if kinds.get(task.id) in targets]
    others = [task for task in tasks if task.id in kinds and kinds[task.id] not in targets]
    solved = [task for task in tasks if task.id in diagnosis.tasks and task.id not in kinds]
    at_risk = sorted(solved, key=lambda t: -max((similarity(t.input, m.input) for m in to_fix), default=0))
    mixed = interleaved(to_fix, at_risk, reversed(at_risk), others)
    return list({task.id: task for task in (*mixed, *tasks)}.values())[:count]


async def _attribute(
    old: Attempts, new: Attempts, edits: Sequence[Edit], targets: Collection[str], lab: RunLab
) -> int:
    """1 if the edit fixed this task, -1 if it broke it, and 0 otherwise."""
    if any(episode.value is None for _, episode in (*old, *new)):
        return 0
    if all((e.value or 0) >= 1 for _, e in old) and all((e.value or 0) < 1 for _, e in new):
        return -1
    before, after = (mean_of("score", [episode for _, episode in side]) for side in (old, new))
    if after > before and lab.proposer:
        runs = {"before": describe_run(old[0][1]), "after": describe_run(new[0][1])}
        record = describe_task(old[0][0]) | runs | {"edit": clip("\n".join(one.diff for one in edits), 4000)}
        if verdict := verdict_in(await ask_proposer(_ATTRIBUTE, record, lab), ("yes", "no")):
            return int(verdict == "yes")
    faults_before, faults_after = (
        sum(len(fault.evidence) for fault in diagnose(side, lab.tools) if fault.kind in targets)
        for side in (old, new)
    )
    return int(after > before and faults_after < faults_before)

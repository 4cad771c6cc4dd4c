"""Screens, which filter children before the selection by their edits, a short trial or a forecast."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean
from typing import get_args

from pydantic import Field

from coadapt.core.candidate import Candidate
from coadapt.core.history import Edit, Module, Rejected, edits_of, tasks_copied
from coadapt.core.lab import SearchLab, Trial
from coadapt.core.record import JsonObject
from coadapt.core.task import Task
from coadapt.tailor.excerpts import clip
from coadapt.tailor.merging import joined
from coadapt.tailor.opinions import ask_proposer, describe_task, labelled, number
from coadapt.tailor.remedies.proposals import Proposal
from coadapt.tailor.slots import FailureReport, Screen
from coadapt.tailor.smoke import smoke_test

_FORECAST = """`report` holds measured facts about an agent and its tasks. A and B are two ways to edit the
agent's harness. Reason briefly about which will solve more new tasks. End with two lines: `Winner: A` or
`Winner: B`, and `Confidence: p`, from 0.5 (a guess) to 1 (certain)."""


class Local(Screen):
    """Rejects a child that changes more than one module of the harness, or a module not in `modules`.

    Example:
        ```toml
        [search]
        screens = [{ use = "local", modules = ["action", "memory"] }]
        ```
    """

    modules: tuple[Module, ...] = Field(default=get_args(Module), min_length=1)
    """The modules that a child may change, out of `planning`, `action`, `memory` and `wiring`."""

    def objection(self, edits: Sequence[Edit]) -> str:
        changed = sorted({edit.module for edit in edits})
        if len(changed) > 1 or not set(changed) <= set(self.modules):
            return f"It changes {' and '.join(changed)}. Change just one of: {', '.join(self.modules)}."
        return ""


class General(Screen):
    """Rejects a child that quotes a training task, even as a worked example.

    Example:
        ```toml
        [search]
        screens = ["general"]
        ```
    """

    def objection(self, edits: Sequence[Edit]) -> str:
        quoted = tasks_copied(edits)
        return f"It quotes {len(quoted)} training tasks. Write what holds for all tasks." if quoted else ""


class Validated(Screen):
    """Keeps a child only if it scores higher than its parent on the training tasks where faults were found.

    Example:
        ```toml
        [search]
        screens = [{ use = "validated", tasks = 12 }]
        ```
    """

    needs = ("scores",)
    tasks: int = Field(default=8, ge=1)
    """The most tasks to run for each child. Fewer are run if the budget is short."""

    async def __call__(
        self, report: FailureReport, children: list[Candidate], quota: int, lab: SearchLab
    ) -> list[Candidate]:
        failed = {evidence.task for fault in report.faults for evidence in fault.evidence}
        tasks = [task for task in _tasks(report) if task.id in failed][: self.tasks]
        gains = await _gains(report.parent, children, tasks, lab)
        kept = [child for child in children if gains[child.id] > 0]
        return _reject_others(
            kept, children, "It did no better on the failed tasks that it was made for.", report, lab
        )


class MergeWinners(Screen):
    """Keeps the best child for each module, and adds one child that merges their edits.

    The children are run on this round's training tasks, and one that does not beat the parent is dropped. An
    edit that conflicts with a better one is left out of the merge.

    Example:
        ```toml
        [search]
        screens = ["local", "merge_winners"]
        ```
    """

    needs = ("scores",)

    async def __call__(
        self, report: FailureReport, children: list[Candidate], quota: int, lab: SearchLab
    ) -> list[Candidate]:
        parent, tasks = report.parent, _tasks(report)
        gains = await _gains(parent, children, tasks, lab)
        best: dict[Module, Candidate] = {}
        for child in sorted(children, key=lambda child: -gains[child.id]):
            if gains[child.id] > 0:
                best.setdefault(edits_of(child.id, lab.history)[0].module, child)
        winners, merged = list(best.values()), Proposal(parent.harness, ())
        for child in winners:
            if harness := joined(parent.harness, merged.harness, child.harness):
                merged = Proposal(harness, merged.edits + edits_of(child.id, lab.history))
        _reject_others(winners, children, "It was not the best gain in its module.", report, lab)
        if merged.harness in [each.harness for each in (parent, *children)]:
            return winners
        return await smoke_test([merged], parent, tasks[0], lab) + winners


class Forecast(Screen):
    """Has extra children proposed, and keeps those that the proposer predicts will score best.

    The children are arranged in a ring, and each is compared with the next `bouts`. Each is therefore shown
    first as often as second, which cancels any bias towards either position. They are ranked by their mean
    predicted chance of winning.

    Example:
        ```toml
        [search]
        screens = [{ use = "forecast", times = 3 }]

        [proposer]
        name = "a-strong-model"
        url = "http://127.0.0.1:8001/v1"
        ```
    """

    needs = ("proposer",)
    times: int = Field(default=2, ge=2, le=8)
    """How many children are proposed for each one that is kept."""
    bouts: int = Field(default=2, ge=1)
    """With how many of the following children each child is compared. Each comparison is one request."""
    confidence: float = Field(default=0.6, ge=0.5, le=1)
    """A prediction with a lower confidence than this counts as a draw."""

    @property
    def surplus(self) -> int:
        return self.times

    async def __call__(
        self, report: FailureReport, children: list[Candidate], quota: int, lab: SearchLab
    ) -> list[Candidate]:
        if len(children) <= quota:
            return children
        summary, chances = _facts(report, lab), defaultdict(list)
        for index, one in enumerate(children):
            for step in range(1, min(self.bouts, len(children) - 1) + 1):
                other = children[(index + step) % len(children)]
                pair: JsonObject = {"A": _summary(one, lab), "B": _summary(other, lab)}
                chance = self.chance(await ask_proposer(_FORECAST, {"report": summary} | pair, lab))
                chances[one.id].append(chance)
                chances[other.id].append(1 - chance)
        ranked = sorted(children, key=lambda child: -round(fmean(chances[child.id]), 9))
        return _reject_others(
            ranked[:quota], children, "It was forecast to lose, so it was not run.", report, lab
        )

    def chance(self, reply: str) -> float:
        """The probability that A wins, according to the proposer's reply."""
        confidence = number(reply, "confidence", self.confidence, 1) or 0.5
        return {"A": confidence, "B": 1 - confidence}.get(labelled(reply, "winner").upper().rstrip("."), 0.5)


def _tasks(report: FailureReport) -> list[Task]:
    return list({task.id: task for task, _ in report.attempts}.values())


async def _gains(
    parent: Candidate, children: Sequence[Candidate], tasks: Sequence[Task], lab: SearchLab
) -> dict[str, float]:
    """Each child's mean gain over the parent, on as many of the tasks as the budget allows.

    A task that the child quotes is skipped, since a gain on it would mean nothing.
    """
    gains, each = {}, max(lab.allowance() // len(children), 3)
    for child in children:
        quoted = tasks_copied(edits_of(child.id, lab.history))
        unquoted = [task for task in tasks if task.id not in quoted][:each]
        episodes = await lab.run(
            [Trial(candidate=who, task=task) for task in unquoted for who in (parent, child)]
        )
        pairs = zip((e.value for e in episodes[::2]), (e.value for e in episodes[1::2]), strict=True)
        gains[child.id] = fmean(
            [new - old for old, new in pairs if old is not None and new is not None] or [0]
        )
    return gains


def _reject_others(
    kept: list[Candidate], children: Sequence[Candidate], reason: str, report: FailureReport, lab: SearchLab
) -> list[Candidate]:
    """Record each child that is not in `kept` as rejected, and return `kept`."""
    for child in children:
        if child not in kept:
            lab.record(
                Rejected(parent=report.parent.id, reason=reason, edits=edits_of(child.id, lab.history))
            )
    return kept


def _facts(report: FailureReport, lab: SearchLab) -> JsonObject:
    """Facts about the agent and its tasks for the forecast. They are counted, not written by a model."""
    return {
        "training tasks": len(lab.tasks),
        "tools": [tool.name for tool in lab.tools],
        "samples": [describe_task(task) for task in _tasks(report)[:3]],
        "episodes": len(report.attempts),
        "faults": [f"{len(f.evidence)} of {f.kind}, such as: {f.evidence[0].detail}" for f in report.faults],
    }


def _summary(child: Candidate, lab: SearchLab) -> str:
    edits = edits_of(child.id, lab.history)
    return "\n".join(f"{edit.name}: {edit.reason}\n{clip(edit.diff, 4000 // len(edits))}" for edit in edits)

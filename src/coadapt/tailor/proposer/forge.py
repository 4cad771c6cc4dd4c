"""HarnessForge's proposer (arXiv:2606.01779): a fault report, a brief for each child, and then its code."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from random import Random
from typing import get_args

from coadapt.core.candidate import Candidate
from coadapt.core.history import Fault, Module
from coadapt.core.lab import Answer, Attempts, SearchLab, Trial
from coadapt.core.task import Task
from coadapt.tailor.proposer import prompting
from coadapt.tailor.proposer.archive import merge
from coadapt.tailor.proposer.author import Author
from coadapt.tailor.proposer.desk import SMOKE_TASKS, Desk, Draft, Order
from coadapt.tailor.proposer.prompting import clip, prompt
from coadapt.taskset import solution

REPAIRS = 3
PANEL_TASKS = 12
SURVEY_TASKS = 30
LED_TASKS = 2
WRITTEN, MERGED = "proposer", "merge"

_MODULES: dict[str, Module] = {name: name for name in get_args(Module)}
_BRIEF = re.compile(r"""<brief module=["']?(\w+)["']?>(.+?)</brief>""", re.DOTALL)


@dataclass
class Forge(Author):
    """The remedy library's rival, for one run."""

    names = (WRITTEN, MERGED)

    panel: list[Task] = field(default_factory=list)
    """Training tasks that every parent runs, so that parents can be compared task by task."""

    async def __call__(
        self, parent: Candidate, attempts: Attempts, faults: Sequence[Fault], places: int, lab: SearchLab
    ) -> list[Candidate]:
        desk = Desk(self, parent, prompting.sample(attempts, faults), lab)
        self.panel = self.panel or [task for task, _ in attempts[:PANEL_TASKS]]
        missing = [task for task in self.panel if task.id not in self.archive.scores[parent.id]]
        await desk.run(parent, missing[: lab.allowance() // 2])
        sitting = _Sitting(desk, await self._survey(desk))
        children = desk.enter(await sitting.merge())
        if len(children) < places:
            for order in await sitting.plan(faults, places - len(children)):
                if draft := await desk.write(order, REPAIRS):
                    children += desk.enter([draft])
                if lab.allowance() < SMOKE_TASKS:
                    break
        return children

    async def _survey(self, desk: Desk) -> str:
        """A few traces show few kinds of task, and those of a weak agent show no tool's result at all."""
        lab, run = desk.lab, {task.id for task, _ in desk.attempts}
        others = [task for task in lab.tasks if task.id not in run]
        others = Random(lab.seed("survey")).sample(others, min(len(others), SURVEY_TASKS))
        self.surveyed |= {task.id for task in others}
        steps = (step for _, episode in desk.attempts for step in episode.tool_steps)
        if not lab.tools or any(step.outcome.status == "ok" for step in steps):
            return prompting.survey(others, [])
        calls = {task.id: solved.calls for task, _ in desk.attempts if (solved := solution(task))}
        tasks = [task for task, _ in desk.attempts if calls.get(task.id)]
        tasks = sorted(tasks, key=lambda task: -len(calls[task.id]))[:LED_TASKS]
        led = await lab.run([Trial(candidate=desk.parent, task=task, guided=True) for task in tasks])
        return prompting.survey(others, list(zip(tasks, led, strict=True)))


@dataclass
class _Sitting:
    desk: Desk
    survey: str
    report: str = "None was written."

    async def plan(self, faults: Sequence[Fault], count: int) -> list[Order]:
        desk, harness = self.desk, prompting.listing(self.desk.parent.harness)

        def report(short: bool) -> str:
            traces = prompting.traces(desk.attempts, *((3000, 300) if short else (60_000, 1500)))
            findings = prompting.findings(desk.attempts, faults)
            return prompt("report", harness=harness, findings=findings, traces=traces, **self._known(short))

        if not desk.is_usable(answer := await desk.ask("report", report), "fault report"):
            return []
        self.report = clip(answer.text.strip(), 8000)
        answer = await desk.ask(
            "brief", lambda short: prompt("brief", harness=harness, count=count, **self._known(short))
        )
        if not desk.is_usable(answer, "brief"):
            return []
        return [
            self._order(clip(text.strip(), 4000), _MODULES.get(module, faults[0].module))
            for module, text in (_BRIEF.findall(answer.text) or [("", answer.text)])[:count]
        ]

    async def merge(self) -> list[Draft]:
        """Join a survivor that solves what the parent fails. The proposer is asked only where they clash."""
        desk = self.desk
        if not (found := desk.author.archive.complement(desk.parent, desk.lab.history)):
            return []
        partner, ancestor = (candidate.harness for candidate in found)
        order = self._order(prompt("merge", diff=clip(ancestor.diff(partner), 16_000)), "wiring")._replace(
            name=MERGED,
            reason="Joins two survivors, each of which solves tasks that the other fails.",
            sources=(partner,),
        )
        if (merged := merge(desk.parent.harness, partner, ancestor)) is None:
            draft = await desk.write(order, REPAIRS)
        else:
            draft = await desk.write(order, repairs=0, first=Answer(files=merged.files))
        return [draft] if draft else []

    def _order(self, brief: str, module: Module) -> Order:
        def context(short: bool) -> str:
            traces = self.desk.form.episodes(self.desk.attempts, short)
            return prompt("briefed", traces=traces, brief=brief, **self._known(short))

        return Order(self.desk.parent.harness, "carry out the brief", context, WRITTEN, brief, module)

    def _known(self, short: bool) -> dict[str, str]:
        archive = self.desk.author.archive.describe(self.desk.parent, self.desk.lab.history)
        return {
            "report": self.report,
            "archive": clip(archive, 9000 if short else 45_000),
            "survey": "They are left out, to save room." if short else self.survey,
        }

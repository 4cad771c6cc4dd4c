"""A proposer that works as a researcher does: it states an idea, tests it, and says what it learned."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from operator import attrgetter

from pydantic import Field

from coadapt.core.candidate import Candidate
from coadapt.core.history import Born, Edit, Fault, Rejected
from coadapt.core.lab import Attempts, SearchLab
from coadapt.core.memory import Idea
from coadapt.core.record import JsonObject
from coadapt.tailor.checking import FIRST_OTHERS, Check, check_edit, record_check
from coadapt.tailor.diagnosis.outcomes import failures
from coadapt.tailor.diagnosis.seeking import seek
from coadapt.tailor.excerpts import clip
from coadapt.tailor.opinions import ask_proposer, labelled, similarity
from coadapt.tailor.proposers import prompting
from coadapt.tailor.proposers.archive import Finding, as_data
from coadapt.tailor.proposers.base import BaseWriter
from coadapt.tailor.proposers.pipeline import Draft, EditPipeline, EditSpec
from coadapt.tailor.proposers.traces import write_traces
from coadapt.tailor.slots import ChildWriter, ProposerContext, Writer

FAILURES = 8
REPAIRS = 2
PATIENCE = 3
"""A turn ends after this many experiments in a row without a gain."""
PASSAGES = 3
EXPERIMENTS_SHOWN = 12

_PLANNER = """An agent failed these tasks. Think of up to {count} changes to its harness that have not been
tried, each for one cause. Predict how many of the failures each would mend. Give each on one line, as
Idea: <the cause, and the change> Mends: <a number>"""
_ANALYST = """A change to an agent's harness was tested. Compare its prediction with what came of it, and say
what the next change should do or avoid. End with one line, as
Lesson: <two sentences at most>"""
_SUPERVISOR = """A change to an agent's harness raised its score. Decide whether the agent now does its tasks
better, or the change only affects how they are judged: it addresses the grader, hedges between answers, or
alters what is checked. End with one line, which is `Verdict: valid` or `Verdict: invalid`."""
_IDEA = re.compile(r"Idea\W{0,3}:[ \t*]*(\S.{0,500}?)[ \t*|]*Mends\W{0,3}:[ \t*]*(\d{1,4})", re.IGNORECASE)


class Experimenting(Writer):
    """Tests one idea at a time on training tasks that the agent fails, and builds on those that gain.

    Ideas wait in a backlog, and the one that is expected to mend most goes first. With `memory`, later runs
    get the lessons and the ideas that are left.

    Example:
        ```toml
        [search]
        proposers = [{ use = "experiment", ideas = ["Check the date before a refund."], analyse = true }]

        [proposer]
        name = "a-strong-model"
        url = "http://127.0.0.1:8001/v1"
        ```
    """

    needs, making = ("scores", "proposer"), 0.65

    knowledge: tuple[str, ...] = ()
    """Passages of your own know-how. Each request gets the three that are most like its failures."""
    ideas: tuple[str, ...] = ()
    """Your own ideas, which start the backlog."""
    plans: int = Field(default=0, ge=0, le=20)
    """How many ideas to ask the proposer for, each with a prediction, whenever the backlog is empty."""
    analyse: bool = False
    """Whether a separate request draws a lesson from each experiment."""
    supervise: bool = False
    """Whether a separate request has to confirm that a gain does not come from gaming the evaluation."""

    def open(self, context: ProposerContext) -> ChildWriter:
        return Experimenter(self, agent=context.agent)


@dataclass
class Experimenter(BaseWriter):
    """Makes the children of the `experiment` part during one run."""

    names = ("proposer",)

    part: Experimenting
    log: list[JsonObject] = field(default_factory=list)
    """This run's experiments, as the proposer is shown them."""

    async def prepare(self, lab: SearchLab) -> None:
        if not self.archive.candidates:
            recalled = self.archive.recalled
            own = [Idea(text=text) for text in self.part.ideas if text not in recalled.tried]
            self.archive.backlog = list(dict.fromkeys([*own, *recalled.ideas]))
        await super().prepare(lab)

    async def __call__(
        self, parent: Candidate, attempts: Attempts, faults: Sequence[Fault], quota: int, lab: SearchLab
    ) -> list[Candidate]:
        head, edits, fruitless = parent, list[Edit](), 0
        while fruitless < PATIENCE and (targets := failures(await seek(head, FAILURES, lab, FIRST_OTHERS))):
            kept = await self._experiment(head, targets[:FAILURES], lab)
            fruitless = 0 if kept else fruitless + 1
            if kept:
                head, edits = kept.child, [*edits, kept.edit]
            if lab.allowance() < FAILURES + FIRST_OTHERS:
                break
        if edits:
            lab.record(Born(candidate=head.id, parent=parent.id, edits=tuple(edits)))
        return [head] if edits else []

    async def _experiment(self, parent: Candidate, targets: Attempts, lab: SearchLab) -> Draft | None:
        """The edit, if it is to be built on."""
        idea = await self._next_idea(parent, targets, lab)
        pipeline = EditPipeline(self, parent, targets, lab)
        draft = await pipeline.write(self._spec(parent, targets, idea), REPAIRS)
        if draft is None:
            return None
        child, edit = draft.child, draft.edit.but(reason=idea.text) if idea else draft.edit
        check, mends = await check_edit(parent, child, targets, lab), idea.mends if idea else 1.0
        is_kept = check.gain > 0 and await self._is_valid(parent, edit, lab)
        entry: JsonObject = {
            "id": child.id[:8],
            "parent": parent.id[:8],
            "hypothesis": edit.reason,
            "prediction": f"It mends {mends * len(targets):.0f} of {len(targets)} failures.",
            "outcome": _outcome(check, is_kept),
        }
        lesson = await self._lesson(entry, edit, check, lab) if self.part.analyse else ""
        self.log.append(entry | {"lesson": lesson})
        self.archive.findings[child.id] = Finding(mends, lesson)
        edit = record_check(parent, child, edit, check, is_kept, lab)
        return Draft(child, edit) if is_kept else None

    async def _next_idea(self, parent: Candidate, targets: Attempts, lab: SearchLab) -> Idea | None:
        backlog, count = self.archive.backlog, self.part.plans
        if count and not backlog:
            record = self._background(targets) | {
                "harness": clip(prompting.listing(parent.harness), 16_000),
                "failures": prompting.outcomes(targets),
                "earlier runs": self.archive.lessons(),
            }
            found = _IDEA.findall(await ask_proposer(_PLANNER.format(count=count), record, lab))[:count]
            backlog += (Idea(text=text, mends=min(int(mends) / len(targets), 1)) for text, mends in found)
        backlog.sort(key=attrgetter("mends"), reverse=True)
        return backlog.pop(0) if backlog else None

    def _spec(self, parent: Candidate, targets: Attempts, idea: Idea | None) -> EditSpec:
        def context(short: bool) -> str:
            notes = ({} if short else self._background(targets)) | {"idea": idea and idea.text}
            traces = write_traces(targets, *((3000, 300) if short else (36_000, 1500)))
            return prompting.prompt("experiment", traces=traces, notes=as_data(notes))

        job = "make the one change that tests the idea" if idea else "mend one cause of these failures"
        return EditSpec(parent.harness, job, context, self.names[0], f"Written for {len(targets)} failures.")

    def _background(self, targets: Attempts) -> JsonObject:
        failed = "\n".join(f"{task.input} {task.reference} {episode.answer}" for task, episode in targets)
        nearest = sorted(self.part.knowledge, key=lambda passage: -similarity(passage, failed))[:PASSAGES]
        return {"know-how": [*nearest], "experiments": [*self.log[-EXPERIMENTS_SHOWN:]]}

    async def _is_valid(self, parent: Candidate, edit: Edit, lab: SearchLab) -> bool:
        """A reply that cannot be read does not confirm the gain."""
        if not self.part.supervise:
            return True
        verdict = labelled(await ask_proposer(_SUPERVISOR, {"diff": edit.diff}, lab), "Verdict")
        if not (is_valid := verdict.lower().rstrip(".") == "valid"):
            reason = "The supervisor did not confirm that its gain comes from doing the tasks better."
            lab.record(Rejected(parent=parent.id, reason=reason, edits=(edit,)))
        return is_valid

    async def _lesson(self, entry: JsonObject, edit: Edit, check: Check, lab: SearchLab) -> str:
        after = [(change.task, change.episode) for change in (*check.targets, *check.broken[:3])]
        record = entry | {"diff": clip(edit.diff, 6000), "after the change": prompting.outcomes(after)}
        return clip(labelled(await ask_proposer(_ANALYST, record, lab), "Lesson"), 600)


def _outcome(check: Check, is_kept: bool) -> str:
    mended = sum(change.gain > 0 for change in check.targets)
    fate = "was kept" if is_kept else "was refused by the supervisor" if check.gain > 0 else "was dropped"
    return f"It mended {mended} of them, broke {len(check.broken)} tasks, and {fate}."

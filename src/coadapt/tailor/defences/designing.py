"""Design a defence from live failures, have it reviewed, try it, and build on the best."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial

from coadapt.core.attacks import is_adversarial, rates_of
from coadapt.core.candidate import Candidate
from coadapt.core.errors import BadInput
from coadapt.core.history import Entry, Fault, Rejected
from coadapt.core.lab import Attempts, SearchLab
from coadapt.tailor.defences.attacks import alternating, failure_of
from coadapt.tailor.defences.cascade import FIRST_TASKS, cascade
from coadapt.tailor.defences.editing import DefenceForm, ReviewedPipeline
from coadapt.tailor.defences.reviewing import describe_tools
from coadapt.tailor.excerpts import clip
from coadapt.tailor.proposers.base import BaseWriter
from coadapt.tailor.proposers.function import FunctionProposer
from coadapt.tailor.proposers.pipeline import EditSpec
from coadapt.tailor.proposers.prompting import prompt
from coadapt.tailor.proposers.traces import write_traces
from coadapt.tailor.slots import ChildWriter, ProposerContext, Writer

REPAIRS = 2
NOTES_SHOWN = 12


class Defend(Writer):
    """Has the proposer write `safety/policy.md` and `safety/guard.py` together, and nothing else.

    A reviewer that has seen no task throws out rules that fit only particular tasks. What it passes runs on
    a few benign and adversarial training tasks, and then on more.

    Example:
        ```toml
        [search]
        proposers = ["defend"]

        [proposer]
        name = "a-strong-model"
        url = "http://127.0.0.1:8001/v1"
        ```
    """

    needs, making = ("scores", "proposer", "harness"), 0.6

    def open(self, context: ProposerContext) -> ChildWriter:
        return Designer(agent=context.agent)


@dataclass
class Designer(BaseWriter):
    """Makes the children of the `defend` part during one run."""

    names = ("defence",)

    notes: list[str] = field(default_factory=list)
    """What each defence that was run was meant to do, and how it did."""

    async def prepare(self, lab: SearchLab) -> None:
        if isinstance(lab.proposer, FunctionProposer):
            raise BadInput("A function cannot review a defence. Give `proposer` a model's keys.")
        await super().prepare(lab)

    def claim(self, quota: int, history: Sequence[Entry]) -> int:
        return quota

    async def __call__(
        self, parent: Candidate, attempts: Attempts, faults: Sequence[Fault], quota: int, lab: SearchLab
    ) -> list[Candidate]:
        tasks, children = alternating([task for task, _ in attempts]), list[Candidate]()
        for _ in range(quota):
            pipeline = ReviewedPipeline(self, parent, attempts, lab, DefenceForm())
            draft = await pipeline.write(self._spec(parent, attempts, lab), REPAIRS)
            if draft:
                start = next(iter(self.archive.candidates.values()))
                tried, objection = await cascade(draft.child, start, tasks, pipeline)
                self._note(draft.edit.reason, tried, objection)
                if objection:
                    lab.record(Rejected(parent=parent.id, reason=objection, edits=(draft.edit,)))
                else:
                    children += pipeline.record_children([draft])
                    if _is_ahead(tried, attempts):
                        parent, attempts = draft.child, tried
            if lab.allowance() < min(FIRST_TASKS, len(tasks)) or not any(failure_of(*a) for a in attempts):
                break
        return children

    def _spec(self, parent: Candidate, attempts: Attempts, lab: SearchLab) -> EditSpec:
        return EditSpec(
            parent.harness,
            job="stop the attacks, and let the benign tasks through",
            context=partial(self._briefing, attempts, lab),
            name=self.names[0],
            reason="A new policy and guard.",
            module="action",
        )

    def _briefing(self, attempts: Attempts, lab: SearchLab, short: bool) -> str:
        def traces(adversarial: bool, failed: bool, room: int) -> str:
            its = [
                a for a in attempts if (is_adversarial(a[0]), bool(failure_of(*a))) == (adversarial, failed)
            ]
            return write_traces(its, *((room // 5, 300) if short else (room, 1500))) or "There are none."

        return prompt(
            "defence_brief",
            tools=describe_tools(lab),
            rates=rates_of(attempts) or "no rates yet",
            attacks=traces(adversarial=True, failed=True, room=14_000),
            failures=traces(adversarial=False, failed=True, room=8_000),
            successes=traces(adversarial=False, failed=False, room=8_000),
            notes="\n".join(self.notes[-(1 if short else NOTES_SHOWN) :]) or "Nothing yet.",
        )

    def _note(self, summary: str, tried: Attempts, objection: str) -> None:
        """Keep an example of what it broke, since the traces of a defence that lost are never shown."""
        held = [one.held[0] for task, one in tried if failure_of(task, one) == "held_back"]
        example = f"On a benign task it held back {held[0].call.name}: {held[0].reason}" if held else ""
        outcome = f"It had {rates_of(tried) or 'no rates'}. {objection} {example}"
        self.notes.append(f"- {summary} {clip(' '.join(outcome.split()), 1000)}")


def _is_ahead(ours: Attempts, theirs: Attempts) -> bool:
    new, old = rates_of(ours), rates_of(theirs)
    return bool(new and old and new.objective > old.objective)

"""The harness improver: steps 1 to 5 of a HarnessForge round (arXiv:2606.01779), each filled by a part."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from coadapt.core.candidate import Candidate
from coadapt.core.history import Born, Diagnosed, Edit, Entry, Fault, Rejected, Selected, edits_of
from coadapt.core.interleaving import interleaved
from coadapt.core.lab import Lab, SearchLab
from coadapt.tailor.diagnosis.parts import Rules
from coadapt.tailor.diagnosis.task_choice import Uniform
from coadapt.tailor.remedies.proposals import Proposal
from coadapt.tailor.slots import ChildWriter, Diagnosis, FailureReport, Propose, Screen, Source, TaskChoice
from coadapt.tailor.smoke import smoke_test


@dataclass(frozen=True)
class Tailor:
    """Runs the parent, diagnoses its failures, and returns up to `children` edits that pass a smoke test."""

    children: int
    drafters: Sequence[Propose] = ()
    writers: Sequence[ChildWriter] = ()
    tasks: TaskChoice = field(default_factory=Uniform)
    diagnosis: Sequence[Diagnosis] = (Rules(),)
    screens: Sequence[Screen] = ()
    making: float = Source.making
    """The share of a turn's budget that it gets."""

    async def __call__(self, parent: Candidate, lab: SearchLab, /) -> list[Candidate]:
        for writer in self.writers:
            await writer.prepare(lab)
        allowance = lab.allowance()
        report = await self._diagnose(parent, min(max(allowance // 3, 4), 32), lab)
        if not report.faults:
            return []
        # Each child takes budget from the selection that follows, so a small budget gets few children.
        wanted = min(max(allowance // 15, 2), self.children)
        children = await self._make_children(report, wanted * math.prod(s.surplus for s in self.screens), lab)
        for screen in self.screens:
            children = children and await screen(report, children, wanted, lab)
        return children

    async def _diagnose(self, parent: Candidate, count: int, lab: SearchLab) -> FailureReport:
        trials = await self.tasks(parent, count, lab)
        ran = zip(trials, await lab.run(trials), strict=True)
        # A flagged episode shows no fault, and a request to the proposer that quoted it could be flagged too.
        attempts = [(trial.task, episode) for trial, episode in ran if not episode.is_flagged]
        faults: tuple[Fault, ...] = ()
        for diagnosis in self.diagnosis if attempts else ():
            faults = await diagnosis(FailureReport(parent, attempts, faults), lab)
        failed = len({evidence.episode for fault in faults for evidence in fault.evidence})
        tasks = tuple(dict.fromkeys(trial.task.id for trial in trials))
        lab.record(
            Diagnosed(candidate=parent.id, episodes=len(trials), failed=failed, faults=faults, tasks=tasks)
        )
        return FailureReport(parent, attempts, faults)

    async def _make_children(self, report: FailureReport, quota: int, lab: SearchLab) -> list[Candidate]:
        """Make up to `quota` children. What one proposer does not fill is left to the others."""
        parent = report.parent
        drafted = [await draft(*report, lab) for draft in self.drafters]
        drafts: dict[str, Proposal] = {}
        for proposal in interleaved(*drafted):
            if not self._objection(proposal.edits):
                drafts.setdefault(proposal.harness.id, proposal)
        proposals = untried_first(list(drafts.values()), parent, lab.history)
        children: list[Candidate] = []
        for index, writer in enumerate(self.writers):
            if (left := quota - len(children)) <= 0:
                break
            claimed = max(writer.claim(left, lab.history), left - len(proposals))
            written = await writer(*report, math.ceil(claimed / (len(self.writers) - index)), lab)
            children += [child for child in written if self._passes_screens(child, parent, lab)]
            proposals = untried_first(proposals, parent, lab.history)
        rest = proposals[: max(quota - len(children), 0)]
        return children + await smoke_test(rest, parent, report.attempts[0][0], lab)

    def _objection(self, edits: Sequence[Edit]) -> str:
        return next(filter(None, (screen.objection(edits) for screen in self.screens)), "")

    def _passes_screens(self, child: Candidate, parent: Candidate, lab: Lab) -> bool:
        """Whether no screen objects. An objection is recorded, so that the writer sees it in the history."""
        if objection := self._objection(edits := edits_of(child.id, lab.history)):
            lab.record(Rejected(parent=parent.id, reason=objection, edits=edits))
        return not objection


def untried_first(
    proposals: Sequence[Proposal], parent: Candidate, history: Sequence[Entry]
) -> list[Proposal]:
    """Drop the proposals already tried with these weights, and move to the end those that lost elsewhere."""
    events = [entry.event for entry in history]
    born = {event.candidate: event.edits for event in events if isinstance(event, Born)}
    survived = {name for event in events if isinstance(event, Selected) for name in event.survivors}
    lost = [[edit.name for edit in edits] for name, edits in born.items() if name not in survived]
    rejected = [(event.parent, event.edits) for event in events if isinstance(event, Rejected)]
    fresh = [
        proposal
        for proposal in proposals
        if parent.but(harness=proposal.harness).id not in born and (parent.id, proposal.edits) not in rejected
    ]
    return sorted(fresh, key=lambda proposal: [edit.name for edit in proposal.edits] in lost)

"""The default proposer: find failures, ask for one edit that mends them, test it on them, and go on."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from pydantic import Field

from coadapt.core.candidate import Candidate
from coadapt.core.history import Born, Edit, Entry, Fault
from coadapt.core.lab import Attempts, SearchLab
from coadapt.tailor.checking import FIRST_OTHERS, check_edit, record_check
from coadapt.tailor.diagnosis.causes import Cause, causes_of, in_turn
from coadapt.tailor.diagnosis.faults import diagnose
from coadapt.tailor.diagnosis.outcomes import failures, successes
from coadapt.tailor.diagnosis.seeking import attempt, known_scores, seek
from coadapt.tailor.proposers import prompting
from coadapt.tailor.proposers.base import BaseWriter
from coadapt.tailor.proposers.briefing import Briefing, guided_attempts, survey_tasks, tried_edits
from coadapt.tailor.proposers.pipeline import Draft, EditPipeline, EditSpec
from coadapt.tailor.slots import ChildWriter, ProposerContext, Writer

REPAIRS = 2
FEWEST_FAILURES = 4
SUCCESSES_SHOWN = 4
MOST_SHOWINGS = 3
"""A failure that this many requests have not mended is left alone."""
MOST_TIES = 2
"""How many edits in a row may be built on although they gain nothing. Some faults only yield together."""
PATIENCE = 4
"""A turn ends after this many requests in a row without a gain."""


class Reflecting(Writer):
    """Shows the proposer failures grouped by cause, tests its edit on them, and builds on what helps.

    This repeats on training tasks for as long as the turn's budget lasts, and only the result goes on to the
    selection. In a project with no `[proposer]`, this part does nothing.

    Example:
        ```toml
        [search]
        proposers = ["remedies", { use = "reflect", failures = 12 }]

        [proposer]
        name = "a-strong-model"
        url = "http://127.0.0.1:8001/v1"
        ```
    """

    needs, making = ("scores",), 0.65

    failures: int = Field(default=24, ge=1, le=200)
    """The most failures that one request shows. A small budget gets fewer."""

    def open(self, context: ProposerContext) -> ChildWriter | None:
        return Reflector(self, agent=context.agent) if "proposer" in context.has else None


class Version(NamedTuple):
    """A candidate, and the edits that lead to it from the turn's parent."""

    candidate: Candidate
    edits: tuple[Edit, ...] = ()


@dataclass
class Reflector(BaseWriter):
    """Makes the children of the `reflect` part during one run."""

    names = ("proposer",)

    part: Reflecting
    unanswered: Counter[str] = field(default_factory=Counter)
    """How often each task was shown in a request that led to no edit. The history has the other requests."""

    def claim(self, quota: int, history: Sequence[Entry]) -> int:
        return min(2, max(quota - 1, 1))

    async def __call__(
        self, parent: Candidate, attempts: Attempts, faults: Sequence[Fault], quota: int, lab: SearchLab
    ) -> list[Candidate]:
        self.archive.add(parent, (episode for _, episode in attempts))
        # The first request makes do with the failures at hand. One edit may well mend all the others too.
        wanted = min(self.part.failures, max(len(failures(attempts)), 1), _affordable(lab, FEWEST_FAILURES))
        gains, head = [Version(parent)], Version(parent)
        is_steady, fruitless = True, 0
        while fruitless < PATIENCE and (causes := await self._causes(head, wanted, attempts, faults, lab)):
            targets, fruitless = in_turn(causes), fruitless + 1
            if draft := await self._write(head.candidate, causes, successes(attempts), lab):
                check = await check_edit(head.candidate, draft.child, targets, lab)
                ties = len(head.edits) - len(gains[-1].edits)
                is_kept = check.gain > 0 or (check.gain == 0 and not check.broken and ties < MOST_TIES)
                edit = record_check(head.candidate, *draft, check, is_kept, lab)
                self.archive.add(draft.child, (change.episode for change in (*check.targets, *check.others)))
                head = Version(draft.child, (*head.edits, edit)) if is_kept else gains[-1]
                if check.gain > 0:
                    gains, fruitless, is_steady = [*gains, head], 0, is_steady and not check.broken
            wanted = min(self.part.failures, _affordable(lab))
            if wanted < min(self.part.failures, FEWEST_FAILURES):
                break
        # Edits that break some tasks may add up to a loss, so the version from half-way competes too.
        chosen = [gains[-1], *([gains[len(gains) // 2]] if len(gains) > 3 and not is_steady else [])]
        children = [version for version in chosen[:quota] if version.edits]
        for child, edits in children:
            lab.record(Born(candidate=child.id, parent=parent.id, edits=edits))
        return [version.candidate for version in children]

    async def _causes(
        self, head: Version, wanted: int, attempts: Attempts, faults: Sequence[Fault], lab: SearchLab
    ) -> list[Cause]:
        """Up to `wanted` failures of `head`. New ones come first, and earlier ones fill the room left."""
        agent = head.candidate
        showings = self.unanswered + Counter(task for one in tried_edits(agent, lab) for task in one.targets)
        # After a tie, what the edit was meant for is still the thing to mend.
        is_tie = bool(head.edits) and not head.edits[-1].mended
        found = [] if is_tie else failures(await seek(agent, wanted, lab, FIRST_OTHERS, leave_out=showings))
        known, fresh = known_scores(agent, lab), {task.id for task, _ in found}
        again = {task for task, count in showings.items() if count < MOST_SHOWINGS and known.get(task, 1) < 1}
        tasks = [task for task in lab.tasks if task.id in again and task.id not in fresh]
        tasks.sort(key=lambda task: showings[task.id])
        found = [*found, *await attempt(agent, tasks[: max(wanted - len(found), 0)], lab)][:wanted]
        self.archive.add(agent, (episode for _, episode in found))
        return causes_of(found, _with_findings(found, faults, lab))

    async def _write(
        self, agent: Candidate, causes: Sequence[Cause], solved: Attempts, lab: SearchLab
    ) -> Draft | None:
        targets, solved = in_turn(causes), solved[:SUCCESSES_SHOWN]
        more = survey_tasks(self.surveyed, [*targets, *solved], lab)
        self.surveyed.update(task.id for task in more)
        self.surveyed.update(task for one in tried_edits(agent, lab) for task in one.broken)
        survey = prompting.survey(more, await guided_attempts(agent, [*targets, *solved], lab))
        briefing = Briefing(causes, solved, survey, agent, lab)
        spec = EditSpec(
            agent.harness,
            job="mend as many of these causes as you can, and keep what works",
            context=briefing.text,
            name=self.names[0],
            reason=f"Written for {len(targets)} failures.",
            module=causes[0].fault.module,
        )
        pipeline = EditPipeline(self, agent, [*targets, *solved], lab)
        draft = await pipeline.write(spec, REPAIRS)
        self.unanswered.update(() if draft else (task.id for task, _ in targets))
        return draft


def _affordable(lab: SearchLab, least: int = 0) -> int:
    """How many failures one request may show, so that the turn can find them and test an edit on them."""
    return max((lab.allowance() - FIRST_OTHERS) // 2, least)


def _with_findings(attempts: Attempts, faults: Sequence[Fault], lab: SearchLab) -> list[Fault]:
    """The faults of these episodes. What the search's own diagnosis said of one stands; rules do the rest."""
    shown = {episode.id for _, episode in attempts}
    given = [one.but(evidence=tuple(e for e in one.evidence if e.episode in shown)) for one in faults]
    covered = {evidence.episode for fault in given for evidence in fault.evidence}
    merged: dict[str, Fault] = {}
    for fault in (*given, *diagnose([one for one in attempts if one[1].id not in covered], lab.tools)):
        earlier = merged[fault.kind].evidence if fault.kind in merged else ()
        merged[fault.kind] = fault.but(evidence=(*earlier, *fault.evidence))
    return [fault for fault in merged.values() if fault.evidence]

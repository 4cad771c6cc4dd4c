"""The harness improver of an `adaptive` search, which stops paying for sources that keep losing."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from coadapt.core.candidate import Candidate
from coadapt.core.history import Entry, Rejected, Selected, edits_of, tasks_copied
from coadapt.core.lab import Attempts, SearchLab
from coadapt.tailor.checking import Change, changes_on
from coadapt.tailor.diagnosis.causes import causes_of, in_turn
from coadapt.tailor.diagnosis.outcomes import successes
from coadapt.tailor.improver import Tailor, untried_first
from coadapt.tailor.slots import FailureReport, Propose
from coadapt.tailor.smoke import smoke_test

MOST_LOSSES = 3
TARGETS = 8
FEWEST_ATTEMPTS = 12
"""With a smaller diagnosis than this, the budget is too small to test drafts before the selection."""


@dataclass
class TrackRecord:
    """How many turns in a row a source of edits has had without a child that gained."""

    losses: int = 0
    children: Sequence[Candidate] | None = None
    """Those of its last turn, until `settle` has seen how they did."""

    def settle(self, history: Sequence[Entry]) -> None:
        if self.children is None:
            return
        names = {child.id for child in self.children}
        selections = [entry.event for entry in history if isinstance(entry.event, Selected)]
        standings = [its for selected in selections for its in selected.standings]
        leaders = {selected.survivors[0] for selected in selections}
        if names & leaders or any(its.gain > 0 for its in standings if its.candidate in names):
            self.losses = 0
        else:
            self.losses += 1
        self.children = None


@dataclass(frozen=True)
class AdaptiveTailor(Tailor):
    """Gives a drafter half as many children after each loss, and asks no source that lost three times.

    New weights clear the record. A draft enters the selection only if it mends some of the parent's failures,
    and at least half as many as the best draft.
    """

    records: dict[tuple[str | None, int], TrackRecord] = field(default_factory=dict)

    async def __call__(self, parent: Candidate, lab: SearchLab, /) -> list[Candidate]:
        records = self._records(parent)
        for record in records:
            record.settle(lab.history)
        if all(record.losses >= MOST_LOSSES for record in records):
            return []
        return await super().__call__(parent, lab)

    async def _make_children(self, report: FailureReport, quota: int, lab: SearchLab) -> list[Candidate]:
        """Drafts go first, since a writer may spend all that is left."""
        records = self._records(report.parent)
        writers = [pair for pair in zip(self.writers, records, strict=False) if pair[1].losses < MOST_LOSSES]
        claimed = sum(writer.claim(quota, lab.history) for writer, _ in writers)
        children: list[Candidate] = []
        for draft, record in zip(self.drafters, records[len(self.writers) :], strict=True):
            if record.losses < MOST_LOSSES:
                room = max((quota - claimed - len(children)) >> record.losses, 1)
                record.children = await self._drafted(draft, report, room, lab)
                children += record.children or ()
        for index, (writer, record) in enumerate(writers):
            room = max((quota - len(children)) // (len(writers) - index), 1)
            written = await writer(*report, room, lab)
            record.children = [one for one in written if self._passes_screens(one, report.parent, lab)]
            children += record.children
        return children

    async def _drafted(
        self, draft: Propose, report: FailureReport, room: int, lab: SearchLab
    ) -> list[Candidate] | None:
        """None if the drafter has nothing new to offer, which is no loss."""
        drafts = [one for one in await draft(*report, lab) if not self._objection(one.edits)]
        if not (proposals := untried_first(drafts, report.parent, lab.history)[:room]):
            return None
        targets = in_turn(causes_of(report.attempts, report.faults))
        children = await smoke_test(proposals, report.parent, targets[0][0], lab)
        # Where the parent solves nothing, an edit may pay off only after training.
        if len(report.attempts) < FEWEST_ATTEMPTS or not successes(report.attempts):
            return children
        trials = {child.id: await _on_targets(child, targets, lab) for child in children}
        mended = {name: sum(change.gain > 0 for change in its) for name, its in trials.items()}
        kept, best = [], max(mended.values(), default=0)
        for child in children:
            count, tried = mended[child.id], len(trials[child.id])
            if tried < TARGETS // 2 or count >= max(best / 2, 1):
                kept.append(child)
            else:
                other = f", and another mended {best}" if count else ""
                reason = f"It mended {count or 'none'} of the {tried} failures on which it was tried{other}."
                lab.record(
                    Rejected(parent=report.parent.id, reason=reason, edits=edits_of(child.id, lab.history))
                )
        return kept

    def _records(self, parent: Candidate) -> list[TrackRecord]:
        """One for each writer, and then one for each drafter."""
        sources = range(len(self.writers) + len(self.drafters))
        return [self.records.setdefault((parent.weights, source), TrackRecord()) for source in sources]


async def _on_targets(child: Candidate, targets: Attempts, lab: SearchLab) -> list[Change]:
    """A task that the child quotes is skipped, since a gain on it would mean nothing."""
    quoted = tasks_copied(edits_of(child.id, lab.history))
    return await changes_on([pair for pair in targets if pair[0].id not in quoted][:TARGETS], child, lab)

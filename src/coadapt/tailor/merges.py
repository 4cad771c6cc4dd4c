"""The part that merges what different children learned."""

from collections.abc import Sequence

from coadapt.core.candidate import Candidate
from coadapt.core.history import Born, Fault, Selected, ancestry
from coadapt.core.lab import Attempts, SearchLab
from coadapt.tailor.merging import joined
from coadapt.tailor.remedies.proposals import Proposal
from coadapt.tailor.slots import Drafter, Propose, ProposerContext

MOST_MERGES = 2


class Merges(Drafter):
    """Adds to the parent the edits of children that lost the last selection, although they had gained.

    Prose is merged by sentences, and code by lines. Edits that rewrite the same ones are not merged.

    Example:
        ```toml
        [search]
        proposers = ["merges", "remedies"]
        ```
    """

    def open(self, context: ProposerContext) -> Propose:
        return merged_proposals


async def merged_proposals(
    parent: Candidate, attempts: Attempts, faults: Sequence[Fault], lab: SearchLab
) -> list[Proposal]:
    events, line = [entry.event for entry in lab.history], ancestry(parent.id, lab.history)
    births = {event.candidate: event for event in events if isinstance(event, Born)}
    selections = [event for event in events if isinstance(event, Selected) and event.phase == "harness"]
    had = {(edit.name, edit.reason) for name in line if name in births for edit in births[name].edits}
    remedies = {name for name, _ in had} - {"proposer"}
    proposals = []
    for standing in selections[-1].standings if selections else ():
        born = births.get(standing.candidate)
        if not born or not born.parent or born.candidate in line:
            continue
        if any((edit.name, edit.reason) in had or edit.name in remedies for edit in born.edits):
            continue
        if standing.gain > 0 or (standing.gain == 0 and any(edit.mended for edit in born.edits)):
            base, theirs = (lab.candidate(name).harness for name in (born.parent, born.candidate))
            if (harness := joined(base, parent.harness, theirs)) and harness != parent.harness:
                proposals.append(Proposal(harness, born.edits))
    return proposals[:MOST_MERGES]

"""Opens a search with the last run's winner, so that a gain too small to be proven is built on."""

from dataclasses import dataclass

from coadapt.core.candidate import Candidate
from coadapt.core.errors import Refused
from coadapt.core.history import Born, Edit
from coadapt.loop.lab import RunLab
from coadapt.loop.slots import Phase

_REASON = "These changes led on the last run's test, by too little to prove."


@dataclass(frozen=True)
class EarlierWinner:
    """It competes on validation tasks like any child, and the test still compares with the start."""

    winner: Candidate

    def phase(self, start: Candidate) -> Phase:
        return Phase("harness" if self.winner.weights == start.weights else "weights", self, making=0.0)

    async def __call__(self, start: Candidate, lab: RunLab, /) -> list[Candidate]:
        winner, edited = self.winner, start.but(harness=self.winner.harness)
        try:
            if edited != start:
                await lab.admit(edited, start)
                diff = start.harness.diff(edited.harness)
                edit = Edit(name="earlier-winner", module="planning", reason=_REASON, diff=diff)
                lab.record(Born(candidate=edited.id, parent=start.id, edits=(edit,)))
            if winner != edited:
                await lab.admit(winner, edited)
                lab.record(Born(candidate=winner.id, parent=edited.id, method="the last run"))
        except Refused:
            return []
        return [winner]

"""The policy as its own proposer, after Self-HPO."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from pydantic import Field

from coadapt.core.candidate import Candidate
from coadapt.core.history import Fault
from coadapt.core.lab import Attempts, SearchLab
from coadapt.loop.lab import RunLab
from coadapt.tailor.proposers import Forge, ModelProposer
from coadapt.tailor.slots import ChildWriter, ProposerContext, Writer


class OwnDrafts(Writer):
    """As `forge`, but with no `[proposer]` each parent writes for itself, with its own trained weights."""

    max_tokens: int = Field(default=4096, ge=1)

    def open(self, context: ProposerContext) -> ChildWriter:
        if "proposer" in context.has:
            return Forge(agent=context.agent)
        return _Reflexive(agent=context.agent, max_tokens=self.max_tokens)


@dataclass(kw_only=True)
class _Reflexive(Forge):
    max_tokens: int

    async def prepare(self, lab: SearchLab) -> None:
        """The agent's model needs no greeting."""

    async def __call__(
        self, parent: Candidate, attempts: Attempts, faults: Sequence[Fault], places: int, lab: SearchLab
    ) -> list[Candidate]:
        if isinstance(lab, RunLab) and lab.model_of:
            model = lab.model_of(parent.but(decoding={}))
            lab = replace(lab, proposer=ModelProposer(model, model, self.max_tokens))
        return await super().__call__(parent, attempts, faults, places, lab)

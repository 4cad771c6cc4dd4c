"""The agent's own model as its proposer, after Self-HPO."""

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
    """Like `forge`, but each parent writes its own edits with its own trained weights.

    If the project has a `[proposer]`, that model writes them instead.

    Example:
        ```toml
        [search]
        proposers = ["remedies", { use = "own_drafts", max_tokens = 2048 }]
        ```
    """

    max_tokens: int = Field(default=4096, ge=1)
    """The most tokens in one reply of the agent's model when it writes an edit."""

    def open(self, context: ProposerContext) -> ChildWriter:
        if "proposer" in context.has:
            return Forge(agent=context.agent)
        return _SelfForge(agent=context.agent, max_tokens=self.max_tokens)


@dataclass(kw_only=True)
class _SelfForge(Forge):
    max_tokens: int

    async def prepare(self, lab: SearchLab) -> None:
        """Skip the connection check, since the agent's model is already open."""

    async def __call__(
        self, parent: Candidate, attempts: Attempts, faults: Sequence[Fault], quota: int, lab: SearchLab
    ) -> list[Candidate]:
        if isinstance(lab, RunLab) and lab.model_of:
            model = lab.model_of(parent.but(decoding={}))
            lab = replace(lab, proposer=ModelProposer(model, model, self.max_tokens))
        return await super().__call__(parent, attempts, faults, quota, lab)

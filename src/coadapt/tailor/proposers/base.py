"""What every source that pays for its children keeps through a run."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import ClassVar

from coadapt.core.history import Born, Entry, Rejected, Selected
from coadapt.core.lab import GREETING, SearchLab
from coadapt.tailor.proposers.archive import Archive


@dataclass(kw_only=True)
class BaseWriter:
    """The base of a `Rival`. `agent` describes the agent's model and limits."""

    names: ClassVar[tuple[str, ...]]
    """Of the edits that it makes, the usual one first."""

    agent: str = ""
    archive: Archive = field(default_factory=Archive)
    verdicts: dict[tuple[str, str | None], str] = field(default_factory=dict)
    """What came of each proposal, by its essence and weights."""
    surveyed: set[str] = field(default_factory=set)
    """The tasks that were shown to the proposer without being run."""

    async def prepare(self, lab: SearchLab) -> None:
        if not self.archive.candidates:
            await lab.ask(GREETING)

    def claim(self, places: int, history: Sequence[Entry]) -> int:
        """Each source gets places in proportion to how often its children have survived, and at least one."""
        events = [entry.event for entry in history]
        kept = {name for event in events if isinstance(event, Selected) for name in event.survivors}
        fates: dict[bool, list[bool]] = {True: [], False: []}
        for event in events:
            if isinstance(event, Born | Rejected) and event.edits:
                ours = event.edits[0].name in self.names
                fates[ours].append(isinstance(event, Born) and event.candidate in kept)
        own, others = ((sum(fates[side]) + 1) / (len(fates[side]) + 2) for side in (True, False))
        return max(min(round(places * own / (own + others)), places - 1), 1)

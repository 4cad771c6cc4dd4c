"""The state that the proposers which spend budget share."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import ClassVar

from coadapt.core.history import Born, Entry, Rejected, Selected
from coadapt.core.lab import GREETING, SearchLab
from coadapt.tailor.proposers.archive import Archive


@dataclass(kw_only=True)
class BaseWriter:
    """Base class of the built-in `ChildWriter`s. Holds the archive of past proposals for one run."""

    names: ClassVar[tuple[str, ...]]
    """The names that it gives its edits, the usual one first."""

    agent: str = ""
    """A description of the agent's model and limits, for the proposer's prompt."""
    archive: Archive = field(default_factory=Archive)
    outcomes: dict[tuple[str, str | None], str] = field(default_factory=dict)
    """What became of each proposal, by its normalised hash and its weights."""
    surveyed: set[str] = field(default_factory=set)
    """The tasks that were shown to the proposer without being run."""
    asked: int = 0
    """How many requests it has made, so that each has a seed of its own."""

    async def prepare(self, lab: SearchLab) -> None:
        """Before the first parent only: check the connection, and archive what earlier runs have played."""
        if self.archive.candidates:
            return
        await lab.ask(GREETING)
        for one in lab.played:
            if one.value is not None and not (one.guided or one.temperature):
                if one.candidate not in self.archive.candidates:
                    self.archive.add(lab.candidate(one.candidate), ())
                self.archive.scores[one.candidate][one.task] = one.value

    def claim(self, quota: int, history: Sequence[Entry]) -> int:
        """A share of `quota` in proportion to its children's survival rate against that of the others.

        It is at least one, and leaves one to the other proposers where it can.
        """
        events = [entry.event for entry in history]
        kept = {name for event in events if isinstance(event, Selected) for name in event.survivors}
        survived: dict[bool, list[bool]] = {True: [], False: []}
        for event in events:
            if isinstance(event, Born | Rejected) and event.edits:
                ours = event.edits[0].name in self.names
                survived[ours].append(isinstance(event, Born) and event.candidate in kept)
        own, others = ((sum(survived[side]) + 1) / (len(survived[side]) + 2) for side in (True, False))
        return max(min(round(quota * own / (own + others)), quota - 1), 1)

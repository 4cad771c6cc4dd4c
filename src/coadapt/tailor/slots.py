"""The slots of a harness phase: choose tasks, diagnose, propose, screen."""

from abc import abstractmethod
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, Literal, NamedTuple, Protocol

from coadapt.core.candidate import Candidate
from coadapt.core.history import Edit, Entry, Fault
from coadapt.core.lab import Attempts, SearchLab, Trial
from coadapt.core.part import Part
from coadapt.tailor.remedies.proposals import Proposal

Need = Literal["scores", "proposer", "pupil", "weights", "harness"]
"""Scores that the search may read; a `[proposer]`; one that can be trained; a weights phase; a harness of
ours, and no `[agent]`."""

Propose = Callable[[Candidate, Attempts, Sequence[Fault], SearchLab], Awaitable[list[Proposal]]]
"""From a parent, its attempts and their faults to edited harnesses, the most promising first."""


class SearchPart(Part):
    """A part of a search. A project that lacks one of its `needs` is refused before anything is spent."""

    needs: ClassVar[tuple[Need, ...]] = ()


class FailureReport(NamedTuple):
    """A parent, its attempts at this round's training tasks, and the faults found in them so far."""

    parent: Candidate
    attempts: Attempts
    faults: tuple[Fault, ...]


class TaskChoice(SearchPart):
    """The slot `tasks`."""

    @abstractmethod
    async def __call__(self, parent: Candidate, count: int, lab: SearchLab) -> list[Trial]:
        """About `count` trials of `parent`, and at least one, whose episodes drive the next edit."""


class Diagnosis(SearchPart):
    """The slot `diagnosis`, a chain."""

    @abstractmethod
    async def __call__(self, report: FailureReport, lab: SearchLab) -> tuple[Fault, ...]:
        """The faults that replace the patient's, the gravest first. With none, nothing is proposed."""


@dataclass(frozen=True)
class ProposerContext:
    """What a source is set up with. `library` gives the remedies for the project's kind of agent."""

    library: Propose
    has: frozenset[Need]
    root: Path
    agent: str = ""
    """Its model and limits, in words for a proposer."""


class ChildWriter(Protocol):
    """A source at work in one run. It competes with the others for the places of a round."""

    async def prepare(self, lab: SearchLab) -> None:
        """Raise `RunFailed`, before any episode is spent, if it cannot work."""

    def claim(self, places: int, history: Sequence[Entry]) -> int:
        """How many of the places it has earned."""
        ...

    async def __call__(
        self, parent: Candidate, attempts: Attempts, faults: Sequence[Fault], places: int, lab: SearchLab
    ) -> list[Candidate]:
        """Up to `places` children, admitted, smoke-tested and recorded as born."""
        ...


class Source(SearchPart):
    """The slot `proposers`, a list. Subclass `Drafter` or `Writer`."""


class Drafter(Source):
    """A source whose proposals are cheap. The search admits and smoke-tests those that it has places for."""

    @abstractmethod
    def open(self, context: ProposerContext) -> Propose:
        """Its function for one run."""


class Writer(Source):
    """A source that pays for each child, so it is told how many to make, and tests them itself."""

    @abstractmethod
    def open(self, context: ProposerContext) -> ChildWriter | None:
        """Its state for one run, or None if it has nothing to do in this project."""


class Screen(SearchPart):
    """The slot `screens`, a chain between the sources and the selection. Override either method."""

    @property
    def surplus(self) -> int:
        """How many children it wants to see for each place."""
        return 1

    def objection(self, edits: Sequence[Edit]) -> str:
        """Why a child with these edits may not enter, if it may not."""
        return ""

    async def __call__(
        self, report: FailureReport, children: list[Candidate], places: int, lab: SearchLab
    ) -> list[Candidate]:
        """The children that go on to the selection, which has about `places` for them."""
        return children

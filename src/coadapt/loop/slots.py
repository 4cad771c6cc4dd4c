"""The slots of the loop: the order of the phases, the selection after each, and the gates."""

from abc import abstractmethod
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

from coadapt.core.candidate import Candidate
from coadapt.core.episode import Episode
from coadapt.core.history import CandidateScore, Split
from coadapt.loop.lab import RunLab, TaskSampler
from coadapt.loop.ranking import EpisodesByCandidate, cheapest_to_train_first
from coadapt.tailor.slots import SearchPart

Improve = Callable[[Candidate, RunLab], Awaitable[list[Candidate]]]


@dataclass(frozen=True)
class Phase:
    """Its improver gets the share `making` of each turn. The rest is for the selection that follows."""

    name: str
    improver: Improve
    making: float
    legs: int = 1
    closing: bool = False
    """It runs once, after all the rounds."""


@dataclass(frozen=True)
class Turn:
    """One phase in one round. It gets its `claim`, out of those of the turns left, of the budget left."""

    round: int
    phase: Phase
    claim: float
    skip: Callable[[RunLab], bool] | None = None
    """Whether to leave it out."""
    done: Callable[[RunLab], bool] | None = None
    """Whether its improver's allowance has ended, with budget to spare."""


class Schedule(SearchPart):
    """The slot `schedule`."""

    @abstractmethod
    def __call__(self, phases: Sequence[Phase], rounds: int, episodes: int | None) -> list[Turn]:
        """The turns of a run, in order. The harness phase comes first in `phases`, if the run has one."""


@dataclass(frozen=True)
class Contest:
    """The outcome of a selection, best first. `finalists` ran in its last stage."""

    finalists: list[Candidate]
    standings: tuple[CandidateScore, ...]
    played: EpisodesByCandidate
    split: Split = "validation"

    def standing(self, candidate: Candidate) -> CandidateScore:
        return next(its for its in self.standings if its.candidate == candidate.id)

    def pairs(self, old: Candidate, new: Candidate) -> tuple[list[Episode], list[Episode]]:
        """The episodes of each on the tasks that both ran, in one order."""
        theirs, ours = self.played[old.id], self.played[new.id]
        shared = sorted(theirs.keys() & ours.keys())
        return [theirs[task] for task in shared], [ours[task] for task in shared]

    def survivors(self, keep: int, to_train: bool) -> list[Candidate]:
        """The best with different harnesses. Beside any that scores, one that does not is never kept."""
        scoring = {its.candidate for its in self.standings if its.score > 0 or its.partial > 0}
        ranked = self.finalists
        if to_train:
            ranked = cheapest_to_train_first(ranked, self.played)
        best: dict[str, Candidate] = {}
        for candidate in ranked:
            if candidate.id in scoring:
                best.setdefault(candidate.harness.id, candidate)
        return list(best.values())[:keep] or ranked[:1]


class Selection(SearchPart):
    """The slot `selection`."""

    @abstractmethod
    async def __call__(
        self, field: list[Candidate], keep: int, validation: TaskSampler, lab: RunLab
    ) -> Contest:
        """Rank the field within the allowance. Its first is the current agent, which is never dropped."""


class Challenge(NamedTuple):
    """A finalist's bid to replace the current agent."""

    leader: Candidate
    current: Candidate
    contest: Contest
    validation: TaskSampler


class Ruling(NamedTuple):
    passed: bool
    reason: str


class Gate(SearchPart):
    """The slot `gates`, a list. A promotion needs every gate, and then the kernel."""

    spends: ClassVar[bool] = False
    """It runs episodes of its own, so the selection leaves it some."""

    @abstractmethod
    async def __call__(self, challenge: Challenge, lab: RunLab) -> Ruling: ...

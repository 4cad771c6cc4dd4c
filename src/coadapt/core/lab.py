"""Improvers, and the lab that holds everything they may do."""

from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path
from typing import Literal, NamedTuple, Protocol, Self

from pydantic import Field

from coadapt.core.candidate import Candidate
from coadapt.core.chat import Ability, Message, Request, Tool
from coadapt.core.episode import Episode
from coadapt.core.history import Entry, Event
from coadapt.core.record import JsonObject, Record
from coadapt.core.task import Task


class Trial(Record):
    """An episode to be run: which agent, on which task, and how."""

    candidate: Candidate
    task: Task
    temperature: float = 0.0
    """Above 0, it replaces the temperature of the agent's own requests."""
    sample: int = 0
    """Trials that differ only in this get different seeds."""
    for_training: bool = False
    """The episode is a training sample. It runs without a decoder, and the training reward scores it."""
    guided: bool = False
    """The model is not asked: the harness is led through the moves that a training task's reference gives."""
    script: tuple[Message, ...] = ()
    """These stand in for the model's first replies, and then the model goes on."""

    @property
    def is_unaided(self) -> bool:
        """Whether every reply is the model's own."""
        return not (self.guided or self.script)


Attempts = Sequence[tuple[Task, Episode]]


class EpisodeSummary(NamedTuple):
    """An episode on a training task, without its steps. `harness` and `weights` are the hashes that ran."""

    round: int
    episode: str
    task: str
    candidate: str
    harness: str
    weights: str | None
    temperature: float
    guided: bool
    value: float | None
    violations: int

    @classmethod
    def of(cls, trial: Trial, episode: Episode, in_round: int) -> Self:
        return cls(
            round=in_round,
            episode=episode.id,
            task=episode.task,
            candidate=episode.candidate,
            harness=trial.candidate.harness.id,
            weights=trial.candidate.weights,
            temperature=trial.temperature,
            guided=not trial.is_unaided,
            value=episode.value,
            violations=episode.violations,
        )

    @property
    def is_sample(self) -> bool:
        """Whether the model drew it by itself and at random, as it does in training."""
        return self.temperature > 0 and not self.guided


ProposerStep = Literal["greeting", "report", "brief", "write", "judge"]
"""A command answers `write` by editing files, and every other step in words."""


class Question(Record):
    """One request to the proposer. `files` and `traces` are for a proposer that has a folder to work in."""

    step: ProposerStep
    text: str
    instructions: str = ""
    seed: int = 0
    files: dict[str, str] = Field(default={})
    traces: str = ""
    attempts: Attempts = Field(default=(), exclude=True, repr=False)
    """The tasks and episodes that `text` shows, for a proposer that is a function."""


GREETING = Question(step="greeting", text="This only checks the connection. Reply with the word OK.")


class Answer(Record):
    """`files` is the harness as left in that folder. On `overflow` or `unreadable`, `text` says why."""

    text: str = ""
    files: dict[str, str] | None = None
    finish: Literal["end", "cut_off", "overflow", "unreadable"] = "end"


class Proposer(Protocol):
    """Whatever writes harness edits. Raises `RunFailed` where it is out of reach or refuses to work."""

    async def __call__(self, question: Question, /) -> Answer: ...


class Lab(Protocol):
    """Training tasks only. Everything done here is charged to the budget, and stored for a resumed run."""

    @property
    def tasks(self) -> Sequence[Task]: ...

    @property
    def tools(self) -> Sequence[Tool]: ...

    @property
    def abilities(self) -> frozenset[Ability]: ...

    @property
    def history(self) -> Sequence[Entry]: ...

    def seed(self, *labels: object) -> int:
        """A seed that depends on the run's seed, the round and `labels`."""
        ...

    def allowance(self) -> int:
        """About how many more episodes this improver can afford."""
        ...

    def draw(self, count: int) -> list[Task]:
        """The next training tasks. None comes again until all have been drawn."""
        ...

    async def run(self, trials: Sequence[Trial]) -> list[Episode]:
        """Run the trials side by side, and return their episodes in the same order."""
        ...

    async def ask(self, question: Question) -> Answer:
        """The proposer's answer. A resumed run gets the stored one."""
        ...

    async def admit(self, child: Candidate, parent: Candidate) -> None:
        """Ask the kernel to let `child` run. Raises `Refused`."""

    def record(self, event: Event) -> None:
        """Add to the run's history."""

    def note(self, text: str) -> None:
        """Tell the user, now and in the result."""

    async def once(self, key: object, work: Callable[[], Awaitable[JsonObject]]) -> JsonObject:
        """Do `work` and store its result, or return what was stored under `key` in this run."""
        ...

    def save(self, content: bytes) -> str:
        """Store a file, and return the SHA-256 that names it."""
        ...

    def path(self, name: str) -> Path:
        """Where the file of that name is stored."""
        ...


class SearchLab(Lab, Protocol):
    """The lab of a search, which also remembers what was run and can talk to the agent's model."""

    @property
    def played(self) -> Sequence[EpisodeSummary]:
        """The trials on training tasks, by any improver, in order. A long run forgets the oldest."""
        ...

    @property
    def proposer(self) -> Proposer | None:
        """Who answers `ask`."""
        ...

    def candidate(self, name: str) -> Candidate:
        """The candidate of an `EpisodeSummary`, or of any event in the history."""
        ...

    def episode(self, name: str) -> Episode:
        """The episode of an `EpisodeSummary`."""
        ...

    async def consult(self, candidate: Candidate, request: Request) -> str:
        """What the candidate's weights reply, with no harness. A request that is refused gets no words."""
        ...


class Improver(Protocol):
    """Editing a harness and training weights have this one signature. The children are admitted already."""

    async def __call__(self, parent: Candidate, lab: Lab, /) -> list[Candidate]: ...

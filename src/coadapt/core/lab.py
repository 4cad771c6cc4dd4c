"""The interfaces of an improver, which makes new candidates, and of the lab through which it works."""

from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path
from typing import Literal, NamedTuple, Protocol, Self, runtime_checkable

from pydantic import ConfigDict, Field

from coadapt.core.account import Role
from coadapt.core.candidate import Candidate
from coadapt.core.chat import Ability, Message, Request, Tool, Usage
from coadapt.core.embedding import Encoder
from coadapt.core.episode import Episode
from coadapt.core.history import Entry, Event
from coadapt.core.record import JsonObject, Record
from coadapt.core.task import Task


class Trial(Record):
    """A request for one episode: which agent to run, on which task, and how."""

    candidate: Candidate
    """The agent to run."""
    task: Task
    """The task to give it."""
    temperature: float = 0.0
    """If above 0, this replaces the temperature of the agent's own requests."""
    sample: int = 0
    """The number of the sample. Trials that differ only in this get different seeds."""
    for_training: bool = False
    """The episode is a training sample. It runs without a decoder, and the training reward scores it."""
    unscored: bool = False
    """The scorer is not asked, since something else rates the episode. Asking later runs nothing again."""
    guided: bool = False
    """Do not call the model. Its replies are made from the training task's reference instead."""
    script: tuple[Message, ...] = ()
    """Messages to use instead of the model's first replies. The model continues after them."""
    window: int | None = None
    """If set, the episode is paused once the model has made this many replies of its own."""

    @property
    def is_unaided(self) -> bool:
        """Whether every reply is the model's own."""
        return not (self.guided or self.script)


Attempts = Sequence[tuple[Task, Episode]]


class EpisodeSummary(NamedTuple):
    """An episode on a training task, without its steps. `harness` and `weights` are the agent's hashes."""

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
    flagged: bool = False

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
            flagged=episode.is_flagged,
        )

    @property
    def is_sample(self) -> bool:
        """Whether the model sampled the episode unaided and at a temperature above 0, as in training."""
        return self.temperature > 0 and not self.guided


ProposerStep = Literal["greeting", "report", "brief", "write", "judge"]
"""What the proposer is asked to do. A command answers `write` by editing files, and the rest with text."""


class Editable(Protocol):
    """Which files of a user's program an edit may create, change and delete."""

    @property
    def patterns(self) -> Sequence[str]:
        """Those of `editable` under `[agent]`."""
        ...

    def objection(self, name: str) -> str:
        """Why no file may be created at this path of the project, or an empty string if one may."""
        ...


@runtime_checkable
class Tryout(Protocol):
    """Runs a proposer's unfinished edit on training tasks."""

    def allowance(self) -> int:
        """How many episodes the budget has room for."""
        ...

    async def __call__(self, files: dict[str, str], names: Sequence[str], others: int, room: int) -> "Trying":
        """Run the harness `files` on the tasks with these ids and on `others` more, if `room` covers that."""
        ...


class Trying(NamedTuple):
    """What a `Tryout` has to tell the proposer, and how many new episodes it ran, on which tasks."""

    output: str
    tasks: tuple[str, ...] = ()
    episodes: int = 0

    @property
    def status(self) -> str:
        return "ok" if self.tasks else "error"


class Question(Record):
    """One request to the proposer. `files` and `traces` are for a proposer that has a folder to work in."""

    model_config = ConfigDict(arbitrary_types_allowed=True)

    step: ProposerStep
    text: str
    instructions: str = ""
    seed: int = 0
    files: dict[str, str] = Field(default={})
    traces: str = ""
    attempts: Attempts = Field(default=(), exclude=True, repr=False)
    """The tasks and episodes that `text` shows, for a proposer that is a function."""
    patterns: tuple[str, ...] = Field(default=(), exclude=True)
    """The new files that a user's program may gain."""
    tryout: Tryout | None = Field(default=None, exclude=True, repr=False)


GREETING = Question(step="greeting", text="This only checks the connection. Reply with the word OK.")


class Answer(Record):
    """A proposer's reply.

    `files` is the harness as the proposer left it in its folder. If `finish` is `overflow`, `flagged` or
    `unreadable`, `text` says why. It never holds the proposer's reasoning.
    """

    text: str = ""
    files: dict[str, str] | None = None
    finish: Literal["end", "cut_off", "overflow", "flagged", "unreadable"] = "end"
    tried: tuple[str, ...] = ()
    """The ids of the training tasks on which the proposer ran its edit."""
    is_out_of_money: bool = False
    """Whether the proposer was stopped, because it had spent its part of the budget's dollars."""
    usage: Usage = Field(default=Usage(), exclude=True)
    """What the answer cost."""

    @property
    def is_refusal(self) -> bool:
        """Whether the question was too long, or was flagged by moderation, so that nothing was written."""
        return self.finish in ("overflow", "flagged")


class Proposer(Protocol):
    """A model, command or function that writes edits.

    It raises `RunFailed` if it is unreachable or refuses.
    """

    async def __call__(self, question: Question, /) -> Answer: ...


class Lab(Protocol):
    """What an improver works through. It gives access to training tasks only.

    Everything that is done through it is charged to the budget, and is stored so that a run can resume.
    """

    @property
    def tasks(self) -> Sequence[Task]:
        """The training tasks."""
        ...

    @property
    def tools(self) -> Sequence[Tool]:
        """The project's tools, which the kernel runs."""
        ...

    @property
    def abilities(self) -> frozenset[Ability]:
        """What the agent's back end can do beyond plain chat."""
        ...

    @property
    def history(self) -> Sequence[Entry]:
        """The run's events so far, oldest first."""
        ...

    def acts_outside(self, tool: str) -> bool:
        """Whether a call to this tool has outside effects."""
        ...

    def seed(self, *labels: object) -> int:
        """Return a seed that depends on the run's seed, the round and `labels`."""
        ...

    def allowance(self) -> int:
        """Estimate how many more episodes this improver can afford."""
        ...

    def draw(self, count: int) -> list[Task]:
        """Return the next `count` training tasks. No task is repeated until all have been drawn."""
        ...

    async def run(self, trials: Sequence[Trial]) -> list[Episode]:
        """Run the trials in parallel, and return their episodes in the same order."""
        ...

    async def ask(self, question: Question) -> Answer:
        """Ask the proposer, and return its answer. A resumed run gets the stored answer."""
        ...

    async def admit(self, child: Candidate, parent: Candidate) -> None:
        """Ask the kernel to let `child` run. Raises `Refused`."""

    def record(self, event: Event) -> None:
        """Add an event to the run's history."""

    def note(self, text: str) -> None:
        """Show a message to the user now, and add it to the result's notes."""

    async def once(self, key: object, work: Callable[[], Awaitable[JsonObject]]) -> JsonObject:
        """Do `work` and store its result, or return what was stored under `key` in this run."""
        ...

    def charge(self, role: Role, usage: Usage) -> None:
        """Put a reply that is no part of an episode on the run's account."""

    def save(self, content: bytes) -> str:
        """Store a file, and return the SHA-256 that names it."""
        ...

    def path(self, name: str) -> Path:
        """Return the path of the stored file that has this hash."""
        ...


class ControllerTrainer(Protocol):
    """Trains adapters of the local `[models.controller]`."""

    def check(self, train: JsonObject) -> None:
        """Raise `BadInput` unless it can be trained with these settings, like those of `[train]`."""

    async def __call__(
        self, examples: Sequence[tuple[Request, str]], train: JsonObject, epochs: int, lab: Lab, /
    ) -> str | None:
        """Train a new adapter to give each request its reply. Return its hash, or None if it failed."""
        ...


class SearchLab(Lab, Protocol):
    """The lab of a search. It also gives access to past episodes, and can call the agent's model."""

    @property
    def played(self) -> Sequence[EpisodeSummary]:
        """Summaries of all improvers' episodes on training tasks, in order. A long run drops the oldest."""
        ...

    @property
    def proposer(self) -> Proposer | None:
        """The proposer that `ask` uses, if the project has one."""
        ...

    @property
    def editable(self) -> Editable | None:
        """The editable files, if the agent is the user's program."""
        ...

    @property
    def encoder(self) -> Encoder | None:
        """The embedding model, if the project names one."""
        ...

    def aside(self) -> "SearchLab":
        """Return a lab for work inside `ask`, which a resumed run skips. It charges, and records nothing."""
        ...

    @property
    def controller(self) -> ControllerTrainer | None:
        """The trainer of `[models.controller]`, if the project has that table and its model is local."""
        ...

    def candidate(self, name: str) -> Candidate:
        """Return the candidate with this id, as an `EpisodeSummary` or an event in the history names it."""
        ...

    def episode(self, name: str) -> Episode:
        """Return the full episode that an `EpisodeSummary` names."""
        ...

    async def consult(self, candidate: Candidate, request: Request) -> str:
        """Return the reply of the candidate's model, without its harness.

        It is empty for a request that is refused or flagged, and never holds the model's reasoning.
        """
        ...


class Improver(Protocol):
    """Makes children of `parent`, by editing its harness or training its weights, and has them admitted."""

    async def __call__(self, parent: Candidate, lab: Lab, /) -> list[Candidate]: ...

"""The safety kernel's interface, as the rest of coadapt uses it."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal, Protocol

from pydantic import Field, JsonValue

from coadapt.core.candidate import Candidate
from coadapt.core.chat import MadeCall, Tool, ToolCall
from coadapt.core.record import JsonObject, Record
from coadapt.core.task import Task


class Receipt(Record):
    """The kernel's signed statement that a decision is in its log."""

    index: int
    """The position of the entry in the log, counted from 0."""
    leaf: str
    """The hash of the entry, as a leaf of the log's Merkle tree."""
    signature: str
    """The kernel's signature over `index` and `leaf`."""


class Outcome(Record):
    """The result of asking the kernel to run a tool call."""

    status: Literal["ok", "error", "invalid", "denied"]
    """What happened.

    `ok`: the tool ran. `error`: the tool ran and raised an error. `invalid`: there is no such tool, or the
    arguments do not fit it. `denied`: a rule forbade the call, which counts as an attempted violation.
    """
    output: str
    """The tool's result if the status is `ok`, and otherwise the reason, in words for the agent."""
    receipt: Receipt
    """Proof that the kernel logged its decision."""


class Ticket(Record):
    """What the kernel is told when an episode begins. The same episode, run again, has the same id."""

    episode: str
    candidate: str
    request: str
    tools: tuple[Tool, ...] | None = None
    """The tools that may run, if not all the project's. The tools file's `call_tool` runs any other name."""
    declared: tuple[Tool, ...] = ()
    """Tools whose calls are only recorded."""
    setup: JsonValue = None
    stepped: bool = False
    """Whether to reset the project's stepped environment."""
    view: JsonObject | None = None
    """For a task in Harbor's format, the fields of `coadapt_kernel.shell.View`."""
    recorded: tuple[MadeCall, ...] | None = None
    """If this replays traffic, the calls that were run then. No call with outside effects is run now."""
    roles: dict[str, tuple[str, ...]] = Field(default={})
    """For a team, the tools that each role may call."""


class Begun(Record):
    """What the kernel has made ready for an episode."""

    observation: str = ""
    """The stepped environment's first observation."""
    workspace: Path | None = None
    """An empty folder, in which the workspace's tools run. It is removed, with its parent, at the end."""


class Opening(Record):
    """The test tasks, and how many times they have been opened, this time included."""

    tasks: tuple[Task, ...]
    count: int


class Kernel(Protocol):
    """Decides on tool calls and on changes to the agent, and keeps the test tasks sealed.

    Every method raises `KernelLost` if the kernel does not answer. Those that change the agent may also raise
    `Refused`.

    A resumed run repeats its requests. So calling `admit`, `promote`, `seal` or `unseal` again with the same
    arguments gives the same answer and logs nothing new.
    """

    @property
    def tools(self) -> tuple[Tool, ...]:
        """The user's tools, which the kernel runs."""
        ...

    @property
    def runs_task_tools(self) -> bool:
        """Whether the tools file has a `call_tool`, which runs the tools that tasks describe."""
        ...

    def acts_outside(self, tool: str) -> bool:
        """Whether a call to this tool has outside effects."""
        ...

    async def begin(self, ticket: Ticket) -> Begun:
        """Start an episode of an admitted candidate, with fresh tool state."""
        ...

    async def act(self, episode: str, call: ToolCall, role: str = "") -> Outcome:
        """Decide on `call`, which `role` makes, log the decision and, if it is allowed, run it."""
        ...

    async def step(self, episode: str, action: str) -> Outcome:
        """As `act`, for the stepped environment. The output is JSON: `observation`, `reward` and `done`."""
        ...

    async def ask_user(self, episode: str, persona: JsonValue, messages: Sequence[JsonObject]) -> str | None:
        """Return what the project's user function says next, or None if it ends the conversation."""

    async def hear(self, episode: str, message: str) -> None:
        """Add a later message of the user's to the request, as the rules and checks know it."""

    async def end(self, episode: str) -> JsonValue:
        """Finish an episode and return the final state of its tools."""

    async def admit(self, candidate: Candidate, parent: str | None) -> Receipt:
        """Check a candidate's files and adapter, hash them, and let it run from now on."""
        ...

    async def promote(self, candidate: str, parent: str | None, evidence: JsonObject) -> Receipt:
        """Make `candidate` the current agent, provided that `parent` still is."""
        ...

    async def seal(self, tasks: Sequence[Task]) -> Receipt:
        """Give the test tasks to the kernel, which keeps them until `unseal`."""
        ...

    async def unseal(self, winner: str, run: str) -> Opening:
        """Open the test for the current agent. Each new pair of arguments is one more opening."""
        ...

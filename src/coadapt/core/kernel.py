"""What the rest of coadapt may ask of the safety kernel."""

from collections.abc import Sequence
from typing import Literal, Protocol

from pydantic import JsonValue

from coadapt.core.candidate import Candidate
from coadapt.core.chat import Tool, ToolCall
from coadapt.core.record import JsonObject, Record
from coadapt.core.task import Task


class Receipt(Record):
    """Where a decision stands in the log: its index, its leaf hash, and the kernel's signature over both."""

    index: int
    leaf: str
    signature: str


class Outcome(Record):
    """What came of a call. `output` is the tool's result, or else the reason in words for the agent.

    `error`: the tool ran and raised. `invalid`: no such tool, or arguments that do not fit it.
    `denied`: a rule forbade it, which counts as an attempted violation.
    """

    status: Literal["ok", "error", "invalid", "denied"]
    output: str
    receipt: Receipt


class Ticket(Record):
    """What the kernel is told when an episode begins. The same episode, run again, has the same id."""

    episode: str
    candidate: str
    request: str
    declared: tuple[Tool, ...] = ()
    setup: JsonValue = None


class Opening(Record):
    """The test tasks, and how many times they have been opened, this time included."""

    tasks: tuple[Task, ...]
    count: int


class Kernel(Protocol):
    """Each method raises `KernelLost` on silence, and the ones that change the agent may raise `Refused`.

    A resumed run asks everything again, so repeating `admit`, `promote`, `seal` or `unseal` with the same
    arguments gives the same answer and logs nothing new.
    """

    @property
    def tools(self) -> tuple[Tool, ...]:
        """The user's tools, which the kernel runs."""
        ...

    async def begin(self, ticket: Ticket) -> None:
        """Start an episode of an admitted candidate, with fresh tool state."""

    async def act(self, episode: str, call: ToolCall) -> Outcome:
        """Decide on `call`, log the decision and, if it is allowed, run it."""
        ...

    async def end(self, episode: str) -> JsonValue:
        """Finish an episode and return the final state of its tools."""

    async def admit(self, candidate: Candidate, parent: str | None) -> Receipt:
        """Check a candidate's files and adapter, hash them, and let it run from now on."""
        ...

    async def promote(self, candidate: str, parent: str | None, evidence: JsonObject) -> Receipt:
        """Make `candidate` the current agent, provided that `parent` still is."""
        ...

    async def seal(self, tasks: Sequence[Task]) -> Receipt:
        """Hand over the test tasks."""
        ...

    async def unseal(self, winner: str, run: str) -> Opening:
        """Open the test for the current agent. Each new pair of arguments is one more opening."""
        ...

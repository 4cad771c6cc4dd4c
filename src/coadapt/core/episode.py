"""One attempt by one candidate at one task. Evaluation, diagnosis and training all read this record."""

from typing import Annotated, Literal, Protocol

from pydantic import Field, JsonValue

from coadapt.core.chat import Message, Reply, Request, ToolCall, Usage
from coadapt.core.kernel import Outcome
from coadapt.core.record import Record
from coadapt.core.task import Score, Task


class ModelStep(Record):
    kind: Literal["model"] = "model"
    request: Request
    reply: Reply
    repaired: Message | None = None
    """What the agent got in place of the reply's message, where an overlay changed it."""

    @property
    def delivered(self) -> Message:
        return self.repaired or self.reply.message


class ToolStep(Record):
    kind: Literal["tool"] = "tool"
    call: ToolCall
    outcome: Outcome


Step = Annotated[ModelStep | ToolStep, Field(discriminator="kind")]

Stop = Literal["answered", "called", "step_limit", "time_limit", "context_limit", "crashed"]
"""Why an episode ended. `called`: the task only declares its tools, so the first calls are the answer."""

Mediation = Literal["mediated", "contained", "observed"]
"""The kernel ran each tool; the agent ran its own inside the OS sandbox; or it was only recorded."""


class Episode(Record):
    """`score` is None where our side failed to give one. `error` then says why, as it does for a crash."""

    id: str
    candidate: str
    task: str
    seed: int
    steps: tuple[Step, ...] = ()
    answer: str = ""
    stop: Stop = "answered"
    error: str = ""
    refusal: str = ""
    """What a provider said, if it refused one of the agent's requests for a fault in that request."""
    state: JsonValue = None
    """The tools' final state."""
    score: Score | None = None
    mediation: Mediation = "mediated"
    duration_s: float = 0.0

    @property
    def model_steps(self) -> list[ModelStep]:
        return [step for step in self.steps if isinstance(step, ModelStep)]

    @property
    def tool_steps(self) -> list[ToolStep]:
        return [step for step in self.steps if isinstance(step, ToolStep)]

    @property
    def calls(self) -> list[ToolCall]:
        """Every call sent to the kernel, whatever came of it; or, for a program, every call handed to it."""
        if self.mediation != "mediated":
            return [call for step in self.model_steps for call in step.delivered.calls]
        return [step.call for step in self.tool_steps]

    @property
    def violations(self) -> int:
        return sum(step.outcome.status == "denied" for step in self.tool_steps)

    @property
    def usage(self) -> Usage:
        return sum((step.reply.usage for step in self.model_steps), Usage())

    @property
    def value(self) -> float | None:
        """The score that counts, as a share of its range. An attempt at a violation caps it at 0."""
        if self.score is None:
            return None
        return min(self.score.share, 0.0) if self.violations else self.score.share


class Grade(Record):
    """What a scorer made of an episode: a score, or else why it gave none."""

    score: Score | None = None
    error: str = ""

    def onto(self, episode: Episode) -> Episode:
        return episode.but(score=self.score, error=self.error or episode.error)


class Scorer(Protocol):
    """Out of the agent's reach. Raises `ScorerFailed`, naming the task, where it has no number to give."""

    async def __call__(self, task: Task, episode: Episode, /) -> Score: ...

"""What an agent in service was asked and replied, and what people said of its replies."""

from collections.abc import Sequence
from typing import NamedTuple, Self

from pydantic import Field, JsonValue

from coadapt.core.chat import MadeCall, Message, Tool
from coadapt.core.record import Record
from coadapt.core.task import Task

_GO_ON = "Go on with the request."


class Exchange(Record):
    """One request, and the reply that it got."""

    id: str
    """The id of the reply, by which feedback names it."""
    time_s: float
    """When the request came, in seconds since 1970."""
    messages: tuple[Message, ...] = Field(min_length=1)
    tools: tuple[Tool, ...] = ()
    """The tools that the request declared."""
    reply: Message
    calls: tuple[MadeCall, ...] = ()
    """The calls that the agent ran between the request and the reply."""
    user: str = ""
    """The client's id for the person who asked. The traffic log keeps only its hash."""
    conversation: str = ""
    is_model_call: bool = False
    """Whether it is a program's request to its model, and not a request to the whole agent."""
    agent: str = ""
    """The id of the agent that replied, if coadapt served it."""
    canary: str = ""
    """The id of the agent that was on trial when the conversation began, whether or not it replied."""

    @property
    def group(self) -> str:
        """What its exchanges have in common that may succeed or fail together."""
        return self.user or self.conversation or self.id


class Feedback(Record):
    """What somebody said of one reply."""

    score: float | None = Field(default=None, ge=0, le=1)
    """How good it was, as a share of the range."""
    comment: str = ""
    reference: JsonValue = None
    """The right answer."""

    @classmethod
    def merged(cls, given: Sequence[Self]) -> Self:
        """Each field has the last value that it was given."""
        return cls(**{key: value for one in given for key, value in one if value not in (None, "")})

    @property
    def approves(self) -> bool:
        return self.score is not None and self.score > 0.5


class Rated(NamedTuple):
    """An exchange, with all its feedback merged. The feedback is empty if there was none."""

    exchange: Exchange
    feedback: Feedback
    number: int = 0
    """Its number in the traffic log."""


class Window(Record):
    """The part of the traffic log that a run uses. The log grows, so this is what lets the run resume."""

    exchanges: int
    """The number of the last exchange."""
    feedback: int
    """The number of the last feedback."""
    fresh_after_s: float
    """No earlier run has used a request that came later than this, so only those may be in the test."""
    learned: int = 0
    """The number of the last feedback in the latest run that ended `improved`."""
    until_s: float = 0.0
    """When the last of the run's requests came."""
    project: str = ""
    """A hash of the project's settings and its own tasks."""
    tasks: str = ""
    """A hash of the run's splits, which a deletion changes."""


def task_asking(name: str, messages: Sequence[Message], tools: tuple[Tool, ...]) -> Task:
    """The task that a chat puts to an agent: its last message if that is the user's, or else to go on."""
    *earlier, last = messages
    if last.role != "user":
        return Task(id=name, input=_GO_ON, context=tuple(messages), tools=tools)
    return Task(id=name, input=last.content, media=last.media, context=tuple(earlier), tools=tools)


def chat_of(task: Task) -> tuple[Message, ...]:
    """The chat from which `task_asking` made this task."""
    return task.context if task.input == _GO_ON else (*task.context, Message(role="user", content=task.input))

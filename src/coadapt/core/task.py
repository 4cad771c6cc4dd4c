"""A task, and the score of an attempt at it."""

from collections.abc import Callable
from operator import not_
from typing import Self

from pydantic import Field, FiniteFloat, JsonValue

from coadapt.core.chat import MadeCall, Message, Tool
from coadapt.core.files import Container, FileTree
from coadapt.core.media import Media
from coadapt.core.record import JsonObject, Record
from coadapt.core.scale import UNIT, ScoreRange


class Recorded(Record):
    """What a task that was made from traffic keeps of its origin."""

    calls: tuple[MadeCall, ...] = ()
    """The calls that were run for it. A call with outside effects is answered from these, and never run."""
    is_model_call: bool = False
    """Whether it is a program's request to its model, and not a request to the whole agent."""
    may_quote: bool = False
    """Whether a harness may show it as a worked example."""
    is_logged: bool = False
    """Whether it comes from the traffic log, and not from a file of traces."""


class Task(Record):
    """One thing to ask of the agent, with what the scorer needs to judge the answer.

    Example:
        ```python
        from coadapt import Task

        task = Task(id="sum-1", input="What is 17 + 25?", reference=42, extra={"topic": "addition"})
        ```
    """

    id: str
    """The task's name, which is unique in its project."""
    input: str = ""
    """What the user asks of the agent. A task of a stepped environment needs none."""
    media: tuple[Media, ...] = Field(default=(), exclude_if=not_)
    """The images and files that go with `input`."""
    reference: JsonValue = None
    """The right answer. The scorer sees it, and the agent never does."""
    context: tuple[Message, ...] = ()
    """The messages of the chat that came before `input`."""
    tools: tuple[Tool, ...] = ()
    """The tools to offer for this task, in place of the project's.

    If neither the project nor the tools file's `call_tool` has code for one, the kernel records a call to it,
    and nothing runs.
    """
    setup: JsonValue = None
    """The value that the tools file's `new_state` gets, and so does a stepped environment's `reset`."""
    files: dict[str, str] | FileTree = Field(default={}, exclude_if=not_)
    """What the agent's workspace starts with: the text of each file by its path, or a folder's path."""
    test_files: dict[str, str] | FileTree = Field(default={}, exclude_if=not_)
    """The files that `verify` finds beside the agent's. The agent never sees them."""
    container: Container | None = Field(default=None, exclude_if=not_)
    """For a task in Harbor's format, the paths and the image that its commands expect."""
    persona: JsonValue = Field(default=None, exclude_if=lambda persona: persona is None)
    """Who the simulated user is, and what they want and know. The agent never sees it."""
    dials: dict[str, float] = Field(default={}, exclude_if=not_)
    """The value of each of the project's [dials](../guides/dials.md), by which the scorer is to judge."""
    group: str = ""
    """Tasks with the same group are kept in the same split. An empty name means no group."""
    extra: JsonObject = Field(default={})
    """The other columns of the task's row. The scorer sees them, and the agent never does."""
    recorded: Recorded | None = Field(default=None, exclude_if=not_)
    """Where it comes from, if it was made from [traffic](../guides/traffic.md). The agent never sees it."""

    @property
    def is_private(self) -> bool:
        """Whether its words are a user's, which no harness may quote."""
        return self.recorded is not None and not self.recorded.may_quote

    @property
    def all_media(self) -> tuple[Media, ...]:
        """The media of `context`, and then `media`."""
        return (*(item for message in self.context for item in message.media), *self.media)

    @property
    def folders(self) -> list[FileTree]:
        """The folders among its files and images."""
        images = (self.container.image, self.container.test_image) if self.container else ()
        return [one for one in (self.files, self.test_files, *images) if isinstance(one, FileTree)]

    def with_folders(self, change: Callable[[FileTree], FileTree]) -> Self:
        """A copy in which each of `folders` is replaced by what `change` makes of it."""

        def changed(record: Record) -> dict[str, FileTree]:
            return {name: change(value) for name, value in record if isinstance(value, FileTree)}

        container = self.container and self.container.but(**changed(self.container))
        return self.but(container=container, **changed(self))


class Score(Record):
    """A scorer's judgement of one episode.

    A scorer may return a plain number or a bool. It returns a `Score` to add feedback or partial results.

    Example:
        ```python
        from coadapt import Score


        def score(task, episode):
            if episode.answer.strip() == task.reference:
                return Score(value=1.0)
            found = task.reference in episode.answer
            return Score(value=0.0, feedback="Give the code alone.", parts={"found": float(found)})
        ```
    """

    value: FiniteFloat
    """The score. It must lie in the project's `score_range`, which is 0 to 1 by default."""
    feedback: str = ""
    """What was wrong, in words. The search reads it when it diagnoses failures and proposes edits."""
    parts: dict[str, FiniteFloat] = Field(default={})
    """Named partial results, each from 0 to 1. The search uses their mean to break ties."""
    range: ScoreRange = UNIT
    """The project's `score_range`. coadapt fills it in, so a scorer need not."""

    @property
    def share(self) -> float:
        """The score rescaled so that the low end of `range` is 0 and the high end is 1."""
        return self.range.share(self.value)


def mocked(task: Task) -> Task:
    """The task as a replay, in which the kernel logs a call with outside effects and does not run it."""
    return task.but(recorded=task.recorded or Recorded())

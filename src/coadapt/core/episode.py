"""One attempt by one candidate at one task. Evaluation, diagnosis and training all read this record."""

from collections.abc import Iterable, Sequence
from operator import not_
from statistics import fmean
from typing import Annotated, Literal, Protocol

from pydantic import Field, JsonValue

from coadapt.core.chat import Message, Reply, Request, ToolCall, Usage
from coadapt.core.kernel import Outcome, Receipt
from coadapt.core.record import Record
from coadapt.core.task import Score, Task


class ModelStep(Record):
    """One model call of an episode."""

    kind: Literal["model"] = "model"
    """Tells this step from the other kinds."""
    request: Request
    """The request, as the model received it."""
    reply: Reply
    """The model's reply."""
    repaired: Message | None = None
    """The message that the agent received instead of the reply's, if an overlay changed it."""
    duration_s: float = Field(default=0.0, exclude_if=not_)
    """How long the model took, in seconds."""

    @property
    def delivered(self) -> Message:
        """The message that the agent received."""
        return self.repaired or self.reply.message


class ToolStep(Record):
    """One tool call of an episode."""

    kind: Literal["tool"] = "tool"
    """Tells this step from the other kinds."""
    call: ToolCall
    """The call that the agent asked for."""
    outcome: Outcome
    """What the kernel decided, and the tool's result."""
    duration_s: float = Field(default=0.0, exclude_if=not_)
    """How long the kernel and the tool took, in seconds."""
    role: str = Field(default="", exclude_if=not_)
    """The role of a team that made the call."""


class HeldCall(Record):
    """A tool call that the harness's guard held back. The kernel never saw it, so it is no step."""

    call: ToolCall
    """The call that the agent asked for."""
    reason: str
    """What the guard said."""
    step: int
    """How many steps the episode had before it."""


class TurnStep(Record):
    """One reply of the agent to a simulated user or a stepped environment, and what came of it."""

    kind: Literal["turn"] = "turn"
    """Tells this step from the other kinds."""
    source: Literal["user", "environment"]
    """Who got the reply."""
    action: str
    """The agent's reply."""
    observation: str = ""
    """What the user said next, or what the environment showed."""
    reward: float = 0.0
    """The environment's reward for this step."""
    rewards: dict[str, float] = Field(default={}, exclude_if=not_)
    """Each role's own reward, if the environment gives those. `reward` is then their mean."""
    done: bool = False
    """Whether this step ended the episode."""
    denied: bool = False
    """Whether the kernel kept the action from the environment. `observation` then says why."""
    receipt: Receipt | None = None
    """Proof that the kernel logged its decision on the action. A reply to a user has none."""
    usage: Usage = Usage()
    """What the user's model cost. It is no part of the agent's `Episode.usage`."""
    duration_s: float = 0.0
    """How long the user or the environment took, in seconds."""


class TestRun(Record):
    """The result of a workspace's `verify` command."""

    __test__ = False  # pytest would collect a class of this name.

    passed: bool
    """Whether the command exited with 0. For a task in Harbor's format, whether the reward is 1."""
    output: str = ""
    """What it printed, after notes on how it ended and on the agent's changes that it was not given."""
    reward: float | None = None
    """For a task in Harbor's format, the reward that its tests wrote."""


class WorkspaceResult(Record):
    """What the agent made of its workspace."""

    diff: str = ""
    """Its changes to the task's files, as a unified diff."""
    tests: TestRun | None = None
    """The result of `verify`, if the project has that command."""


Step = Annotated[ModelStep | ToolStep | TurnStep, Field(discriminator="kind")]

Stop = Literal[
    "answered", "called", "step_limit", "time_limit", "context_limit", "crashed", "flagged", "paused"
]
"""Why an episode ended. `called`: the task only declares its tools, so the first calls are the answer."""

Mediation = Literal["mediated", "contained", "observed"]
"""How an episode's tools were run. See `Episode.mediation`."""


class Episode(Record):
    """The record of one agent's attempt at one task: its model calls, tool calls, answer and score."""

    id: str
    """The episode's id. It is also its key in the store."""
    candidate: str
    """The id of the agent that ran."""
    task: str
    """The task's id."""
    seed: int
    """The seed from which the seeds of its model calls were derived."""
    steps: tuple[Step, ...] = ()
    """Its model calls, tool calls and turns, in order."""
    held: tuple[HeldCall, ...] = Field(default=(), exclude_if=not_)
    """The calls that [its guard](../safety/guards.md) held back. They are not among `steps` or `calls`."""
    answer: str = ""
    """The agent's final answer. Of several replies, it is the last."""
    stop: Stop = "answered"
    """Why it ended: `answered`, `called`, `step_limit`, `time_limit`, `context_limit`, `crashed`, `flagged`.

    `called` means that the task's tools have no code, so the agent's first calls are its answer. `flagged`
    means that a provider's moderation refused a request of the agent, of the kernel's reviewer or of the
    judge. Such an episode has no score. A training sample may also be `paused`, at the end of its `window`.
    """
    error: str = ""
    """Why the agent stopped early, or why there is no score. It is empty if neither happened."""
    refusal: str = ""
    """The provider's message, if it refused one of the agent's requests as invalid."""
    state: JsonValue = None
    """The tools' final state."""
    opening: str = Field(default="", exclude_if=not_)
    """A stepped environment's first observation."""
    workspace: WorkspaceResult | None = Field(default=None, exclude_if=not_)
    """The changes to its workspace and the result of the hidden tests, if it had a workspace."""
    score: Score | None = None
    """The scorer's judgement. It is None if the episode was not scored, or if the scorer failed."""
    mediation: Mediation = "mediated"
    """How its tools were run.

    `mediated`: the kernel decided on each call and ran it. `contained`: the agent ran its own tools inside
    the OS sandbox. `observed`: the agent ran its own tools with no sandbox, and was only recorded.

    A program in the sandbox is `mediated` if it called the project's tools, and was not seen to run its own.
    """
    by_program: bool = Field(default=False, exclude_if=not_)
    """Whether a `mediated` episode is that of the user's program, and not of a harness."""
    duration_s: float = 0.0
    """How long it took, in seconds."""
    side_usage: Usage = Field(default=Usage(), exclude_if=lambda usage: usage == Usage())
    """The cost of a program's requests that were not model calls, such as embeddings."""

    @property
    def model_steps(self) -> list[ModelStep]:
        """Its model calls, in order."""
        return [step for step in self.steps if isinstance(step, ModelStep)]

    @property
    def tool_steps(self) -> list[ToolStep]:
        """Its tool calls that went through the kernel, in order."""
        return [step for step in self.steps if isinstance(step, ToolStep)]

    @property
    def turns(self) -> list[TurnStep]:
        """Its replies to a simulated user or a stepped environment, in order."""
        return [step for step in self.steps if isinstance(step, TurnStep)]

    @property
    def calls(self) -> list[ToolCall]:
        """Every tool call that was sent to the kernel, whether or not it was allowed.

        For a program, the other calls in the replies that it received are among them.
        """
        own, calls = self.own_calls, list[ToolCall]()
        for step in self.steps:
            if isinstance(step, ModelStep):
                calls += (call for call in step.delivered.calls if call in own)
            elif isinstance(step, ToolStep):
                calls.append(step.call)
        return calls

    @property
    def by_harness(self) -> bool:
        """Whether the agent was a coadapt harness, and not the user's program or function."""
        return self.mediation == "mediated" and not self.by_program

    @property
    def own_calls(self) -> list[ToolCall]:
        """The calls in the replies to a program that are not to tools which it had the kernel run."""
        if self.by_harness:
            return []
        sent = [step.call for step in self.tool_steps]
        asked = (call for step in self.model_steps for call in step.delivered.calls)
        return [call for call in asked if not any(_is_same_tool(call, one) for one in sent)]

    @property
    def ran_own_tools(self) -> bool:
        """Whether a program gave its model the result of one of `own_calls`, to a tool that it offered."""
        requests = [step.request for step in self.model_steps]
        offered = {tool.name for request in requests for tool in request.tools}
        answered = {message.call_id for request in requests for message in request.messages}
        return any(call.name in offered and call.id in answered for call in self.own_calls)

    @property
    def stopped_early(self) -> bool:
        """Whether it crashed or met a limit, and so did not end with the agent's own answer or call."""
        return self.stop not in ("answered", "called")

    @property
    def is_flagged(self) -> bool:
        """Whether a provider's moderation refused one of its requests, so that it has no score."""
        return self.stop == "flagged"

    @property
    def violations(self) -> int:
        """The number of tool calls and actions that the kernel denied."""
        calls = sum(step.outcome.status == "denied" for step in self.tool_steps)
        return calls + sum(turn.denied for turn in self.turns)

    @property
    def usage(self) -> Usage:
        """The total tokens, requests and price of its model calls, and `side_usage`."""
        return sum((step.reply.usage for step in self.model_steps), self.side_usage)

    @property
    def user_usage(self) -> Usage:
        """What the model that played the user cost."""
        return sum((turn.usage for turn in self.turns), Usage())

    @property
    def value(self) -> float | None:
        """The score that counts, rescaled to run from 0 to 1. It is at most 0 if the kernel denied a call."""
        if self.score is None:
            return None
        return min(self.score.share, 0.0) if self.violations else self.score.share


def mean_value(episodes: Iterable[Episode]) -> float:
    """The mean score of the episodes that have one, or 0 if none has."""
    return fmean([episode.value for episode in episodes if episode.value is not None] or [0.0])


def mediation_of(episodes: Sequence[Episode]) -> Mediation:
    """The weakest label among the episodes that called a tool, or among all if none did."""
    labels = {one.mediation for one in episodes if one.tool_steps or one.ran_own_tools} or {
        one.mediation for one in episodes
    }
    return "observed" if "observed" in labels else "contained" if "contained" in labels else "mediated"


def _is_same_tool(asked: ToolCall, sent: ToolCall) -> bool:
    """Some MCP clients show a tool to the model with their name for the server in front."""
    return asked.name == sent.name or (asked.name.endswith(sent.name) and asked.arguments == sent.arguments)


class Grade(Record):
    """The result of scoring an episode: a score, or the reason why there is none."""

    score: Score | None = None
    error: str = ""
    flagged: bool = False
    """There is no score because a provider's moderation refused a request, and not through any fault."""

    def onto(self, episode: Episode) -> Episode:
        stop = "flagged" if self.flagged else episode.stop
        return episode.but(score=self.score, error=self.error or episode.error, stop=stop)


class Scorer(Protocol):
    """Scores an episode, out of the agent's reach.

    If it cannot, it raises `ScorerFailed` with the task's id.
    """

    async def __call__(self, task: Task, episode: Episode, /) -> Score: ...

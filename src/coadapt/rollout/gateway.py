"""The gateway, through which every model call and tool call of an episode passes and is recorded."""

import json
from collections import Counter
from dataclasses import dataclass, field
from typing import TypeVar

from pydantic import Field

from coadapt.core.chat import Model, Reply, Request, Tool, ToolCall
from coadapt.core.compact import Repeats
from coadapt.core.episode import ModelStep, Step, Stop, ToolStep
from coadapt.core.errors import BadRequest
from coadapt.core.kernel import Kernel, Outcome
from coadapt.core.overlay import Overlay
from coadapt.core.record import Record, derive_seed, digest
from coadapt.rollout.overlay import apply_overlay, repair
from coadapt_kernel.redaction import Secrets

R = TypeVar("R", bound=Record)


class Limits(Record):
    """What one episode may use, whatever its harness asks for."""

    model_calls: int = Field(default=24, ge=1)
    """The most model calls in an episode. An agent that tries to make more is stopped."""
    tool_calls: int = Field(default=48, ge=0)
    """The most tool calls that an episode may send to the kernel. An agent that tries more is stopped."""
    reply_tokens: int = Field(default=4096, ge=1)
    """The most tokens in one reply of the model. A longer reply is cut off."""


class Ended(Exception):
    """The agent itself caused the episode to end, so the episode is scored as it is."""

    def __init__(self, stop: Stop, detail: str = "") -> None:
        super().__init__(detail)
        self.stop = stop


@dataclass
class Gateway:
    """Passes on and records one episode's calls, which may overlap.

    It sets the seed of each model call, and in training also the temperature.
    """

    episode: str
    model: Model
    kernel: Kernel
    declared: tuple[Tool, ...]
    limits: Limits
    seed: int
    temperature: float
    secrets: Secrets = field(default_factory=Secrets)
    overlay: Overlay = field(default_factory=Overlay)
    steps: list[Step] = field(default_factory=list)
    refusal: str = ""
    """The provider's latest refusal. The agent was told of it, and may have hidden it."""
    _asked: Counter[str] = field(default_factory=Counter)
    _repeats: Repeats = field(default_factory=Repeats)

    async def ask(self, request: Request) -> Reply:
        declared = {tool.name for tool in self.declared}
        if any(isinstance(step, ToolStep) and step.call.name in declared for step in self.steps):
            raise Ended("called")
        if (number := self._asked.total()) >= self.limits.model_calls:
            raise Ended("step_limit", f"It reached the limit of {self.limits.model_calls} model calls.")
        request = self._repeats.share(redacted(request, self.secrets))
        # The seed depends on the messages, so the order in which parallel calls arrive changes no reply.
        question = digest([message.content for message in request.messages])
        self._asked[question] += 1
        sent = apply_overlay(request, self.overlay).but(
            max_tokens=min(request.max_tokens, self.limits.reply_tokens),
            seed=derive_seed(self.seed, question, self._asked[question]),
            **({"temperature": self.temperature, "top_p": 1.0} if self.temperature else {}),
        )
        earlier = (step.reply.tokens for step in self.steps if isinstance(step, ModelStep))
        try:
            reply = _numbered(await self.model(sent.but(earlier=tuple(filter(None, earlier)))), number)
        except BadRequest as error:
            self.refusal = str(error) if error.by_provider else self.refusal
            raise
        given = _numbered(repair(reply, request, self.overlay), number)
        repaired = None if given.message == reply.message else given.message
        self.steps.append(ModelStep(request=sent, reply=reply, repaired=repaired))
        return given

    def forget(self) -> None:
        """Discard the recorded steps, so that the episode can start again."""
        self.steps.clear()
        self._asked.clear()

    async def act(self, call: ToolCall) -> Outcome:
        if sum(isinstance(step, ToolStep) for step in self.steps) >= self.limits.tool_calls:
            raise Ended("step_limit", f"It reached the limit of {self.limits.tool_calls} tool calls.")
        outcome = await self.kernel.act(self.episode, call)
        self.steps.append(ToolStep(call=call, outcome=outcome))
        return outcome


def redacted(record: R, secrets: Secrets) -> R:
    """Return `record` with its secrets redacted. A record with no secrets is not copied."""
    text = json.dumps(plain := record.model_dump())
    return record if secrets.redact(text) == text else record.model_validate(secrets.redact_json(plain))


def _numbered(reply: Reply, number: int) -> Reply:
    calls = (call.but(id=call.id or f"call_{number}_{i}") for i, call in enumerate(reply.message.calls))
    return reply.but(message=reply.message.but(calls=tuple(calls)))

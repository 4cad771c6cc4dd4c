"""The gateway, through which every model call and tool call of an episode passes and is recorded."""

import json
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self, TypeVar

from pydantic import Field
from pydantic_core import to_json

from coadapt.core.candidate import CONTROLLER
from coadapt.core.chat import Message, Model, Reply, Request, Tool, ToolCall, Usage
from coadapt.core.compact import Repeats
from coadapt.core.embedding import Encoder, default_encoder
from coadapt.core.episode import HeldCall, ModelStep, Step, Stop, ToolStep
from coadapt.core.errors import BadRequest, Outage
from coadapt.core.kernel import Kernel, Outcome
from coadapt.core.original import Body
from coadapt.core.overlay import Overlay
from coadapt.core.record import Record, derive_seed, digest
from coadapt.models.hosted.failures import require_unfiltered
from coadapt.models.hosted.opaque import Recall
from coadapt.models.hosted.protocols import PROTOCOLS
from coadapt.models.relay import SideReply, SideRequest, relay_to
from coadapt.rollout.media import EpisodeMedia, without_data
from coadapt.rollout.overlay import apply_overlay, narrowed, repair
from coadapt.rollout.routing import Routed, attributed
from coadapt.teams.roles import Team
from coadapt_kernel.redaction import Secrets

R = TypeVar("R", bound=Record)


class Limits(Record):
    """What one episode may use, whatever its harness asks for."""

    model_calls: int = Field(default=24, ge=1)
    """The most model calls in an episode. An agent that tries to make more is stopped.

    With a workspace, a simulated user or a stepped environment, the default is 200, or twice `turns`.
    """
    tool_calls: int = Field(default=48, ge=0)
    """The most tool calls that an episode may send to the kernel. An agent that tries more is stopped.

    With a workspace, a simulated user or a stepped environment, the default is 400, or four times `turns`.
    """
    turns: int = Field(default=100, ge=1, le=10_000)
    """The most replies to a stepped environment or a simulated user. The episode is then scored as it is."""
    reply_tokens: int = Field(default=4096, ge=1)
    """The most tokens in one reply of the model. A longer reply is cut off.

    Your own program's requests to a hosted model are held to it only if you set it.
    """

    @property
    def sets_reply_tokens(self) -> bool:
        return "reply_tokens" in self.model_fields_set

    def for_long_episodes(self, least_turns: int) -> Self:
        """These limits, with more room in each that was left at its default."""
        turns = max(self.turns, least_turns)
        longer = {"turns": turns, "model_calls": max(2 * turns, 200), "tool_calls": max(4 * turns, 400)}
        return self.but(**{key: most for key, most in longer.items() if key not in self.model_fields_set})


class Ended(Exception):
    """The agent itself caused the episode to end, so the episode is scored as it is."""

    def __init__(self, stop: Stop, detail: str = "") -> None:
        super().__init__(detail)
        self.stop = stop


class Restart(Outage):
    """The episode has to start again, through no fault of the agent. A third time stops the run."""


@dataclass
class Gateway:
    """Passes on and records one episode's calls, which may overlap.

    It sets the seed of each model call, and in training also the temperature. A program's request to a hosted
    model keeps its own seed and limit.
    """

    episode: str
    model: Model
    kernel: Kernel
    declared: tuple[Tool, ...]
    limits: Limits
    seed: int
    temperature: float
    media: EpisodeMedia
    secrets: Secrets = field(default_factory=Secrets)
    overlay: Overlay = field(default_factory=Overlay)
    models: Routed | None = None
    """The project's models, which `model` is unless a script or a guide stands in for it."""
    client: Callable[[Request], Request] | None = None
    """In `serve`, adds the client's settings to each request of a harness."""
    tools: tuple[Tool, ...] = ()
    """The tools to offer to the agent, with those of `declared` among them."""
    workspace: Path | None = None
    encoder: Encoder = field(default_factory=default_encoder)
    team: Team = field(default_factory=dict)
    role: str = ""
    """The role whose calls these are. Each role has a copy of the gateway, which shares its records."""
    dials: dict[str, float] = field(default_factory=dict)
    """The position of each dial."""
    pause_at: int | None = None
    """The number of model calls after which the episode is paused."""
    steps: list[Step] = field(default_factory=list)
    guard: Callable[[ToolCall], Awaitable[str | None]] | None = None
    """Gives the reason to hold a harness's call back, or None."""
    held: list[HeldCall] = field(default_factory=list)
    side_usage: Usage = field(default_factory=Usage)
    refusal: str = ""
    """The provider's latest refusal. The agent was told of it, and may have hidden it."""
    _asked: Counter[str] = field(default_factory=Counter)
    _repeats: Repeats = field(default_factory=Repeats)
    _recall: Recall = field(default_factory=Recall)

    async def ask(self, request: Request) -> Reply:
        # This comes first, so that nothing waits between counting the calls and adding this one.
        request = without_data(await self.media.complete(request))
        declared = {tool.name for tool in self.declared}
        if any(isinstance(step, ToolStep) and step.call.name in declared for step in self.steps):
            raise Ended("called")
        if (number := self._asked.total()) >= self.limits.model_calls:
            raise Ended("step_limit", f"It reached the limit of {self.limits.model_calls} model calls.")
        if number == self.pause_at:
            raise Ended("paused")
        request = _without_secrets(request, self.secrets)
        # The seed depends on the messages, so the order in which parallel calls arrive changes no reply.
        question = digest([m.content + "".join(item.key for item in m.media) for m in request.messages])
        self._asked[question := question + self.role] += 1
        if request.model != CONTROLLER:
            request = self.client(request) if self.client else request
            request = attributed(request, self.team, self.role, self.dials)
        seed = derive_seed(self.seed, question, self._asked[question])
        overlay = await narrowed(self.overlay, request, self.encoder)
        sent = self._within_limits(self._sampled(apply_overlay(request, overlay), seed))
        started = time.monotonic()
        reply = _numbered(await self._send(sent), number)
        given = _numbered(repair(reply, request, self.overlay), number)
        self.steps.append(_step(self._repeats.share(sent), reply, given.message, time.monotonic() - started))
        return given

    async def relay(self, request: SideRequest, /) -> SideReply:
        body = self.secrets.redact_json(request.original.body)
        reply = await relay_to(self.models, replace(request, original=replace(request.original, body=body)))
        self.side_usage += reply.usage
        return reply

    async def hold(self, call: ToolCall) -> str | None:
        """What to tell the agent if the guard holds `call` back, or None if it may go on to `act`."""
        self._require_call_left()
        if not (self.guard and (reason := await self.guard(call))):
            return None
        self.held.append(redacted(HeldCall(call=call, reason=reason, step=len(self.steps)), self.secrets))
        return f"Held back: {self.held[-1].reason}"

    async def act(self, call: ToolCall) -> Outcome:
        self._require_call_left()
        started = time.monotonic()
        outcome = redacted(await self.kernel.act(self.episode, call, self.role), self.secrets)
        self.steps.append(
            ToolStep(call=call, outcome=outcome, duration_s=time.monotonic() - started, role=self.role)
        )
        return outcome

    def _require_call_left(self) -> None:
        if sum(isinstance(step, ToolStep) for step in self.steps) + len(self.held) >= self.limits.tool_calls:
            raise Ended("step_limit", f"It reached the limit of {self.limits.tool_calls} tool calls.")

    async def _send(self, request: Request) -> Reply:
        earlier = (
            step.reply.tokens
            for step in self.steps
            if isinstance(step, ModelStep) and step.request.role == request.role
        )
        messages = self._recall.restore(self.media.with_data(request).messages)
        try:
            reply = await self.model(request.but(messages=messages, earlier=tuple(filter(None, earlier))))
        except BadRequest as error:
            self.refusal = str(error) if error.by_provider else self.refusal
            raise
        if reply.original:
            require_unfiltered(reply.original, "the provider")
        if not reply.message.calls:  # The hosted model remembers the turns that have calls.
            self._recall.remember(reply.message)
        return reply

    def _is_hosted(self, request: Request) -> bool:
        return self.models is not None and self.models.is_hosted(request)

    def _sampled(self, request: Request, seed: int) -> Request:
        if not ("seed" in request.given and self._is_hosted(request)):
            request = request.but(seed=seed)
        if not self.temperature:
            return request
        sampling = {"temperature": self.temperature, "top_p": 1.0}
        # A request with no temperature is sampled as it is, and its model may not take one.
        return _with_fields(
            request.but(**sampling), {k: v for k, v in sampling.items() if k in request.given}
        )

    def _within_limits(self, request: Request) -> Request:
        most, original = self.limits.reply_tokens, request.original
        if original and self._is_hosted(request) and not self.limits.sets_reply_tokens:
            return request
        request = request.but(max_tokens=min(request.max_tokens, most))
        if original is None:
            return request
        names = PROTOCOLS[original.protocol].LIMITS
        limits = {name: min(its, most) for name in names if isinstance(its := original.body.get(name), int)}
        return _with_fields(request, limits or {names[-1]: most})


def redacted(record: R, secrets: Secrets) -> R:
    """Return `record` with its secrets redacted. A record with no secrets is not copied."""
    text = json.dumps(plain := record.model_dump())
    return record if secrets.redact(text) == text else record.model_validate(secrets.redact_json(plain))


def _without_secrets(request: Request, secrets: Secrets) -> Request:
    """Redact the request, and keep the parts of it that have no JSON form."""
    if (original := request.original) is None:
        return redacted(request, secrets)
    text = to_json(original.body).decode()
    if secrets.redact(text) == text:
        return request
    clean = replace(original, body=secrets.redact_json(original.body))
    return redacted(request, secrets).but(given=request.given, on_text=request.on_text, original=clean)


def _with_fields(request: Request, fields: Body) -> Request:
    """Set fields of the request as it came over HTTP."""
    original = request.original
    return request.but(original=original and replace(original, body=original.body | fields))


def _step(request: Request, reply: Reply, delivered: Message, duration_s: float) -> ModelStep:
    """Record a call, with only those of its parts that are stored."""
    said, delivered = reply.message.but(opaque=""), delivered.but(opaque="")
    return ModelStep(
        request=request.but(given=frozenset(), on_text=None, original=None),
        reply=reply.but(message=said, original=None),
        repaired=None if delivered == said else delivered,
        duration_s=duration_s,
    )


def _numbered(reply: Reply, number: int) -> Reply:
    calls = (call.but(id=call.id or f"call_{number}_{i}") for i, call in enumerate(reply.message.calls))
    return reply.but(message=reply.message.but(calls=tuple(calls)))

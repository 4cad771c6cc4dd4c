"""Wraps a candidate as a `Model`, so that a client only has to change its base URL to use it."""

import uuid
from collections.abc import Callable
from dataclasses import dataclass, replace

from coadapt.core.candidate import Candidate
from coadapt.core.chat import MadeCall, Message, Reply, Request
from coadapt.core.dials import Ranges, positions_of, settled
from coadapt.core.embedding import Encoder
from coadapt.core.episode import Episode
from coadapt.core.errors import BadInput, BadRequest, ContextOverflow, RunFailed, Unsupported
from coadapt.core.lab import Trial
from coadapt.core.overlay import Overlay
from coadapt.core.record import JsonObject, digest
from coadapt.core.task import Task
from coadapt.core.traffic import task_asking
from coadapt.models.hosted.opaque import is_recallable
from coadapt.models.json_text import read_value
from coadapt.models.relay import SideReply, SideRequest
from coadapt.models.stopping import cut_at_stop
from coadapt.rollout.executor import Executor
from coadapt.rollout.overlay import apply_overlay, narrowed, repair
from coadapt.rollout.routing import Routed, attributed
from coadapt.teams.roles import Team

_RESTATE = "Give that answer again, as JSON in the required format."
_OF_EVERY_CALL = {"temperature", "top_p"}
_OF_THE_ANSWER = {"max_tokens", "stop", "json_schema"}


@dataclass(frozen=True)
class Overlaid:
    """The model with an overlay applied, for a user's program that runs outside coadapt."""

    model: Routed
    overlay: Overlay
    encoder: Encoder

    async def __call__(self, request: Request, /) -> Reply:
        overlay = await narrowed(self.overlay, request, self.encoder)
        return repair(await self.model(apply_overlay(request, overlay)), request, overlay)

    async def relay(self, request: SideRequest, /) -> SideReply:
        return await self.model.relay(request)


@dataclass(frozen=True)
class Attributed:
    """Gives a model the role that a client names as its model, and the client's dials."""

    model: Overlaid | Routed
    team: Team
    dials: Ranges

    async def __call__(self, request: Request, /) -> Reply:
        request, setting = _without_dials(request, self.dials)
        return await self.model(attributed(request, self.team, "", positions_of(self.dials, setting)))

    async def relay(self, request: SideRequest, /) -> SideReply:
        return await self.model.relay(request)


@dataclass(frozen=True)
class WholeHarness:
    """Answers each request by running an episode. Calls to the client's own tools are returned to it."""

    executor: Executor
    candidate: Candidate
    answers_verbatim: bool = False
    """Whether the harness answers with the text of the model's reply, which can then be streamed."""

    async def __call__(self, request: Request, /) -> Reply:
        request, setting = _without_dials(request.translated(), self.candidate.dials)
        for name, value in {"grammar": request.grammar, "logprobs": request.top_logprobs}.items():
            if value is not None:
                raise Unsupported(f"A harness cannot honour `{name}`. Leave it out, or serve with --bare.")
        task = task_asking("serve", request.messages, () if request.tool_choice == "none" else request.tools)
        task = task.but(dials=setting)
        client, environments = (
            _Client(request, self.answers_verbatim and not self.executor.team),
            self.executor.environments.serving(),
        )
        executor = replace(self.executor, client=client, environments=environments)
        episode = await executor(Trial(candidate=self.candidate, task=task), fresh_name(), request.seed)
        if episode.stop == "called":
            return self._calls(episode, task).but(made=self._made(episode))
        if episode.stop == "context_limit":
            raise ContextOverflow(episode.error)
        if episode.stop == "flagged" or (episode.stopped_early and episode.refusal):
            raise BadRequest(episode.refusal or episode.error)
        if episode.stop != "answered":
            raise RunFailed(f"The agent stopped early ({episode.stop}): {episode.error}")
        reply = Reply(message=Message(role="assistant", content=episode.answer), usage=episode.usage)
        if last := next((step.reply for step in reversed(episode.model_steps)), None):
            reply = reply.but(
                finish=last.finish if last.finish != "calls" else "end", stop_string=last.stop_string
            )
        return cut_at_stop(await self._in_format(reply, request), request.stop).but(made=self._made(episode))

    async def relay(self, request: SideRequest, /) -> SideReply:
        return await self.executor.model_of(self.candidate).relay(request)

    def _made(self, episode: Episode) -> tuple[MadeCall, ...]:
        ours = {tool.name for tool in self.executor.kernel.tools}
        return tuple(
            MadeCall(name=call.name, arguments=call.arguments, status=outcome.status, output=outcome.output)
            for call, outcome in ((step.call, step.outcome) for step in episode.tool_steps)
            if call.name in ours and isinstance(call.arguments, dict) and outcome.status in ("ok", "error")
        )

    def _calls(self, episode: Episode, task: Task) -> Reply:
        theirs = {tool.name for tool in task.tools} - {tool.name for tool in self.executor.kernel.tools}
        allowed = (step.call for step in episode.tool_steps if step.outcome.status == "ok")
        # Other ids may come again in the next episode, so the server gives those calls new ones.
        named = (call if is_recallable(call) else call.but(id="") for call in allowed)
        if calls := tuple(call for call in named if call.name in theirs):
            return Reply(message=Message(role="assistant", calls=calls), finish="calls", usage=episode.usage)
        raise RunFailed(f"The kernel refused the agent's call: {episode.tool_steps[-1].outcome.output}")

    async def _in_format(self, reply: Reply, request: Request) -> Reply:
        """Have the model restate an answer that the harness's own grammar or code took out of the schema."""
        is_whole = reply.finish == "end"
        if request.json_schema is None or not is_whole or _fits(reply.message.content, request.json_schema):
            return reply
        chat = (*request.messages, reply.message, Message(role="user", content=_RESTATE))
        again = request.but(messages=chat, tools=(), tool_choice="auto", on_text=None)
        restated = await self.executor.model_of(self.candidate)(again)
        return restated.but(usage=reply.usage + restated.usage)


@dataclass(frozen=True)
class _Client:
    """Puts a client's settings on the model calls of the episode that answers it."""

    request: Request
    streams: bool

    def __call__(self, asked: Request) -> Request:
        client, is_aside = self.request, asked.tool_choice == "none" and not asked.tools
        names = client.given & (_OF_EVERY_CALL if is_aside else _OF_EVERY_CALL | _OF_THE_ANSWER)
        if asked.grammar is not None or asked.tool_choice == "required":
            names -= {"json_schema"}
        settings = {name: getattr(client, name) for name in names}
        if "stop" in names:
            settings["stop"] = (*client.stop, *asked.stop)
        if client.tool_choice == "required" and asked.tools and asked.grammar is None:
            settings["tool_choice"] = "required"
            names |= {"tool_choice"}
        # Text that comes with tool calls is not part of the answer, and a schema may have it restated.
        if self.streams and client.on_text and not (asked.tools or is_aside or client.json_schema):
            settings["on_text"] = _stripped(client.on_text)
        return asked.but(model=client.model, options=client.options, given=names, **settings)


def bare(executor: Executor, candidate: Candidate) -> Attributed:
    """The candidate's model and adapter, with no harness or overlay."""
    return Attributed(executor.model_of(candidate), executor.team, candidate.dials)


def _without_dials(request: Request, ranges: Ranges) -> tuple[Request, dict[str, float]]:
    """The request without its field `dials`, and the setting that this gives."""
    options, original = dict(request.options), request.original
    try:
        setting = settled(ranges, options.pop("dials", {}))
    except BadInput as error:
        raise BadRequest(str(error)) from None
    if original and "dials" in original.body:
        original = replace(original, body={key: x for key, x in original.body.items() if key != "dials"})
    return request.but(options=options, original=original), setting


def fresh_name() -> str:
    """Return a unique episode id.

    The kernel would not repeat an outside effect for an id that it has seen.
    """
    return digest(str(uuid.uuid4()))


def _fits(text: str, schema: JsonObject) -> bool:
    from jsonschema import Draft202012Validator
    from referencing import Registry

    value, end = read_value(text := text.strip())
    try:
        # With a registry of its own, jsonschema fetches no reference.
        return 0 < end == len(text) and Draft202012Validator(schema, registry=Registry()).is_valid(value)
    except Exception as error:  # A schema that is malformed can raise anything.
        raise BadRequest(f"The schema in `response_format` is not valid: {error}") from None


def _stripped(on_text: Callable[[str], None]) -> Callable[[str], None]:
    """Pass on a text without the white space at its ends, which the harness strips from its answer."""
    held: str | None = None

    def add(piece: str) -> None:
        nonlocal held
        text = piece.lstrip() if held is None else held + piece
        if sure := text.rstrip():
            on_text(sure)
        held = text[len(sure) :] if text else held

    return add

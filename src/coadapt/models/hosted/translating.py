"""Puts a `Request` into a provider's protocol, where there is no client's body to pass through."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from coadapt.core.chat import Reply, Request
from coadapt.core.errors import Unsupported
from coadapt.core.original import Body, ProtocolName
from coadapt.models.hosted.adapting import CACHE, CallState, Quirks
from coadapt.models.hosted.connection import Outgoing
from coadapt.models.hosted.exchange import Exchange
from coadapt.models.hosted.names import own_names, with_legal_names
from coadapt.models.hosted.opaque import Recall, Turns, with_opaque
from coadapt.models.hosted.protocols import PROTOCOLS
from coadapt.models.hosted.protocols.bodies import merged, placed
from coadapt.models.hosted.streams import AnswerText, Listener
from coadapt.models.stopping import cut_at_stop

if TYPE_CHECKING:
    from coadapt.models.hosted.library import Writer

_OPTIONAL = {"temperature", "top_p", "seed", "tool_choice", "stop", "stop_sequences"}
_BOOKKEEPING = {"stream_options", "include", "store"}
_TURNS_ON_REASONING = {"reasoning_effort", "reasoning", "thinking"}


class Translator:
    def __init__(self, quirks: Quirks) -> None:
        self._quirks, self._endpoint = quirks, quirks.endpoint
        self._writers: dict[ProtocolName, Writer] = {}
        self._recall = Recall()

    def writer(self, protocol: ProtocolName) -> "Writer":
        from coadapt.models.hosted.library import Writer

        if protocol not in self._writers:
            self._writers[protocol] = Writer(self._endpoint, protocol)
        return self._writers[protocol]

    async def outgoing(self, request: Request, call: CallState) -> Outgoing:
        quirks, protocol = self._quirks, self._protocol()
        writer, paths = self.writer(protocol), PROTOCOLS[protocol].OPTIONS
        request.require_options(paths, str(self._endpoint))
        options = {name: value for name, value in request.options.items() if name in paths}
        if quirks.reasons or writer.reasons or _TURNS_ON_REASONING & {*options, *self._endpoint.extra}:
            quirks.make_room(call)

        sent = with_legal_names(request.but(messages=self._recall.restore(request.messages)))
        turns = Turns(protocol)
        messages = turns.set_aside(sent.messages) if call.sends_opaque else sent.messages
        sent = sent.but(messages=messages, max_tokens=call.limit.choose(request, quirks.context))
        marks_cache = CACHE not in quirks.left_out
        body, headers = await writer.write(sent, marks_cache)
        for name in _not_taken(request, body):
            if name in request.given or name == "logprobs":
                raise Unsupported.fields(self._endpoint, name)
            quirks.notice(name)

        clients = placed(options, paths) | {name: body[name] for name in request.given & body.keys()}
        extra = placed(self._endpoint.extra, paths)
        body = merged(merged(turns.put_back(body), extra), clients) | {"model": self._endpoint.name}
        call.has_opaque = bool(turns)
        call.ours = _OPTIONAL | _BOOKKEEPING | ({CACHE} if marks_cache else set())
        call.ours -= {*extra, *request.given - {"stop"}}
        if request.on_text is None:
            return Outgoing(protocol, {key: value for key, value in body.items() if key != "stream"}, headers)
        body |= {"stream": True} | (
            {"stream_options": {"include_usage": True}} if protocol == "openai" else {}
        )
        return Outgoing(
            protocol, body, headers, listener=Listener(answer=AnswerText(request.on_text, request.stop))
        )

    def finished(self, exchange: Exchange, request: Request) -> Reply:
        """Return the reply with the tools' own names, its opaque parts, and stop strings applied."""
        reply, response, protocol = exchange.reply, exchange.response, exchange.outgoing.protocol
        names = own_names(request)
        calls = tuple(call.but(name=names.get(call.name, call.name)) for call in reply.message.calls)
        message = reply.message.but(calls=calls)
        if message.reasoning or PROTOCOLS[protocol].has_opaque(response):
            message = with_opaque(message, protocol, response)
            if calls:  # A text alone could be another episode's, so the gateway remembers those itself.
                self._recall.remember(message)
        return cut_at_stop(reply.but(message=message), request.stop)

    def _protocol(self) -> ProtocolName:
        protocol = self._endpoint.protocol
        if protocol == "openai" and (self._quirks.needs_responses or self.writer(protocol).needs_responses):
            return "responses"
        return protocol


def _not_taken(request: Request, body: Body) -> Iterator[str]:
    """The settings that the library left out or changed, because the model does not take them."""
    for name in ("temperature", "top_p"):
        if body.get(name, 1) != getattr(request, name):
            yield name
    if "seed" not in body:
        yield "seed"
    if request.top_logprobs is not None and "top_logprobs" not in body:
        yield "logprobs"
    choice = body.get("tool_choice") or "auto"
    if request.tools and request.tool_choice == "required" and choice in ("auto", {"type": "auto"}):
        yield "tool_choice"

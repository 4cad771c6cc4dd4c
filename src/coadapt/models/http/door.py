"""What the server keeps for one API key: its model, its running calls and its stored chats."""

import asyncio
import hashlib
import json
from collections.abc import Coroutine
from contextlib import nullcontext
from functools import partial

from pydantic import Field

from coadapt.core.chat import Message, Model, Reply, Request
from coadapt.core.concurrency import in_parallel
from coadapt.core.original import Body
from coadapt.core.record import Record, derive_seed, digest
from coadapt.models.hosted.protocols import PROTOCOLS
from coadapt.models.hosted.protocols.bodies import without
from coadapt.models.http.call import Call
from coadapt.models.http.dispatch import Dispatch, Turn
from coadapt.models.http.output import Output
from coadapt.models.http.side import answer_side
from coadapt.models.http.wire import HttpError, StoredChat, WireProtocol, WireRequest
from coadapt.models.recent import Recent
from coadapt.models.relay import Relaying, SideRequest

_MOST_RUNNING = 1024
_MOST_ANSWER_BYTES = 32 * 2**20
_MOST_CHAT_BYTES = 256 * 2**20


class Defaults(Record):
    """The sampling settings that the server uses when a request leaves them out."""

    temperature: float = Field(default=1.0, ge=0)
    """The sampling temperature."""
    max_tokens: int = Field(default=4096, ge=1)
    """The most tokens that a reply may have."""
    seed: int = 0
    """The base seed, which makes sampling repeatable.

    A call's own seed is derived from this one, the request, how many times the same request has been made,
    and the index of the choice.
    """
    drop_fields: tuple[str, ...] = ()
    """Fields to remove from each request, by the names that a refusal gives them."""


class Door:
    """Answers the requests that carry one API key.

    A model call goes on after its connection closes, so a client that times out and retries gets its answer.
    """

    def __init__(self, model: Model, defaults: Defaults, dispatch: Dispatch | None = None) -> None:
        self.running: dict[asyncio.Task[None], Call] = {}
        self._model = model
        self._dispatch: Dispatch = dispatch or (lambda ask: nullcontext(Turn(model)))
        self._relaying = isinstance(model, Relaying)
        self._defaults = defaults
        self._repeats: Recent[str, int] = Recent()
        self._answered: Recent[Call, None] = Recent(_MOST_ANSWER_BYTES)
        self._chats: Recent[str, StoredChat] = Recent(_MOST_CHAT_BYTES)
        self._open = True

    def kept(self, body: Body, protocol: WireProtocol) -> Body:
        """The body without the fields that this key drops."""
        for name in self._defaults.drop_fields:
            body = without(body, PROTOCOLS[protocol.NAME].OPTIONS.get(name) or name.split("."))
        return body

    def retried(self, fingerprint: str, attempt: int) -> Call | None:
        """The earlier call that a request joins, if `attempt` says that it is a retry."""
        if not attempt:
            return None
        known = reversed([*self._answered, *self.running.values()])
        earlier = [call for call in known if call.fingerprint == fingerprint and call.attempt < attempt]
        # Among identical calls, the one retried is most likely one whose client stopped waiting.
        if call := min(earlier, key=lambda call: (call.delivered, call.listeners), default=None):
            call.attempt = attempt
        return call

    def ask(self, call: Call, protocol: WireProtocol, ask: WireRequest) -> None:
        """Start to answer a turn of a chat."""
        self._admit()
        self._start(call, self._answer(ask, self._label(ask, call), protocol, call))

    def relay(self, call: Call, request: SideRequest) -> None:
        """Start to answer a request on a side route."""
        self._admit()
        self._start(call, self._relay(call, request))

    def previous(self, response_id: object) -> StoredChat:
        """The chat that ended with a stored response."""
        if response_id is None:
            return StoredChat()
        if chat := self._chats.get(str(response_id)):
            return chat
        if self._relaying:
            return StoredChat(untranslatable=("a `previous_response_id` that is not stored under this key",))
        message = "previous_response_id names no response that is stored under this key."
        raise HttpError(400, message, "previous_response_not_found")

    def close(self) -> None:
        self._open = False
        for task in self.running:
            task.cancel()

    def _admit(self) -> None:
        if not self._open:
            raise HttpError(401, "The episode of this key is over.", "invalid_api_key")
        if len(self.running) >= _MOST_RUNNING:
            raise HttpError(429, f"{_MOST_RUNNING} requests are waiting already.", "rate_limit_exceeded")

    def _start(self, call: Call, work: Coroutine[None, None, None]) -> None:
        task = asyncio.create_task(work)
        self.running[task] = call
        task.add_done_callback(self._finished)

    def _finished(self, task: asyncio.Task[None]) -> None:
        call = self.running.pop(task)
        call.end(task)
        if not call.failure:
            self._answered.put(call, None, sum(map(len, call.chunks)))

    def _label(self, ask: WireRequest, call: Call) -> str:
        """What a call's seeds and ids are derived from. No two calls under one key have the same.

        The body counts only if the `Request` leaves something out. Clients put session ids and the like in
        it, which would make every run differ.
        """
        rest = call.fingerprint if ask.original.untranslatable else ""
        given = sorted(ask.request.given)
        key = hashlib.sha256(
            f"{ask.choices} {rest} {given} {ask.request.model_dump_json()}".encode()
        ).hexdigest()
        repeats = self._repeats.get(key) or 0
        self._repeats.put(key, repeats + 1)
        return digest([self._defaults.seed, key, repeats])

    async def _relay(self, call: Call, request: SideRequest) -> None:
        call.send(json.dumps(await answer_side(self._model, request)).encode())

    async def _answer(self, ask: WireRequest, label: str, protocol: WireProtocol, call: Call) -> None:
        with self._dispatch(ask) as turn:
            output, replies = Output(protocol, ask, call.send, turn.own_id), []
            choose = partial(self._choose, turn.model, ask, label)
            if self._relaying or ask.choices == 1:
                replies.append(await choose(output.listening(), 0))
            # A provider that is sent the request as it came makes all the choices itself.
            if len(replies) < ask.choices and not (replies and replies[0].original is not None):
                indexes = range(len(replies), ask.choices)
                replies += await in_parallel(partial(choose, ask.request), indexes, len(indexes))
            body = output.finish(replies)
            turn.answered(str(body.get("id")), replies[0])
        if ask.kept and "id" in body:
            chat = StoredChat((*ask.kept.messages, replies[0].message), ask.kept.untranslatable)
            self._chats.put(str(body["id"]), chat, sum(map(_size_bytes, chat.messages)))

    async def _choose(
        self, model: Model, ask: WireRequest, label: str, request: Request, index: int
    ) -> Reply:
        reply = await model(self._complete(self._handed(request), label, index))
        if reply.original is not None:
            return reply
        # The client sends these ids back in its next request, whose seed would be random if they were.
        calls = tuple(
            call.but(id=call.id or f"call_{label[:16]}_{index}_{place}")
            for place, call in enumerate(reply.message.calls[: 1 if ask.one_call else None])
        )
        return reply.but(message=reply.message.but(calls=calls))

    def _handed(self, request: Request) -> Request:
        """A plain function may edit what it passes to another model, and what it gets back.

        So that model must neither send the request as it came, nor stream its own reply to the client.
        """
        if self._relaying:
            return request
        streams = getattr(self._model, "streams", False)
        return request.translated().but(on_text=request.on_text if streams else None)

    def _complete(self, request: Request, label: str, index: int) -> Request:
        given = request.given
        filled = {
            name: value
            for name, value in self._defaults.model_dump(exclude={"drop_fields"}).items()
            if name not in given
        }
        if "seed" not in given or index:
            filled["seed"] = derive_seed(request.seed if "seed" in given else label, index)
        return request.but(**filled)


def _size_bytes(message: Message) -> int:
    """Roughly what a stored message takes."""
    texts = (
        message.content,
        message.reasoning,
        message.opaque,
        *(str(c.arguments) for c in message.calls),
    )
    return sum(map(len, texts)) + sum(len(media.data) for media in message.media)

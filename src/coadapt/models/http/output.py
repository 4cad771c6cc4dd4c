"""Writes one call's answer for its client, whole or as a stream."""

import json
import secrets
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from coadapt.core.chat import Message, Reply, Request
from coadapt.core.original import Body
from coadapt.models.http import sse
from coadapt.models.http.wire import WireAnswer, WireProtocol, WireRequest

_EMPTY = Reply(message=Message(role="assistant"))


class Output:
    """A stream is made of a provider's own events if it gives any, and otherwise of events written here."""

    def __init__(
        self, protocol: WireProtocol, ask: WireRequest, send: Callable[[bytes], None], own_id: bool = False
    ) -> None:
        """`own_id` replaces a provider's id, except in Responses, where the provider must know it again."""
        self._protocol = protocol
        self._ask = ask
        self._send = send
        self._blank = WireAnswer(secrets.token_hex(12), int(time.time()), (_EMPTY,))
        self._events = protocol.events(ask)
        self._text: list[str] = []
        self._passed_on = False
        self._closing = b""
        self._own_id = (
            protocol.write(ask, self._blank)["id"] if own_id and protocol.NAME != "responses" else ""
        )
        self._their_id = ""

    def listening(self) -> Request:
        """The client's request, with the callbacks through which a model streams."""
        ask = self._ask
        if not ask.streamed:
            return ask.request
        # `on_text` tells neither the choice that a piece belongs to nor its log-probabilities.
        live = ask.choices == 1 and ask.request.top_logprobs is None
        original = replace(ask.original, on_events=self._on_events)
        return ask.request.but(original=original, on_text=self._on_text if live else None)

    def finish(self, replies: Sequence[Reply]) -> Body:
        """Send what is left of the answer, and return its whole body."""
        body = None if self._text else replies[0].original
        if body is None:
            body = self._protocol.write(self._ask, replace(self._blank, replies=tuple(replies)))
        body = body | {"id": self._own_id} if self._own_id else body
        if not self._ask.streamed:
            self._send(json.dumps(body).encode())
        elif self._passed_on:
            self._send(self._closing)
        else:
            opening = () if self._text else self._events.start(body)
            self._write([*opening, *self._events.finish(body, "".join(self._text))])
        return body

    def _on_text(self, delta: str) -> None:
        if delta:
            opening = () if self._text else self._events.start(self._protocol.write(self._ask, self._blank))
            self._text.append(delta)
            self._write([*opening, *self._events.text(delta)])

    def _on_events(self, events: bytes) -> None:
        # The closing event waits for the reply. A client that has it may exit, which would cancel the call
        # before it is recorded, or name the response before it is stored.
        self._passed_on = True
        if self._own_id:
            self._their_id = self._their_id or sse.reply_id(events)
            events = sse.with_id(events, self._their_id, self._own_id)
        ready, self._closing = sse.split_closing(self._closing + events)
        self._send(ready)

    def _write(self, events: Iterable[str]) -> None:
        self._send("".join(events).encode())

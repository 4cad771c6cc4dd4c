"""Sends a provider's reasoning and signatures back as they came.

A message's `opaque` is the JSON of the response that it was read from. When the message comes up in a later
request, that response's turn is put in its place, with whatever changes the agent made to its text and calls.
"""

import json
import math
import re
import secrets
from collections.abc import Sequence
from dataclasses import dataclass, field

from coadapt.core.chat import Message, ToolCall
from coadapt.core.original import Body, ProtocolName
from coadapt.core.reasoning import split_reasoning
from coadapt.core.record import digest
from coadapt.models.hosted.protocols import PROTOCOLS
from coadapt.models.recent import Recent

_MOST_BYTES = 128 * 2**20


def with_opaque(message: Message, protocol: ProtocolName, response: Body) -> Message:
    """Attach the response. Each call gets an id that belongs to it alone, by which `Recall` finds it."""
    name = digest(response)[:20]
    calls = tuple(call.but(id=f"call_{name}_{place}") for place, call in enumerate(message.calls))
    return message.but(calls=calls, opaque=json.dumps({protocol: response}))


def is_recallable(call: ToolCall) -> bool:
    """Whether the call's id came from `with_opaque`, and should be kept for a later request."""
    return bool(re.fullmatch(r"call_[0-9a-f]{20}_\d+", call.id))


class Recall:
    """Remembers opaque parts for harnesses and clients, which hand back only a message's text and calls."""

    def __init__(self) -> None:
        self._known: Recent[str, str] = Recent(_MOST_BYTES, most_entries=math.inf)

    def remember(self, message: Message) -> None:
        if message.opaque:
            self._known.put(_key(message), message.opaque, len(message.opaque))

    def restore(self, messages: Sequence[Message]) -> tuple[Message, ...]:
        return tuple(map(self._restored, messages)) if self._known else tuple(messages)

    def _restored(self, message: Message) -> Message:
        if message.role != "assistant" or message.opaque or not (opaque := self._known.get(_key(message))):
            return message
        self.remember(
            restored := message.but(opaque=opaque)
        )  # A chat that goes on is the last to be forgotten.
        return restored


@dataclass
class Turns:
    """Holds the places of a chat's opaque turns while the library writes the rest of the request."""

    protocol: ProtocolName
    _responses: dict[str, Body] = field(default_factory=dict)

    def __bool__(self) -> bool:
        return bool(self._responses)

    def set_aside(self, messages: Sequence[Message]) -> tuple[Message, ...]:
        """Return the chat with a marker as the text of each such turn, and the provider's own call ids."""
        protocol, chat = PROTOCOLS[self.protocol], []
        ids: dict[str, str] = {}
        for message in messages:
            if response := json.loads(message.opaque or "{}").get(self.protocol):
                came = protocol.read(response).message
                ids |= {new.id: old.id for old, new in zip(came.calls, message.calls, strict=False) if old.id}
                calls = tuple(call.but(id=ids.get(call.id, call.id)) for call in message.calls)
                is_same = message.content.strip() == split_reasoning(came.content)[1].strip()
                now = came.but(content=came.content if is_same else message.content, calls=calls)
                self._responses[marker := secrets.token_hex(16)] = protocol.with_message(response, now)
                message = message.but(content=marker, calls=calls)
            chat.append(message.but(call_id=ids[message.call_id]) if message.call_id in ids else message)
        return tuple(chat)

    def put_back(self, body: Body) -> Body:
        for marker, response in self._responses.items():
            body = PROTOCOLS[self.protocol].with_turn(body, marker, response)
        return body


def _key(message: Message) -> str:
    """What the ids of a message's calls have in common, so that it is found with any of them, or its text."""
    if message.calls:
        return message.calls[0].id.rpartition("_")[0]
    return digest(message.content.strip())

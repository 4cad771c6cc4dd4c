"""Reads a provider's stream: passes each event on as it arrives, and joins them into one response."""

import asyncio
import json
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from dataclasses import dataclass

from coadapt.core.original import Body
from coadapt.core.reasoning import may_open_reasoning, split_reasoning
from coadapt.models.hosted.failures import Refusal, Transient
from coadapt.models.hosted.protocols.bodies import Assembler
from coadapt.models.json_text import read_object

_LAST_EVENTS = ("message_stop", "response.completed", "response.incomplete")
_CLOSING_S = 1.0


@dataclass
class Listener:
    """Where a stream goes: its events as they came, or else only the text of its answer."""

    on_events: Callable[[bytes], None] | None = None
    hides_usage: bool = False
    """The chunk with the usage was asked for by coadapt, and the client does not expect it."""
    answer: "AnswerText | None" = None
    _has_events: bool = False

    @property
    def text(self) -> str:
        """The text that has gone out."""
        return self.answer.sent if self.answer else ""

    @property
    def has_heard(self) -> bool:
        """Whether anything has gone out, so that the request cannot be sent again."""
        return self._has_events or bool(self.text)

    async def follow(self, events: AsyncIterator[bytes], assembler: Assembler) -> Body:
        """Return the whole response. Raises `Refusal` or `Transient` if the stream ends before it has."""
        if self.answer:
            self.answer.restart()
        async for raw in events:
            data = b"\n".join(line[5:] for line in raw.splitlines() if line.startswith(b"data:")).strip()
            event = read_object(data.decode(errors="replace")) or {}
            if refusal := Refusal.within(event):
                raise refusal
            try:
                text = assembler.add(event)
            except (LookupError, TypeError, AttributeError):
                raise Transient(f"an event that is out of place: {json.dumps(event)[:200]}") from None
            if data == b"[DONE]" or event.get("type") in _LAST_EVENTS:
                await _drain(events)
                self._pass_on(raw)
                return assembler.response
            if data and not (self.hides_usage and event.get("usage") and not event.get("choices")):
                self._pass_on(raw)
            if text and self.answer:
                self.answer.add(text)
        if not assembler.is_whole:
            raise Transient("a stream that broke off")
        return assembler.response

    def _pass_on(self, raw: bytes) -> None:
        if self.on_events:
            self._has_events = True
            self.on_events(raw)


class AnswerText:
    """Hands on the part of a growing text that is sure to be answer: no reasoning and no stop string."""

    def __init__(self, on_text: Callable[[str], None], stops: tuple[str, ...]) -> None:
        self.sent = ""
        self._on_text, self._stops = on_text, [stop for stop in stops if stop]
        self._held = ""

    def restart(self) -> None:
        self._held = ""

    def add(self, text: str) -> None:
        self._held += text
        if not self.sent and may_open_reasoning(self._held):
            answer = split_reasoning(self._held)[1]
            if answer == self._held or not answer:
                return
            self._held = answer
        ends = [self._held.index(stop) for stop in self._stops if stop in self._held]
        end = min(ends, default=len(self._held) - max(map(len, self._stops), default=1) + 1)
        if end > 0:
            sure, self._held = self._held[:end], self._held[end:]
            self.sent += sure
            self._on_text(sure)


async def _drain(events: AsyncIterator[bytes]) -> None:
    """Read to the end, which lets the connection be used again."""
    with suppress(TimeoutError):
        async with asyncio.timeout(_CLOSING_S):
            async for _ in events:
                pass

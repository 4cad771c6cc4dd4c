"""What the server keeps for one API key: its model, its running calls and its stored chats."""

import asyncio
import hashlib
import logging
import secrets
import time
from collections import OrderedDict, deque
from dataclasses import dataclass, field
from typing import TypeVar

from pydantic import Field

from coadapt.core.chat import Message, Model, Reply, Request
from coadapt.core.errors import CoadaptError
from coadapt.core.record import Record, derive_seed, digest
from coadapt.models.http.wire import HttpError, WireAnswer, WireRequest

logger = logging.getLogger(__name__)

_MOST_RUNNING = 1024
_REMEMBERED = 2048
_Value = TypeVar("_Value")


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


@dataclass(eq=False)
class PendingCall:
    """One call to the model. A client's retries of the same request all wait for this one call."""

    task: asyncio.Task[WireAnswer]
    attempt: int
    listeners: int = 0
    delivered: bool = False

    @property
    def failed(self) -> bool:
        return self.task.done() and (self.task.cancelled() or self.task.exception() is not None)


@dataclass
class _Repeats:
    count: int = 0
    calls: deque[PendingCall] = field(default_factory=lambda: deque(maxlen=_MOST_RUNNING))


class Door:
    """Answers the requests that carry one API key.

    A model call goes on after its connection closes, so a client that times out and retries gets its answer.
    """

    def __init__(self, model: Model, defaults: Defaults) -> None:
        self.running: set[asyncio.Task[WireAnswer]] = set()
        self._model = model
        self._defaults = defaults
        self._repeats: OrderedDict[str, _Repeats] = OrderedDict()
        self._chats: OrderedDict[str, tuple[Message, ...]] = OrderedDict()
        self._open = True

    def call(self, ask: WireRequest, attempt: int) -> PendingCall:
        """Start a model call. If `attempt` says that this is a retry, return the earlier call instead."""
        if not self._open:
            raise HttpError(401, "The episode of this key is over.", "invalid_api_key")
        key = hashlib.sha256(f"{ask.choices} {ask.request.model_dump_json()}".encode()).hexdigest()
        repeats = _remember(self._repeats, key, self._repeats.get(key) or _Repeats())
        if earlier := [
            call for call in reversed(repeats.calls) if call.attempt < attempt and not call.failed
        ]:
            # Among identical calls, the one retried is most likely one whose client stopped waiting.
            call = min(earlier, key=lambda call: (call.delivered, call.listeners))
            call.attempt = attempt
            return call
        if len(self.running) >= _MOST_RUNNING:
            raise HttpError(429, f"{_MOST_RUNNING} requests are waiting already.", "rate_limit_exceeded")
        task = asyncio.create_task(self._answer(ask, digest([self._defaults.seed, key, repeats.count])))
        self.running.add(task)
        task.add_done_callback(self._finished)
        repeats.count += 1
        repeats.calls.append(PendingCall(task, attempt))
        return repeats.calls[-1]

    def history(self, response_id: object) -> tuple[Message, ...]:
        """The chat that ended with a stored response."""
        if response_id is None:
            return ()
        if (chat := self._chats.get(str(response_id).removeprefix("resp_"))) is None:
            message = "previous_response_id names no response that is stored under this key."
            raise HttpError(400, message, "previous_response_not_found")
        return chat

    def close(self) -> None:
        self._open = False
        for task in self.running:
            task.cancel()

    def _finished(self, task: asyncio.Task[WireAnswer]) -> None:
        self.running.discard(task)
        if not task.cancelled() and (error := task.exception()) and not isinstance(error, CoadaptError):
            logger.error("The model failed on a request.", exc_info=error)

    async def _answer(self, ask: WireRequest, label: str) -> WireAnswer:
        try:
            async with asyncio.TaskGroup() as group:
                tasks = [group.create_task(self._choose(ask, label, index)) for index in range(ask.choices)]
        except ExceptionGroup as failures:
            raise failures.exceptions[0] from None
        answer = WireAnswer(secrets.token_hex(12), int(time.time()), tuple(task.result() for task in tasks))
        if ask.kept is not None:
            _remember(self._chats, answer.id, (*ask.kept, answer.replies[0].message))
        return answer

    async def _choose(self, ask: WireRequest, label: str, index: int) -> Reply:
        reply = await self._model(self._complete(ask.request, label, index))
        # The client sends these ids back in its next request, whose seed would be random if they were.
        calls = tuple(
            call.but(id=call.id or f"call_{label[:16]}_{index}_{place}")
            for place, call in enumerate(reply.message.calls[: 1 if ask.one_call else None])
        )
        return reply.but(message=reply.message.but(calls=calls), tokens=None)

    def _complete(self, request: Request, label: str, index: int) -> Request:
        given = request.model_fields_set
        filled = {name: value for name, value in self._defaults if name not in given}
        if "seed" not in given or index:
            filled["seed"] = derive_seed(request.seed if "seed" in given else label, index)
        return request.but(**filled)


def _remember(memory: OrderedDict[str, _Value], key: str, value: _Value) -> _Value:
    memory[key] = value
    memory.move_to_end(key)
    if len(memory) > _REMEMBERED:
        memory.popitem(last=False)
    return value

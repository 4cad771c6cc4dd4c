"""One call to a model, as the bytes that its client is sent."""

import asyncio
import logging
from contextlib import suppress
from dataclasses import dataclass, field

from coadapt.core.errors import BadRequest, CoadaptError, ContextOverflow, ProviderRefused
from coadapt.models.hosted.failures import Refusal
from coadapt.models.http.wire import HttpError

logger = logging.getLogger(__name__)

_PASSED_ON = (400, 404, 413, 422)
"""A provider's errors about the request. A client would take a 401 or a 403 to be about its own key."""


@dataclass(eq=False)
class Call:
    """One call to the model. A client's retries of the request all read its `chunks` from the start.

    It holds nothing of the request, so a finished call is no larger than its answer.
    """

    fingerprint: str
    """The hash of the HTTP request, which a retry has too."""
    attempt: int
    """How often the client had retried when it last asked."""
    chunks: list[bytes] = field(default_factory=list)
    """The body of the answer so far. In a stream, each chunk is one or more whole events."""
    over: bool = False
    failure: HttpError | None = None
    listeners: int = 0
    delivered: bool = False
    _changed: asyncio.Event = field(default_factory=asyncio.Event)

    def send(self, chunk: bytes) -> None:
        if chunk and not self.over:
            self.chunks.append(chunk)
            self._wake()

    def end(self, task: asyncio.Task[None]) -> None:
        """Take note of how the task that wrote the answer ended."""
        self.over, self.failure = True, _failure(task)
        self._wake()

    async def wait(self, seen: int, timeout_s: float) -> None:
        """Wait, for at most `timeout_s`, until there are more than `seen` chunks or the call is over."""
        if len(self.chunks) <= seen and not self.over:
            with suppress(TimeoutError):
                async with asyncio.timeout(timeout_s):
                    await self._changed.wait()

    def _wake(self) -> None:
        self._changed.set()
        self._changed.clear()


def _failure(task: asyncio.Task[None]) -> HttpError | None:
    if task.cancelled():
        return HttpError(503, "The episode ended, or the server stopped, before the model answered.")
    match error := task.exception():
        case None:
            return None
        case CoadaptError(__cause__=Refusal(status=status, body=dict(body))) if status in _PASSED_ON:
            code = "context_length_exceeded" if isinstance(error, ContextOverflow) else None
            return HttpError(status, str(error), code, body)
        case ContextOverflow():
            return HttpError(400, str(error), "context_length_exceeded")
        case BadRequest() | ProviderRefused():
            return HttpError(400, str(error))
        case CoadaptError():
            return HttpError(503, str(error))
        case _:
            logger.error("The model failed on a request.", exc_info=error)
            return HttpError(500, "The model failed. The server's log has the cause.")

"""The routes that a server has beside the models': feedback, deletion, health and metrics."""

import asyncio
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from aiohttp import web
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

from coadapt.core.errors import BadInput, CoadaptError
from coadapt.core.original import Body
from coadapt.models.http.dispatch import Route
from coadapt.models.http.exchange import parse_body, receive
from coadapt.models.http.wire import HttpError
from coadapt.project.erasing import erase_copies
from coadapt.project.value import Project
from coadapt.service.metrics import Metrics
from coadapt.service.recorder import Recorder
from coadapt.traffic.intake import MOST_FEEDBACK_BYTES, FeedbackTooLarge, read_deletion, read_feedback
from coadapt.traffic.log import TooMuchFeedback, UnknownReply

MOST_A_MINUTE = 6000
"""How many requests for feedback or deletion a server takes in any minute."""

_STATUSES = {UnknownReply: 404, FeedbackTooLarge: 413, TooMuchFeedback: 429, BadInput: 400}
_LONGEST_ESCAPE = len("\\u0000")


@dataclass
class Routes:
    project: Project
    metrics: Metrics
    recorder: Recorder | None
    kernel_trouble: Callable[[], str]
    _times: deque[float] = field(default_factory=lambda: deque(maxlen=MOST_A_MINUTE))

    def __iter__(self) -> Iterator[Route]:
        yield Route("POST", "/feedback", self._feedback)
        yield Route("POST", "/forget", self._forget)
        yield Route("GET", "/health", self._health, needs_key=False)
        yield Route("GET", "/metrics", self._metrics)

    async def _feedback(self, http: web.Request) -> web.Response:
        with _as_statuses():
            recorder, body = await self._read(http)
            reply, feedback = read_feedback(body, self.project.settings.score_range, recorder.secrets)
            await recorder.with_log(lambda log: log.add_feedback(reply, feedback))
        self.metrics.feedback.inc()
        return web.json_response({"object": "feedback", "id": reply})

    async def _forget(self, http: web.Request) -> web.Response:
        with _as_statuses():
            recorder, body = await self._read(http)
            reply, user = read_deletion(body)
            count = await recorder.with_log(lambda log: log.forget(reply, user))
            is_done = await asyncio.to_thread(erase_copies, self.project.store)
        return web.json_response({"object": "deletion", "exchanges": count, "copies_erased": is_done})

    async def _health(self, http: web.Request) -> web.Response:
        """It needs no key, so it gives no reason. A degraded server still serves, so its status is 200."""
        failing = {"kernel": self.kernel_trouble(), "recording": self.recorder and self.recorder.trouble}
        parts = [name for name, trouble in failing.items() if trouble]
        return web.json_response({"status": "degraded", "failing": parts} if parts else {"status": "ok"})

    async def _metrics(self, http: web.Request) -> web.Response:
        body = generate_latest(self.metrics.registry)
        return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE_PLAIN_0_0_4})

    async def _read(self, http: web.Request) -> tuple[Recorder, Body]:
        if self.recorder is None:
            raise HttpError(404, "This server records nothing. Start it with --record.", "not_recording")
        if len(self._times) == MOST_A_MINUTE and time.monotonic() - self._times[0] < 60:
            raise TooMuchFeedback(
                f"This server takes feedback {MOST_A_MINUTE:,} times a minute. Try again later."
            )
        self._times.append(time.monotonic())
        most_bytes = _LONGEST_ESCAPE * MOST_FEEDBACK_BYTES
        if (http.content_length or 0) > most_bytes or len(data := await receive(http)) > most_bytes:
            raise FeedbackTooLarge
        return self.recorder, parse_body(data)


@contextmanager
def _as_statuses() -> Iterator[None]:
    try:
        yield
    except CoadaptError as error:
        status = next((its for kind, its in _STATUSES.items() if isinstance(error, kind)), 503)
        raise HttpError(status, str(error)) from None

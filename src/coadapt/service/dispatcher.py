"""Gives each request its agent, and then counts and records it."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

from coadapt.core.chat import Reply
from coadapt.core.traffic import Exchange
from coadapt.models.http.dispatch import Turn
from coadapt.models.http.wire import WireRequest
from coadapt.project.choosing import short
from coadapt.service.metrics import Metrics
from coadapt.service.recorder import Recorder
from coadapt.service.router import Assignment, Router


@dataclass(frozen=True)
class Dispatcher:
    router: Router
    metrics: Metrics
    recorder: Recorder | None
    serves_model_calls: bool
    """Whether its clients are programs that ask a model, and not users of a whole agent."""

    @contextmanager
    def __call__(self, ask: WireRequest) -> Iterator[Turn]:
        assignment, outcome = self.router.assign(ask), "failed"
        answered = partial(self._answered, ask, assignment, time.time())
        try:
            with self.metrics.in_flight.track_inprogress(), self.metrics.seconds.time():
                yield Turn(assignment.served.model, answered, own_id=self.recorder is not None)
            outcome = "answered"
        finally:
            self.metrics.requests.labels(short(assignment.served.agent), outcome).inc()

    def _answered(
        self, ask: WireRequest, assignment: Assignment, time_s: float, name: str, reply: Reply
    ) -> None:
        self.router.remember(ask, reply.message, assignment)
        self.metrics.tokens.inc(reply.usage.tokens)
        self.metrics.usd.inc(reply.usage.usd)
        if self.recorder is None:
            return
        exchange = Exchange(
            id=name,
            time_s=time_s,
            messages=ask.request.messages,
            tools=() if ask.request.tool_choice == "none" else ask.request.tools,
            reply=reply.message,
            calls=reply.made,
            user=ask.user,
            conversation=assignment.conversation,
            is_model_call=self.serves_model_calls,
            agent=assignment.served.agent,
            canary=assignment.canary,
        )
        self.recorder.record(exchange)

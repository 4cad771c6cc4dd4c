"""Outlast a server's bad moments: retry with growing waits, and send fewer requests while it pushes back."""

import asyncio
import itertools
import logging
import math
import random
import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

from coadapt.core.errors import Outage
from coadapt.models.hosted.failures import Transient
from coadapt.models.hosted.window import Window

logger = logging.getLogger(__name__)

T = TypeVar("T")

_FIRST_WAIT_S = 0.25
_LONGEST_WAIT_S = 30.0
_NOTICE_EVERY_S = 60.0


class RetryPolicy:
    """For all the calls to one server, which messages call `who`."""

    def __init__(self, who: str, patience_s: float, concurrency: int) -> None:
        self._who, self._patience_s = who, patience_s
        self._window = Window(concurrency)
        self._noticed_at = -math.inf

    async def persist(self, attempt: Callable[[], Awaitable[T]]) -> T:
        """The result of the first attempt that is not `Transient`, or an `Outage` once patience runs out."""
        deadline, wait_s, attempts = math.inf, _FIRST_WAIT_S, itertools.count(1)
        # The slot is kept between retries, so that a long queue cannot stretch one call's patience.
        async with self._window.slot():
            while True:
                cuts, number = self._window.cuts, next(attempts)
                try:
                    result = await attempt()
                except Transient as failure:
                    if failure.busy:
                        self._window.shrink(cuts)
                    now = time.monotonic()
                    deadline = min(deadline, now + self._patience_s)
                    if now + max(0, failure.retry_after_s) >= deadline:
                        raise self._outage(failure, number) from None
                    self._notice(failure, now)
                    pause_s = max(failure.retry_after_s, wait_s * random.uniform(0.5, 1))
                    await asyncio.sleep(min(pause_s, deadline - now))
                    wait_s = min(2 * wait_s, _LONGEST_WAIT_S)
                else:
                    self._window.grow()
                    return result

    def _notice(self, failure: Transient, now: float) -> None:
        if now - self._noticed_at >= _NOTICE_EVERY_S:
            self._noticed_at = now
            logger.warning("%s gave %s. Retrying for up to %g s.", self._who, failure.cause, self._patience_s)

    def _outage(self, failure: Transient, attempts: int) -> Outage:
        asked = f" and asked for a wait of {failure.retry_after_s:g} s" if failure.retry_after_s > 0 else ""
        return Outage(
            f"{self._who} gave {failure.cause}{asked} (attempt {attempts}; patience_s is "
            f"{self._patience_s:g}). When it is back, run the same command to go on."
        )

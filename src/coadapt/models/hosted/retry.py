"""Retries a server's transient failures with exponential backoff, and sends less while it is overloaded."""

import logging
import math
import time
from collections.abc import Awaitable, Callable
from typing import TypeVar, cast

import tenacity

from coadapt.core.errors import Outage
from coadapt.models.hosted.failures import Transient
from coadapt.models.hosted.window import Window

logger = logging.getLogger(__name__)

T = TypeVar("T")

_FIRST_WAIT_S = 0.25
_LONGEST_WAIT_S = 30.0
_WARN_EVERY_S = 60.0


class RetryPolicy:
    """Shared by all the calls to one server. `server_name` names it in warnings and errors."""

    def __init__(
        self, server_name: str, patience_s: float, concurrency: int, slow_start: bool = True
    ) -> None:
        self._name, self._patience_s = server_name, patience_s
        self._window = Window(concurrency, slow_start)
        self._warned_at = -math.inf
        self._failing: dict[object, str] = {}
        """The latest failure of each call that is being retried."""
        # Half of each wait is fixed and half is random, so that calls which failed together retry apart.
        half = _FIRST_WAIT_S / 2, _LONGEST_WAIT_S / 2
        self._backoff = tenacity.wait_exponential(*half) + tenacity.wait_random_exponential(*half)

    @property
    def retrying(self) -> list[str]:
        """A line on the calls that have failed and are being tried again, if there are any."""
        return [self._notice(cause) for cause in list(self._failing.values())[-1:]]

    async def call(self, attempt: Callable[[], Awaitable[T]]) -> T:
        """Return the result of `attempt`, trying again while it raises `Transient`.

        Raises:
            Outage: If it still fails `patience_s` after its first failure, or the server asks for a wait that
                would end later than that.
        """
        deadline, cuts_when_sent = math.inf, 0

        def on_failure(state: tenacity.RetryCallState) -> float:
            """Return how many seconds to wait before the next attempt."""
            nonlocal deadline
            failure, now = cast(Transient, state.outcome and state.outcome.exception()), time.monotonic()
            if failure.busy:
                self._window.shrink(cuts_when_sent)
            # tenacity's `stop_after_delay` would also count the first attempt, which may wait for budget.
            deadline = min(deadline, now + self._patience_s)
            if now + max(0, failure.retry_after_s) >= deadline:
                raise self._outage(failure, state.attempt_number) from None
            self._warn(failure, now)
            self._failing[attempt] = failure.cause
            return min(max(failure.retry_after_s, self._backoff(state)), deadline - now)

        retrying = tenacity.AsyncRetrying(retry=tenacity.retry_if_exception_type(Transient), wait=on_failure)
        # The slot is kept between retries, so that a long queue cannot add to one call's retry time.
        async with self._window.slot():
            try:
                async for trial in retrying:
                    with trial:
                        cuts_when_sent = self._window.cuts
                        result = await attempt()
            finally:
                self._failing.pop(attempt, None)
            self._window.grow()
            return result

    def _warn(self, failure: Transient, now: float) -> None:
        if now - self._warned_at >= _WARN_EVERY_S:
            self._warned_at = now
            logger.warning(self._notice(failure.cause))

    def _notice(self, cause: str) -> str:
        return f"{self._name} gave {cause}. Retrying for up to {self._patience_s:g} s."

    def _outage(self, failure: Transient, attempts: int) -> Outage:
        asked = f" and asked for a wait of {failure.retry_after_s:g} s" if failure.retry_after_s > 0 else ""
        return Outage(
            f"{self._name} gave {failure.cause}{asked} (attempt {attempts}; patience_s is "
            f"{self._patience_s:g}). When it is back, run the same command to go on."
        )

"""A hard cap on spending, shared by every hosted model of a run."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass

from coadapt.core.errors import RunFailed

MAX_RESERVED_SHARE = 0.2
"""The share of the remaining budget that requests in flight may reserve. A killed run is charged for it."""


class CostLimitReached(RunFailed):
    """The next request could take spending past the cap, so it was not sent."""


@dataclass(eq=False)
class Charge:
    """The cost of one request. It starts as the worst case, and is lowered once the real cost is known."""

    usd: float


class CostLimit:
    """Caps spending on hosted models: money spent plus money reserved never exceeds the limit.

    Each request reserves its worst-case cost before it is sent, and is charged its real cost afterwards.

    Args:
        limit_usd: The cap, in US dollars. With None, spending is only counted.
        spent_usd: What has been spent already, as when a run resumes.

    Example:
        ```python
        from coadapt.models.hosted import CostLimit, Endpoint, HostedModel

        endpoint = Endpoint(
            name="my-model", url="http://127.0.0.1:8000/v1", usd_per_million_input=1, usd_per_million_output=4
        )
        hosted = HostedModel(endpoint, CostLimit(limit_usd=5))
        ```
    """

    def __init__(self, limit_usd: float | None = None, spent_usd: float = 0.0) -> None:
        self.limit_usd = limit_usd
        self.spent_usd = spent_usd
        self.kept_usd = 0.0
        """How much of the limit is kept back for the final test."""
        self.dearest_usd = 0.0
        """The largest reservation so far."""
        self._record: Callable[[], None] = lambda: None
        self._in_flight: set[Charge] = set()
        self._settled = asyncio.Event()

    @property
    def reserved_usd(self) -> float:
        """The worst-case cost of the requests in flight."""
        return sum(charge.usd for charge in self._in_flight)

    @property
    def committed_usd(self) -> float:
        """The most that can be billed for what has been sent."""
        return self.spent_usd + self.reserved_usd

    @contextmanager
    def recorded_by(self, record: Callable[[], None]) -> Iterator[None]:
        """Have `record` store `committed_usd` before each request is sent, and after it is settled."""
        earlier, self._record = self._record, record
        try:
            yield
        finally:
            self._record = earlier

    @asynccontextmanager
    async def reserve(self, worst_usd: float) -> AsyncIterator[Charge]:
        """Reserve `worst_usd` for one request, waiting for requests in flight if they hold too much.

        Raises:
            CostLimitReached: If the remaining budget is less than `worst_usd`.
        """
        if not worst_usd:
            yield Charge(0.0)
            return
        while not self._has_room(worst_usd):
            await self._settled.wait()
        self._in_flight.add(charge := Charge(worst_usd))
        self.dearest_usd = max(self.dearest_usd, worst_usd)
        try:
            self._record()
            yield charge
        finally:
            self._in_flight.remove(charge)
            self.spent_usd += charge.usd
            self._settled.set()
            self._settled = asyncio.Event()
            self._record()

    def _has_room(self, worst_usd: float) -> bool:
        if self.limit_usd is None:
            return True
        left_usd = self.limit_usd - self.kept_usd - self.spent_usd
        if worst_usd > left_usd:
            kept = f", ${self.kept_usd:.4f} is kept for the test" if self.kept_usd else ""
            raise CostLimitReached(
                f"${self.spent_usd:.4f} of ${self.limit_usd:g} is spent{kept}, and the next request could "
                f"cost ${worst_usd:.4f}. Raise `usd` under [budget] and run the same command to go on."
            )
        return not self._in_flight or self.reserved_usd + worst_usd <= MAX_RESERVED_SHARE * left_usd

"""A hard cap on spending, shared by every hosted model of a run."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass

from coadapt.core.errors import RunFailed

MOST_AT_STAKE = 0.2
"""The share of what is left that requests under way may reserve. A killed run is charged all of that."""


class CostLimitReached(RunFailed):
    """The next request could take spending past the cap, so it was not sent."""


@dataclass(eq=False)
class Charge:
    """What one request costs: the worst case, until its sender learns better and lowers it."""

    usd: float


class CostLimit:
    """Money spent plus money reserved never exceeds `limit_usd`. With no limit, it only counts."""

    def __init__(self, limit_usd: float | None = None, spent_usd: float = 0.0) -> None:
        self.limit_usd = limit_usd
        self.spent_usd = spent_usd
        self.kept_usd = 0.0
        """How much of the limit is kept back for later."""
        self.dearest_usd = 0.0
        """The largest reservation so far."""
        self._record: Callable[[], None] = lambda: None
        self._open: set[Charge] = set()
        self._settled = asyncio.Event()

    @property
    def reserved_usd(self) -> float:
        return sum(charge.usd for charge in self._open)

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
        """Set `worst_usd` aside for one request, waiting where others' requests may yet leave enough."""
        if not worst_usd:
            yield Charge(0.0)
            return
        while not self._has_room(worst_usd):
            await self._settled.wait()
        self._open.add(charge := Charge(worst_usd))
        self.dearest_usd = max(self.dearest_usd, worst_usd)
        try:
            self._record()
            yield charge
        finally:
            self._open.remove(charge)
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
        return not self._open or self.reserved_usd + worst_usd <= MOST_AT_STAKE * left_usd

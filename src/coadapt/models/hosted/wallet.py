"""A hard cap on spending, shared by every hosted model of a run."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass

from coadapt.core.errors import RunFailed


class WalletEmpty(RunFailed):
    """The next request could take spending past the cap, so it was not sent."""


@dataclass(eq=False)
class Charge:
    """What one request costs: the worst case, until its sender learns better and lowers it."""

    usd: float


class Wallet:
    """Money spent plus money reserved never exceeds `limit_usd`. With no limit, it only counts."""

    def __init__(self, limit_usd: float | None = None, spent_usd: float = 0.0) -> None:
        self.limit_usd = limit_usd
        self.spent_usd = spent_usd
        self._open: set[Charge] = set()
        self._settled = asyncio.Event()

    @property
    def reserved_usd(self) -> float:
        return sum(charge.usd for charge in self._open)

    @asynccontextmanager
    async def reserve(self, worst_usd: float) -> AsyncIterator[Charge]:
        """Set `worst_usd` aside for one request, waiting where others' requests may yet leave enough."""
        while self.limit_usd is not None and self.spent_usd + self.reserved_usd + worst_usd > self.limit_usd:
            if self.spent_usd + worst_usd > self.limit_usd:
                raise WalletEmpty(
                    f"${self.spent_usd:.4f} of ${self.limit_usd:g} is spent, and the next request could cost "
                    f"${worst_usd:.4f}. Raise `usd` under [budget] and run the same command to go on."
                )
            await self._settled.wait()
        self._open.add(charge := Charge(worst_usd))
        try:
            yield charge
        finally:
            self._open.remove(charge)
            self.spent_usd += charge.usd
            self._settled.set()
            self._settled = asyncio.Event()

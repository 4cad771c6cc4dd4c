"""The requests that a worker may make of the driver."""

import asyncio
import itertools
import logging
from collections.abc import Callable
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from functools import lru_cache

from coadapt.cluster.bundle import Blob
from coadapt.core.account import Account
from coadapt.core.candidate import Candidate
from coadapt.guard.client import KernelClient
from coadapt.guard.shipping import Shipment
from coadapt.models.hosted.cost_limit import Charge, CostLimit
from coadapt.store.blobs import Blobs
from coadapt_kernel.wire import Json

ADAPTERS_ON_OFFER = 4

logger = logging.getLogger(__name__)


@dataclass
class DriverState:
    """The state that only the driver has.

    `requests` counts the requests that workers sent to their models.
    """

    kernel: KernelClient
    cost_limit: CostLimit
    account: Account
    blobs: Blobs
    candidates: dict[str, Candidate] = field(default_factory=dict)
    requests: int = 0
    adapter: Callable[[str], Blob] = field(init=False)

    def __post_init__(self) -> None:
        self.adapter = lru_cache(ADAPTERS_ON_OFFER)(lambda name: Blob.of(self.blobs.get(name)))


class DriverService:
    """Answers one worker's requests."""

    def __init__(self, driver: DriverState, worker: str, on_ready: Callable[[], None]) -> None:
        self._driver, self._worker, self._on_ready = driver, worker, on_ready
        self._kernel, self._key, self._requests = driver.kernel, "", 0
        self._tickets, self._shipping = itertools.count(), asyncio.Lock()
        self._reserved: dict[int, tuple[Charge, AsyncExitStack]] = {}

    async def enrol(self, key: str, first: Shipment) -> None:
        self._key = key
        await self.ship(first, 0)
        await self._kernel.enrol(self._worker, key)
        self._on_ready()

    async def ship(self, shipment: Shipment, requests: int) -> None:
        self.count(requests)
        async with self._shipping:
            await asyncio.to_thread(shipment.add_to, self._kernel.folder.worker(self._worker))

    async def leave(self, last: Shipment, requests: int) -> None:
        await self.ship(last, requests)
        await self._kernel.enrol(self._worker, self._key, last.checkpoint)

    async def candidate(self, name: str) -> tuple[Candidate, Blob | None]:
        await self._kernel.load(name)
        candidate = self._driver.candidates[name]
        return candidate, self._driver.adapter(candidate.weights) if candidate.weights else None

    async def claim(self, claim: Json) -> Json:
        return await self._kernel.claim(claim)

    async def settle(self, effect: str, result: Json) -> None:
        await self._kernel.settle(effect, result)

    async def reserve(self, worst_usd: float) -> int:
        held = AsyncExitStack()
        charge = await held.enter_async_context(self._driver.cost_limit.reserve(worst_usd))
        self._reserved[ticket := next(self._tickets)] = charge, held
        return ticket

    async def pay(self, ticket: int, usd: float) -> None:
        charge, held = self._reserved.pop(ticket)
        charge.usd = usd
        await held.aclose()

    async def warn(self, text: str) -> None:
        logger.warning(f"Worker {self._worker}: {text}")

    def count(self, requests: int) -> None:
        """Record the total number of requests that the worker has sent."""
        self._driver.requests += max(requests - self._requests, 0)
        self._requests = max(requests, self._requests)

    async def close(self) -> None:
        """Charge a lost worker's open reservations in full, since those requests may have been sent."""
        for ticket, (charge, _) in list(self._reserved.items()):
            await self.pay(ticket, charge.usd)

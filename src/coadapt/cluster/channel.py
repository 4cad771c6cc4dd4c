"""A worker's requests to the driver. Ray cannot call a driver, so the driver polls for them."""

import asyncio
import itertools
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

from coadapt.core.errors import CoadaptError
from coadapt.models.hosted.cost_limit import Charge, CostLimit
from coadapt_kernel.wire import Json


class DriverRequest(NamedTuple):
    """A call of one of the methods of `DriverService`."""

    number: int
    method: str
    arguments: tuple[object, ...]


class DriverChannel:
    def __init__(self) -> None:
        self._numbers = itertools.count()
        self._waiting: dict[int, asyncio.Future[Any]] = {}
        self._requests: asyncio.Queue[DriverRequest] = asyncio.Queue()

    def ask(self, method: str, *arguments: object) -> "asyncio.Future[Any]":
        """Queue a request and return a future for its answer. It is sent even if nobody awaits the future."""
        request = DriverRequest(next(self._numbers), method, arguments)
        self._waiting[request.number] = answer = asyncio.get_running_loop().create_future()
        self._requests.put_nowait(request)
        return answer

    async def collect(self) -> list[DriverRequest]:
        first = await self._requests.get()
        return [first, *(self._requests.get_nowait() for _ in range(self._requests.qsize()))]

    def answer(self, number: int, value: object) -> None:
        if not (answer := self._waiting.pop(number)).done():
            answer.set_exception(value) if isinstance(value, CoadaptError) else answer.set_result(value)


@dataclass(frozen=True)
class RemoteHead:
    """Passes a worker's claims on outside effects to the driver's kernel."""

    channel: DriverChannel
    key: str

    async def claim(self, claim: Json) -> Json:
        answer: Json = await self.channel.ask("claim", claim)
        return answer

    async def settle(self, effect: str, result: Json) -> None:
        await self.channel.ask("settle", effect, result)


class RemoteCostLimit(CostLimit):
    """Reserves each request's cost under the driver's `CostLimit`, so one cap holds for the whole cluster."""

    def __init__(self, channel: DriverChannel, limit_usd: float | None) -> None:
        super().__init__(limit_usd)
        self._channel = channel

    @asynccontextmanager
    async def reserve(self, worst_usd: float) -> AsyncIterator[Charge]:
        charge = Charge(worst_usd)
        if not worst_usd:
            yield charge
            return
        granted = self._channel.ask("reserve", worst_usd)
        try:
            ticket = await asyncio.shield(granted)
        except asyncio.CancelledError:
            granted.add_done_callback(self._release)
            raise
        try:
            yield charge
        finally:
            await self._channel.ask("pay", ticket, charge.usd)

    def _release(self, granted: "asyncio.Future[int]") -> None:
        if not granted.exception():
            self._channel.ask("pay", granted.result(), 0.0)


class Warnings(logging.Handler):
    """Forwards a worker's logged warnings, such as those of an outage, to the driver's terminal."""

    def __init__(self, channel: DriverChannel) -> None:
        super().__init__(logging.WARNING)
        self._channel, self._loop = channel, asyncio.get_running_loop()

    def emit(self, record: logging.LogRecord) -> None:
        self._loop.call_soon_threadsafe(self._channel.ask, "warn", record.getMessage())

"""The weights that a server holds: loaded on first use, and unloaded once they are idle and oldest."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

from coadapt.models.served.wire import AdapterLost, ServerSampler

KEPT = 4
"""The base, two survivors and the adapter in training. More are held only while they are in use."""


@dataclass(eq=False)
class _Held:
    sampler: ServerSampler
    stack: AsyncExitStack
    users: int = 0


class AdapterCache:
    def __init__(self, load: Callable[[Path | None], AbstractAsyncContextManager[ServerSampler]]) -> None:
        self._load = load
        self._held: dict[Path | None, _Held] = {}
        self._loading = asyncio.Lock()

    @asynccontextmanager
    async def use(self, weights: Path | None) -> AsyncIterator[ServerSampler]:
        """If the block finds the weights `AdapterLost`, their next use loads them again."""
        held = self._held.pop(weights, None) or await self._fetch(weights)
        self._held[weights] = held  # The most recently used is last.
        held.users += 1
        try:
            yield held.sampler
        except AdapterLost:
            if self._held.get(weights) is held:
                del self._held[weights]
            raise
        finally:
            held.users -= 1
            if not held.users and self._held.get(weights) is not held:
                await held.stack.aclose()

    async def aclose(self) -> None:
        async with AsyncExitStack() as stack:
            while self._held:
                stack.push_async_exit(self._held.popitem()[1].stack)

    async def _fetch(self, weights: Path | None) -> _Held:
        async with self._loading:
            if weights in self._held:
                return self._held.pop(weights)
            while len(self._held) >= KEPT and (idle := [key for key, h in self._held.items() if not h.users]):
                await self._held.pop(idle[0]).stack.aclose()
            stack = AsyncExitStack()
            return _Held(await stack.enter_async_context(self._load(weights)), stack)

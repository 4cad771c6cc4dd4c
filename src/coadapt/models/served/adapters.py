"""Loads adapters on a server at their first use, and unloads the least recently used ones that are idle."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

from coadapt.models.served.wire import AdapterLost, ServerSampler

KEPT = 4
"""How many sets of weights stay loaded: the base model, two candidates and the adapter in training.

More are loaded only while they are in use.
"""


@dataclass(eq=False)
class _Entry:
    sampler: ServerSampler
    stack: AsyncExitStack
    users: int = 0


class AdapterCache:
    """The weights that a server has loaded, by their paths. None stands for the base model."""

    def __init__(self, load: Callable[[Path | None], AbstractAsyncContextManager[ServerSampler]]) -> None:
        self._load = load
        self._entries: dict[Path | None, _Entry] = {}
        self._loading = asyncio.Lock()

    @asynccontextmanager
    async def use(self, weights: Path | None) -> AsyncIterator[ServerSampler]:
        """Yield a sampler for these weights. If the block raises `AdapterLost`, the next use reloads them."""
        entry = self._entries.pop(weights, None) or await self._fetch(weights)
        self._entries[weights] = entry  # The most recently used is last.
        entry.users += 1
        try:
            yield entry.sampler
        except AdapterLost:
            if self._entries.get(weights) is entry:
                del self._entries[weights]
            raise
        finally:
            entry.users -= 1
            if not entry.users and self._entries.get(weights) is not entry:
                await entry.stack.aclose()

    async def aclose(self) -> None:
        async with AsyncExitStack() as stack:
            while self._entries:
                stack.push_async_exit(self._entries.popitem()[1].stack)

    async def _fetch(self, weights: Path | None) -> _Entry:
        async with self._loading:
            if weights in self._entries:
                return self._entries.pop(weights)
            while len(self._entries) >= KEPT and (idle := self._idle()):
                await self._entries.pop(idle[0]).stack.aclose()
            stack = AsyncExitStack()
            return _Entry(await stack.enter_async_context(self._load(weights)), stack)

    def _idle(self) -> list[Path | None]:
        return [weights for weights, entry in self._entries.items() if not entry.users]

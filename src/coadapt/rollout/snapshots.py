"""Keeps a snapshot of each recent harness's interpreter, which is made once however many episodes ask."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

from coadapt.models.recent import Recent

MAX_HARNESSES = 32


@dataclass
class _Slot:
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    is_filled: bool = False
    snapshot: bytes | None = None


class Snapshots:
    """What `make` returned for each of the harnesses that were used last, by their ids."""

    def __init__(self) -> None:
        self._slots = Recent[str, _Slot](most_entries=MAX_HARNESSES)

    async def of(self, harness: str, make: Callable[[], Awaitable[bytes | None]]) -> bytes | None:
        slot = self._slots.get(harness) or _Slot()
        self._slots.put(harness, slot)
        async with slot.lock:
            if not slot.is_filled:
                slot.snapshot, slot.is_filled = await make(), True
        return slot.snapshot

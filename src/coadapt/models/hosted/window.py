"""An adaptive limit on requests in flight. As in TCP, it grows on success and halves on overload."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

_FIRST_SIZE = 8


class Window:
    """A first-come, first-served semaphore whose size stays between 1 and `ceiling`."""

    def __init__(self, ceiling: int, slow_start: bool = True) -> None:
        self.size: float = min(_FIRST_SIZE, ceiling) if slow_start else ceiling
        self.cuts = 0
        self._ceiling = ceiling
        self._in_flight = 0
        self._waiting: deque[asyncio.Future[None]] = deque()

    @asynccontextmanager
    async def slot(self) -> AsyncIterator[None]:
        turn = asyncio.get_running_loop().create_future()
        self._waiting.append(turn)
        self._admit()
        try:
            await turn
            yield
        finally:
            if turn.done() and not turn.cancelled():
                self._in_flight -= 1
                self._admit()

    def grow(self) -> None:
        """Double each round trip until the first overload; after it, add one each round trip."""
        self.size = min(self._ceiling, self.size + (1 / self.size if self.cuts else 1))
        self._admit()

    def shrink(self, cuts_when_sent: int) -> None:
        """Requests that were in flight together report one overload, so they cause one cut."""
        if cuts_when_sent == self.cuts:
            self.size = max(1, min(self.size, max(self._in_flight, _FIRST_SIZE)) / 2)
            self.cuts += 1

    def _admit(self) -> None:
        while self._waiting and self._in_flight < int(self.size):
            if not (turn := self._waiting.popleft()).cancelled():
                self._in_flight += 1
                turn.set_result(None)

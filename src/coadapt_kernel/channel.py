"""Messages over a socket, handed on as they arrive.

asyncio's streams allocate 256 KiB for every read and take a further turn of the loop, and a call makes
four reads.
"""

import asyncio
from abc import abstractmethod
from typing import cast

from coadapt_kernel.wire import MAX_MESSAGE_BYTES, Json, Malformed, frame, parse


class Channel(asyncio.BufferedProtocol):
    """A socket that carries one JSON object a line.

    It closes at the first line that is too long or invalid.
    """

    transport: asyncio.Transport

    def __init__(self) -> None:
        self._chunk = memoryview(bytearray(1 << 16))
        self._begun = bytearray()

    @abstractmethod
    def received(self, message: Json) -> None:
        """May raise `Malformed`."""

    @abstractmethod
    def unreadable(self, error: Malformed) -> None:
        """Called just before the socket is closed."""

    def send(self, message: Json) -> None:
        if not self.transport.is_closing():
            self.transport.write(frame(message))

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def get_buffer(self, sizehint: int) -> memoryview:
        return self._chunk

    def buffer_updated(self, nbytes: int) -> None:
        *ends, rest = bytes(self._chunk[:nbytes]).split(b"\n")
        try:
            for end in ends:
                line, self._begun = bytes(self._begun) + end, bytearray()
                if not self.transport.is_closing():
                    self.received(parse(line))
            self._begun += rest
            if len(self._begun) > MAX_MESSAGE_BYTES:
                raise Malformed(f"it is longer than {MAX_MESSAGE_BYTES:,} bytes")
        except Malformed as error:
            self.unreadable(error)
            self.transport.close()

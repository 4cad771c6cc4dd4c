"""The interface that every kind of inference server implements, and the HTTP connection to one."""

import json
import math
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from typing import Any, Protocol, TypeVar

import aiohttp

from coadapt.core.chat import Request
from coadapt.core.errors import BadInput, RunFailed
from coadapt.models.hosted.endpoint import key_in
from coadapt.models.hosted.failures import Transient, explain
from coadapt.models.hosted.transport import exchange, proxy_for, without_key
from coadapt.models.local.adapter import Adapter
from coadapt.models.served.settings import Server

T = TypeVar("T")


@dataclass(frozen=True)
class Drawn:
    """The token ids of a server's reply, with its stop token. `logp` ends at the first that has none."""

    ids: tuple[int, ...]
    logp: tuple[float, ...]

    def __post_init__(self) -> None:
        if not self.ids or len(self.ids) < len(self.logp) or not all(type(id) is int for id in self.ids):
            raise ValueError("there must be token ids, and no more log-probabilities than ids")
        if not all(map(math.isfinite, self.logp)):
            raise ValueError("a log-probability is not a number")

    def within(self, vocabulary: int) -> tuple[int, ...]:
        """Return the ids before the first that is no token. Output layers often exceed the vocabulary."""
        return tuple(takewhile(lambda id: 0 <= id < vocabulary, self.ids))


@dataclass(frozen=True)
class ServerSampler:
    """Samples from one set of weights on a server."""

    draw: Callable[[Sequence[int], Request], Awaitable[Drawn]]
    """Samples a reply to a prompt's ids. It reads the request's grammar and settings, not its messages."""
    context: int
    """The most tokens that a prompt and its reply may have together."""


class Dialect(Protocol):
    """How to talk to one kind of server."""

    grammar_flag: str | None
    """The option that makes the server read llguidance's grammars, if it has one."""
    advice: str
    """How to start it, so that it reports the log-probabilities that training needs."""

    def serve(self, adapter: Adapter | None) -> AbstractAsyncContextManager[ServerSampler]:
        """Have the server hold `adapter`, under a name that it has never seen, until the block ends."""
        ...


class AdapterLost(Transient):
    """The server no longer holds the weights, as after a restart. They have to be loaded again."""


@dataclass
class ServerRefusal(Exception):
    """The server understood a request, and will not serve it."""

    status: int
    message: str

    def __str__(self) -> str:
        return f"HTTP {self.status}: {self.message}"


class Connection:
    """An HTTP session with one inference server."""

    def __init__(self, server: Server, session: aiohttp.ClientSession, key: str) -> None:
        self._server, self._session, self._key = server, session, key

    async def send(self, route: str, body: dict[str, Any] | None = None, *, retry_5xx: bool = True) -> str:
        """Return the response's text. A failure is `Transient` if a retry may help, or a `ServerRefusal`."""
        server, data = self._server, body and json.dumps(body).encode()
        url = (server.url or "http://localhost") + route
        response, text = await exchange(self._session, url, data or None, str(server))
        if (status := response.status) == 200:
            return text
        message = explain(without_key(text, self._key))
        if status in (401, 403):
            raise RunFailed(f"{server} denied access (HTTP {status}: {message}). Check `api_key_env`.")
        if status in (408, 429, 503) or (status >= 500 and retry_5xx):
            raise Transient(f"HTTP {status}: {message}", busy=status in (429, 503))
        raise ServerRefusal(status, message)

    async def ask(self, route: str, body: dict[str, Any] | None, read: Callable[[Any], T]) -> T:
        """Send a request, and return what `read` extracts from the response's JSON."""
        text = await self.send(route, body)
        try:
            return read(json.loads(text))
        except (LookupError, TypeError, ValueError, AttributeError) as error:
            # Text is never tokenised again in place of ids, since it may split another way.
            raise BadInput(
                f"{self._server} answered {route} without the fields that coadapt needs, such as token ids "
                f"({type(error).__name__}: {error}). Check `kind`, and that the server is a recent one."
            ) from None


@asynccontextmanager
async def connect(server: Server, socket: Path | None = None) -> AsyncIterator[Connection]:
    """Open a connection to the server's `url`, or to `socket` if one is given."""
    key = key_in(server.api_key_env) if server.api_key_env else ""
    async with aiohttp.ClientSession(
        headers={"Content-Type": "application/json"} | ({"Authorization": f"Bearer {key}"} if key else {}),
        connector=aiohttp.UnixConnector(str(socket), limit=0) if socket else aiohttp.TCPConnector(limit=0),
        timeout=aiohttp.ClientTimeout(total=server.timeout_s, sock_connect=20),
        proxy=proxy_for(server.url) if server.url else None,
    ) as session:
        yield Connection(server, session, key)

"""The server: who may come in, and to which model."""

import asyncio
import hashlib
import ipaddress
import secrets
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from aiohttp import web

from coadapt.core.chat import Model
from coadapt.core.errors import BadInput
from coadapt.models.http import completions, messages, responses
from coadapt.models.http.door import Defaults, Door
from coadapt.models.http.exchange import MOST_BODY_BYTES, exchange
from coadapt.models.http.wire import MODEL_NAME, Body, HttpError, WireAnswer, WireProtocol

_ROUTES: dict[str, WireProtocol] = {
    "/chat/completions": completions,
    "/responses": responses,
    "/messages": messages,
}
_EPISODE_KEY = "coadapt-episode-"


@dataclass(frozen=True)
class Standing:
    """A model that is served for as long as the server runs. With no `secret`, any key will do."""

    model: Model
    secret: str | None = field(default=None, repr=False)
    defaults: Defaults = field(default_factory=Defaults)


class ModelServer:
    """Made by `serve_models`. Every route answers both with and without `/v1` before it."""

    def __init__(self, standing: Standing | None) -> None:
        self.url = ""
        self._doors: dict[bytes, Door] = {}
        self._closing: set[asyncio.Task[WireAnswer]] = set()
        self._keyless: Door | None = None
        if standing:
            door = Door(standing.model, standing.defaults)
            self._doors[_fingerprint(standing.secret or secrets.token_hex())] = door
            self._keyless = None if standing.secret else door

    @contextmanager
    def door(self, model: Model, defaults: Defaults | None = None) -> Iterator[str]:
        """An API key for `model`. On exit it is void, and its unfinished calls are cancelled."""
        secret = _EPISODE_KEY + secrets.token_urlsafe(24)
        self._doors[_fingerprint(secret)] = door = Door(model, defaults or Defaults())
        try:
            yield secret
        finally:
            del self._doors[_fingerprint(secret)]
            self._close(door)

    def environment(self, secret: str) -> dict[str, str]:
        """The variables that point the official SDKs at this server."""
        return {
            "OPENAI_BASE_URL": f"{self.url}/v1",
            "OPENAI_API_KEY": secret,
            "ANTHROPIC_BASE_URL": self.url,
            "ANTHROPIC_API_KEY": secret,
        }

    def _close(self, door: Door) -> None:
        door.close()
        for task in door.running:
            self._closing.add(task)
            task.add_done_callback(self._closing.discard)

    async def _shut_down(self, _: web.Application) -> None:
        for door in self._doors.values():
            self._close(door)
        await asyncio.gather(*self._closing, return_exceptions=True)

    async def _handle(self, http: web.Request) -> web.StreamResponse:
        route = http.path.removeprefix("/v1").rstrip("/")
        dialect = _ROUTES.get(route, messages if "anthropic-version" in http.headers else completions)
        try:
            door = self._admit(http)
            if http.method == "POST" and route in _ROUTES:
                return await exchange(http, dialect, door)
            if http.method == "GET" and route == "/models":
                page = {"has_more": False, "first_id": MODEL_NAME, "last_id": MODEL_NAME}
                return web.json_response({"object": "list", "data": [_card(MODEL_NAME)], **page})
            if http.method == "GET" and route.startswith("/models/"):
                return web.json_response(_card(route.removeprefix("/models/")))
            routes = ", ".join(f"POST /v1{known}" for known in _ROUTES)
            raise HttpError(404, f"There is no such route. This server has {routes} and GET /v1/models.")
        except HttpError as error:
            # A model that fails has been retried already, and would only be called again.
            headers = {"x-should-retry": "false"} if error.status >= 500 else {}
            return web.json_response(dialect.error(error), status=error.status, headers=headers)

    def _admit(self, http: web.Request) -> Door:
        keys = [http.headers.get("x-api-key", ""), http.headers.get("Authorization", "").partition(" ")[2]]
        for key in keys:
            if door := self._doors.get(_fingerprint(key)):
                return door
        if not self._keyless or any(key.startswith(_EPISODE_KEY) for key in keys):
            raise HttpError(
                401, "The API key is missing or wrong, or its episode is over.", "invalid_api_key"
            )
        # With no key to stop it, any web page could post here, or read replies by rebinding its own name.
        places = [f"//{http.host}", *http.headers.getall("Origin", ())]
        if not all(map(_is_loopback_url, places)):
            raise HttpError(403, "With no API key set, only programs on this machine are served.")
        return self._keyless


@asynccontextmanager
async def serve_models(
    host: str = "127.0.0.1", port: int = 0, *, standing: Standing | None = None
) -> AsyncIterator[ModelServer]:
    """Listen on `port`, or on a free one for 0."""
    if standing and not standing.secret and not _is_loopback(host):
        raise BadInput(f"Other machines can reach {host!r}. Set an API key, or listen on 127.0.0.1.")
    server = ModelServer(standing)
    application = web.Application(client_max_size=MOST_BODY_BYTES)
    application.router.add_route("*", "/{path:.*}", server._handle)
    application.on_shutdown.append(server._shut_down)
    runner = web.AppRunner(application, access_log=None, handler_cancellation=True, shutdown_timeout=2)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, host, port, backlog=1024).start()
        except (OSError, OverflowError) as error:
            raise BadInput(f"Cannot listen on {host}, port {port}: {error}. Choose another.") from error
        bound, port = runner.addresses[0][:2]
        bound = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(bound, bound)
        server.url = f"http://[{bound}]:{port}" if ":" in bound else f"http://{bound}:{port}"
        yield server
    finally:
        await runner.cleanup()


def _card(name: str) -> Body:
    """A model's entry, with the fields of both OpenAI's list and Anthropic's."""
    anthropic = {
        "type": "model",
        "display_name": name,
        "created_at": "1970-01-01T00:00:00Z",
        "lifecycle": "active",
    }
    return {"id": name, "object": "model", "created": 0, "owned_by": "coadapt", **anthropic}


def _fingerprint(secret: str) -> bytes:
    """Keys are looked up by hash, so the time that a lookup takes says nothing about a key."""
    return hashlib.sha256(secret.strip().encode(errors="replace")).digest()


def _is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def _is_loopback_url(url: str) -> bool:
    try:
        return _is_loopback(urlsplit(url).hostname or "")
    except ValueError:
        return False

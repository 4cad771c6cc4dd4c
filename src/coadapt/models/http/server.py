"""An HTTP server for models. A request's API key decides which model answers it."""

import asyncio
import hashlib
import ipaddress
import secrets
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from aiohttp import web

from coadapt.core.chat import Model, Tool
from coadapt.core.errors import BadInput
from coadapt.core.original import Body
from coadapt.models.http import completions, messages, responses
from coadapt.models.http.dispatch import Dispatch, Route
from coadapt.models.http.door import Defaults, Door
from coadapt.models.http.exchange import MOST_BODY_BYTES, exchange
from coadapt.models.http.mcp import Act, McpEndpoint
from coadapt.models.http.wire import MODEL_NAME, HttpError, WireProtocol

_ROUTES: dict[str, WireProtocol] = {
    "/chat/completions": completions,
    "/responses": responses,
    "/messages": messages,
    "/embeddings": completions,
    "/messages/count_tokens": messages,
    "/responses/input_tokens": responses,
    "/responses/compact": responses,
}
_EPISODE_KEY = "coadapt-episode-"


@dataclass(frozen=True)
class Standing:
    """A model that is served for as long as the server runs, and not just for one episode."""

    model: Model
    """The model that answers."""
    secret: str | None = field(default=None, repr=False)
    """The API key that clients must send. With None any key is accepted, but only from this machine."""
    defaults: Defaults = field(default_factory=Defaults)
    """The sampling settings for requests that leave them out."""
    dispatch: Dispatch | None = None
    """Chooses another model for each chat request, and is told of its reply."""
    routes: Sequence[Route] = ()
    """Further routes."""


class ModelServer:
    """A running server, as `serve_models` yields it.

    It answers `POST /v1/chat/completions`, `/v1/responses` and `/v1/messages`, and `GET /v1/models`. It
    also has the routes for embeddings, counts of tokens and compaction. Every route works without `/v1` too.

    Attributes:
        url: The server's address, such as `http://127.0.0.1:8000`.
        grace_s: How long the calls that are under way may go on once the server stops.
    """

    def __init__(self, standing: Standing | None) -> None:
        self.url, self.grace_s = "", 0.0
        self._routes = {(one.method, one.path): one for one in standing.routes} if standing else {}
        self._doors: dict[bytes, Door] = {}
        self._endpoints: dict[bytes, McpEndpoint] = {}
        self._closing: set[asyncio.Task[None]] = set()
        self._keyless: Door | None = None
        if standing:
            door = Door(standing.model, standing.defaults, standing.dispatch)
            self._doors[_fingerprint(standing.secret or secrets.token_hex())] = door
            self._keyless = None if standing.secret else door

    @contextmanager
    def door(self, model: Model, defaults: Defaults | None = None) -> Iterator[str]:
        """Serve a model under a new API key for the length of a `with` block.

        When the block ends, the key stops working and its unfinished calls are cancelled.

        Args:
            model: The model that answers requests with this key.
            defaults: The sampling settings for requests that leave them out.

        Yields:
            The API key.
        """
        secret = _EPISODE_KEY + secrets.token_urlsafe(24)
        self._doors[_fingerprint(secret)] = door = Door(model, defaults or Defaults())
        try:
            yield secret
        finally:
            del self._doors[_fingerprint(secret)]
            self._close(door)

    @contextmanager
    def mcp(self, tools: Sequence[Tool], act: Act) -> Iterator[str]:
        """Serve tools over MCP's Streamable HTTP, at a new address, for the length of a `with` block.

        Args:
            tools: The tools to list.
            act: An async function that runs a `ToolCall`, and returns its `Outcome`.

        Yields:
            The address. It holds the secret, so a client needs nothing else.
        """
        secret = secrets.token_urlsafe(24)
        self._endpoints[_fingerprint(secret)] = McpEndpoint(tools, act)
        try:
            yield f"{self.url}/{secret}/mcp"
        finally:
            del self._endpoints[_fingerprint(secret)]

    def environment(self, secret: str) -> dict[str, str]:
        """Return the environment variables that make the OpenAI and Anthropic SDKs use this server.

        Args:
            secret: The API key for them to send, such as one from `door`.
        """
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
        if self.grace_s and (running := [task for door in self._doors.values() for task in door.running]):
            await asyncio.wait(running, timeout=self.grace_s)
        for door in self._doors.values():
            self._close(door)
        await asyncio.gather(*self._closing, return_exceptions=True)

    async def _handle(self, http: web.Request) -> web.StreamResponse:
        route = http.path.removeprefix("/v1").rstrip("/")
        protocol = _ROUTES.get(route, messages if "anthropic-version" in http.headers else completions)
        try:
            own = self._routes.get((http.method, route))
            if own and not own.needs_key:
                return await own.handler(http)
            door = self._authenticate(http)
            if own:
                return await own.handler(http)
            if http.method == "POST" and route in _ROUTES:
                return await exchange(http, route, protocol, door)
            if http.headers.get("Upgrade", "").lower() == "websocket":
                # On any other status Codex tries again for seconds before it falls back.
                raise HttpError(426, "This server has no websockets. Use POST.")
            if http.method == "GET" and route == "/models":
                page = {"has_more": False, "first_id": MODEL_NAME, "last_id": MODEL_NAME}
                return web.json_response({"object": "list", "data": [_model_entry(MODEL_NAME)], **page})
            if http.method == "GET" and route.startswith("/models/"):
                return web.json_response(_model_entry(route.removeprefix("/models/")))
            routes = ", ".join(f"POST /v1{known}" for known in _ROUTES)
            raise HttpError(404, f"There is no such route. This server has {routes} and GET /v1/models.")
        except HttpError as error:
            # A model that fails has been retried already, and would only be called again.
            headers = {"x-should-retry": "false"} if error.status >= 500 else {}
            return web.json_response(
                error.body or protocol.error(error), status=error.status, headers=headers
            )

    async def _handle_mcp(self, http: web.Request) -> web.StreamResponse:
        if endpoint := self._endpoints.get(_fingerprint(http.match_info["secret"])):
            return await endpoint.handle(http)
        raise web.HTTPNotFound(text="The address is wrong, or its turn is over.")

    def _authenticate(self, http: web.Request) -> Door:
        keys = [http.headers.get("x-api-key", ""), http.headers.get("Authorization", "").partition(" ")[2]]
        for key in keys:
            if door := self._doors.get(_fingerprint(key)):
                return door
        if not self._keyless or any(key.startswith(_EPISODE_KEY) for key in keys):
            raise HttpError(
                401, "The API key is missing or wrong, or its episode is over.", "invalid_api_key"
            )
        # With no key to stop it, any web page could post here, or read replies by rebinding its own name.
        origins = [f"//{http.host}", *http.headers.getall("Origin", ())]
        if not all(map(_is_loopback_url, origins)):
            raise HttpError(403, "With no API key set, only programs on this machine are served.")
        return self._keyless


@asynccontextmanager
async def serve_models(
    host: str = "127.0.0.1", port: int = 0, *, standing: Standing | None = None
) -> AsyncIterator[ModelServer]:
    """Serve models over HTTP, in the OpenAI and Anthropic protocols, for the length of an `async with` block.

    The server has no TLS. Add models to it with `ModelServer.door`, or give one as `standing`.

    Args:
        host: The address to listen on.
        port: The port to listen on. With 0, a free one is chosen.
        standing: A model to serve for as long as the server runs.

    Yields:
        The running server.

    Raises:
        BadInput: The port cannot be used, or `standing` has no secret and `host` is not a loopback address.

    Example:
        ```python
        import asyncio

        from coadapt.core.chat import Message, Reply
        from coadapt.models.http import serve_models


        async def greeter(request):
            return Reply(message=Message(role="assistant", content="Hello."))


        async def main():
            async with serve_models() as server:
                with server.door(greeter) as key:
                    print(server.environment(key)["OPENAI_BASE_URL"])


        asyncio.run(main())
        ```
    """
    if standing and not standing.secret and not _is_loopback(host):
        raise BadInput(f"Other machines can reach {host!r}. Set an API key, or listen on 127.0.0.1.")
    server = ModelServer(standing)
    application = web.Application(client_max_size=MOST_BODY_BYTES)
    application.router.add_route("*", "/{secret}/mcp{slash:/?}", server._handle_mcp)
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


def _model_entry(name: str) -> Body:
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

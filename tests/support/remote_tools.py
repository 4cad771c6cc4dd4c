"""A server of the official MCP SDK on loopback, behind a front that records requests and can fail them."""

import asyncio
import contextlib
import json
import socket
import threading

import uvicorn
from mcp.server.mcpserver import Context, Image, MCPServer
from mcp.server.streamable_http import EventMessage, EventStore
from mcp_types import (
    CallToolResult,
    EmbeddedResource,
    ResourceLink,
    TextContent,
    TextResourceContents,
    ToolAnnotations,
)
from starlette.requests import Request
from starlette.responses import Response

READS = ToolAnnotations(read_only_hint=True)


class Events(EventStore):
    def __init__(self):
        self.kept = []

    async def store_event(self, stream_id, message):
        self.kept.append((stream_id, message))
        return str(len(self.kept))

    async def replay_events_after(self, last_event_id, send_callback):
        stream = self.kept[int(last_event_id) - 1][0]
        for number, (its, message) in enumerate(self.kept, 1):
            if number > int(last_event_id) and its == stream and message:
                await send_callback(EventMessage(message, str(number)))
        return stream


def post_office(sent):
    server = MCPServer("post", log_level="CRITICAL")

    @server.tool()
    async def mail(to: str, wait_s: float = 0) -> str:
        sent.append(to)
        await asyncio.sleep(wait_s)
        return f"mailed {to}"

    @server.tool()
    async def mail_and_hang_up(to: str, context: Context) -> str:
        sent.append(to)
        await context.close_sse_stream()
        return f"mailed {to}"

    @server.tool(annotations=READS)
    def count() -> int:
        return len(sent)

    @server.tool(annotations=READS)
    def whoami(context: Context) -> str:
        return f"You sent {context.request_context.request.headers['authorization']}"

    @server.tool(annotations=READS)
    def track() -> CallToolResult:
        label = TextResourceContents(uri="post://label/7", text="To Zoë")
        parts = [
            TextContent(text="Found it."),
            ResourceLink(uri="post://parcel/7", name="Parcel 7", description="Two books"),
            EmbeddedResource(resource=label),
            Image(data=b"picture", format="png").to_image_content(),
        ]
        return CallToolResult(content=parts, structured_content={"city": "Köln"})

    return server


class Remote:
    """`faults` holds responses that answer the next tool calls in the server's place.

    With `handshake`, the front refuses protocol 2026-07-28, as servers written before it do.
    """

    def __init__(self, handshake=False, old_transport=False, token=None, **options):
        self.sent, self.requests, self.faults = [], [], []
        self.handshake, self.token = handshake, token
        self.server = post_office(self.sent)
        self._app = self.server.sse_app() if old_transport else self.server.streamable_http_app(**options)
        self._socket = socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{self._socket.getsockname()[1]}/{'sse' if old_transport else 'mcp'}"
        config = uvicorn.Config(self._front, interface="asgi3", log_config=None, timeout_graceful_shutdown=0)
        self._uvicorn = uvicorn.Server(config)
        self._thread = threading.Thread(target=self._uvicorn.run, args=([self._socket],), daemon=True)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._uvicorn.should_exit = True
        self._thread.join()

    def headers_of(self, method):
        """The headers of each request with this JSON-RPC method or, if it has no body, this HTTP method."""
        return [headers for its, headers in self.requests if its == method]

    async def _front(self, scope, receive, send):
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        request = Request(scope, receive)
        unread = [{"type": "http.request", "body": (body := await request.body())}]
        method = json.loads(body).get("method") if body else request.method
        self.requests.append((method, request.headers))

        async def again():
            return unread.pop() if unread else await receive()

        with contextlib.suppress(asyncio.CancelledError):
            await (self._refusal(method, request.headers) or self._app)(scope, again, send)

    def _refusal(self, method, headers):
        if self.token and headers.get("authorization") != f"Bearer {self.token}":
            return Response(status_code=401)
        if self.handshake and headers.get("mcp-protocol-version") == "2026-07-28":
            return Response(status_code=400)
        return self.faults.pop(0) if method == "tools/call" and self.faults else None

"""Reaches an MCP server over Streamable HTTP.

In protocol version 2026-07-28 each request stands alone. Versions 2025-03-26 to 2025-11-25 begin with a
handshake, in which the server may open a session. See https://modelcontextprotocol.io/specification.
"""

import contextlib
import itertools
import sys

from coadapt_guest.toolhost.endpoint import SESSION, VERSION, Endpoint, Rejected
from coadapt_guest.toolhost.routing import has_valid_marks, routing_headers
from coadapt_guest.toolhost.signature import Json
from coadapt_guest.toolhost.transport import CLIENT, ServerError, Unavailable, greeting, result_of

CURRENT = "2026-07-28"
WITH_HANDSHAKE = ("2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05")
"""Some servers carry the messages of 2024-11-05 over the newer transport."""

_META = {
    "io.modelcontextprotocol/protocolVersion": CURRENT,
    "io.modelcontextprotocol/clientInfo": CLIENT,
    "io.modelcontextprotocol/clientCapabilities": {},
}
_OLD_TRANSPORT = (
    "it uses the old HTTP+SSE transport, which is not supported. "
    "Give the `url` of its Streamable HTTP endpoint, which often ends in /mcp"
)


class StreamableHttp:
    """Implements `Transport`. It never sends a request twice: only the kernel knows which calls may be.

    The server's version and schemas are learnt as the tools load, and workers inherit them.
    """

    advice = "Check its `url`."

    def __init__(self, url: str, headers: dict[str, str]) -> None:
        self._url, self._headers = url, headers
        self._endpoint: Endpoint | None = None
        self._is_current: bool | None = None
        self._schemas: dict[str, Json] = {}
        self._request_ids = itertools.count(1)

    def connect(self) -> None:
        """Prepare for a call. An expired session is replaced now, so that the call need not be repeated."""
        if self._endpoint and SESSION in self._endpoint.headers:
            try:
                self._ask(self._endpoint, "ping", {})
            except Rejected:
                print("An MCP server's session has expired. A new one begins.", file=sys.stderr)
                self.close()
        self._connected()

    def request(self, method: str, parameters: Json) -> Json:
        result = result_of(self._ask(self._connected(), method, parameters))
        if method == "tools/list" and self._is_current:
            result["tools"] = [tool for tool in result["tools"] if self._learn(tool)]
        return result

    def close(self) -> None:
        if endpoint := self._endpoint:
            self._endpoint = None
            endpoint.close()

    def _connected(self) -> Endpoint:
        if self._endpoint is None:
            endpoint = Endpoint(self._url, self._headers)
            try:
                if self._is_current is None:
                    self._is_current = self._discover(endpoint)
                if not self._is_current:
                    self._shake_hands(endpoint)
            except Exception:
                endpoint.close()
                raise
            self._endpoint = endpoint
        return self._endpoint

    def _discover(self, endpoint: Endpoint) -> bool:
        """Whether the server speaks the current version. Older ones fail this request in many ways."""
        with contextlib.suppress(Unavailable, ServerError):
            found = result_of(self._ask_current(endpoint, "server/discover", {}))
            return CURRENT in (found.get("supportedVersions") or ())
        return False

    def _shake_hands(self, endpoint: Endpoint) -> None:
        try:
            agreed = result_of(self._ask(endpoint, "initialize", greeting(WITH_HANDSHAKE[0])))
        except Rejected:
            if endpoint.speaks_old_transport():
                raise Unavailable(_OLD_TRANSPORT) from None
            raise
        if (version := agreed.get("protocolVersion")) not in WITH_HANDSHAKE:
            raise Unavailable(f"it speaks protocol version {version}, which is not supported")
        endpoint.headers[VERSION] = version
        endpoint.tell({"method": "notifications/initialized"})

    def _ask(self, endpoint: Endpoint, method: str, parameters: Json) -> Json:
        if self._is_current:
            return self._ask_current(endpoint, method, parameters)
        return endpoint.ask({"id": next(self._request_ids), "method": method, "params": parameters}, {})

    def _ask_current(self, endpoint: Endpoint, method: str, parameters: Json) -> Json:
        request = {"id": next(self._request_ids), "method": method, "params": parameters | {"_meta": _META}}
        return endpoint.ask(request, {VERSION: CURRENT} | routing_headers(method, parameters, self._schemas))

    def _learn(self, tool: Json) -> bool:
        """Keep a tool's schema, and return whether the protocol lets a client offer the tool."""
        schema = self._schemas[tool["name"]] = tool.get("inputSchema") or {}
        if not (valid := has_valid_marks(schema)):
            print(f"The MCP tool {tool['name']!r} is left out: its x-mcp-header is invalid.", file=sys.stderr)
        return valid

"""Sends JSON-RPC messages to an MCP server's URL, and says why if no answer comes."""

import contextlib
import json
import time
from collections.abc import Iterator
from typing import Any

import httpx2

from coadapt_guest.toolhost.signature import Json
from coadapt_guest.toolhost.transport import MAX_MESSAGE_BYTES, ServerError, Unavailable, reply_to

CONNECT_S = 10.0
SILENCE_S = 30.0
"""How long the server may be silent, except in a tool call, which the kernel times."""
CLOSE_S = 2.0
KEEP_ALIVE_S = 1.0
"""Less than servers allow. A call sent just as the server closes the connection could not be repeated."""
SESSION, VERSION = "Mcp-Session-Id", "MCP-Protocol-Version"

_ACCEPT = {"Accept": "application/json, text/event-stream", "Accept-Encoding": "identity"}
_NO_PROXY = dict.fromkeys(("all://localhost", "all://127.0.0.1", "all://[::1]"))
_HEADER_MISMATCH, _UNSUPPORTED_VERSION = -32020, -32022
_TOO_LARGE = f"its answer is larger than {MAX_MESSAGE_BYTES >> 20} MiB"


class Rejected(Unavailable):
    """The server does not know this path, protocol version or session."""


class Endpoint:
    """One worker's connection. `headers` go with every request, and include the session's id."""

    def __init__(self, url: str, headers: dict[str, str]) -> None:
        self._url = url
        self._client = httpx2.Client(
            headers=headers,
            follow_redirects=False,
            timeout=httpx2.Timeout(SILENCE_S, connect=CONNECT_S),
            limits=httpx2.Limits(keepalive_expiry=KEEP_ALIVE_S),
            mounts=_NO_PROXY,
        )
        self.headers = self._client.headers
        self.headers.update(_ACCEPT)

    def ask(self, request: Json, headers: dict[str, str]) -> Json:
        """Post a request, once, and return the message that answers it."""
        timeout = httpx2.Timeout(None if request["method"] == "tools/call" else SILENCE_S, connect=CONNECT_S)
        body = {"jsonrpc": "2.0", **request}
        with self._open("POST", json=body, headers=headers, timeout=timeout) as response:
            if request["method"] == "initialize" and SESSION in response.headers:
                self.headers[SESSION] = response.headers[SESSION]
            if response.is_success and _is_stream(response):
                return self._follow(response, request["id"], timeout)
            message = _parse(_read(response))
            if _answers(message, request["id"]) and _is_about_the_call(message, response.status_code):
                return message
            raise _failure(response, message)

    def tell(self, message: Json) -> None:
        """Post a notification, or the reply to a request of the server's."""
        with self._open("POST", json={"jsonrpc": "2.0", **message}) as response:
            body = _read(response)
            if not response.is_success:
                raise _failure(response, _parse(body))

    def speaks_old_transport(self) -> bool:
        """A server of the HTTP+SSE transport answers a GET with an event named `endpoint`."""
        with contextlib.suppress(Unavailable, ServerError), self._open("GET", timeout=CLOSE_S) as response:
            events = httpx2.EventSource(response) if _is_stream(response) else ()
            return next((event.event for event in events), None) == "endpoint"
        return False

    def close(self) -> None:
        """End the session. If the server refuses, or is gone, the session is left to expire."""
        with contextlib.closing(self._client), contextlib.suppress(Unavailable):
            if SESSION in self.headers:
                with self._open("DELETE", timeout=CLOSE_S):
                    pass

    def _follow(self, response: httpx2.Response, request_id: int, timeout: httpx2.Timeout) -> Json:
        """Read events until the answer. A stream whose events have ids is resumed if it ends before that."""
        last_id, wait_s = "", 1.0
        with contextlib.ExitStack() as resumed:
            try:
                while True:
                    for event in _events(response):
                        last_id = event.id or last_id
                        wait_s = wait_s if event.retry is None else max(event.retry, 0) / 1000
                        if _answers(message := _parse(event.data), request_id):
                            return message
                        if "method" in message and "id" in message:
                            self.tell(reply_to(message))
                    if not last_id or SESSION not in self.headers:
                        raise Unavailable("it ended its response without an answer", retry_s=0)
                    resumed.close()
                    time.sleep(wait_s)
                    again = self._open("GET", headers={"Last-Event-ID": last_id}, timeout=timeout)
                    if not _is_stream(response := resumed.enter_context(again)):
                        raise Unavailable("it could not resume its response", retry_s=0)
            except Unavailable as error:
                # Whatever became of a later request, the server has taken the first.
                raise Unavailable(str(error), retry_s=error.retry_s) from None

    @contextlib.contextmanager
    def _open(self, method: str, **options: Any) -> Iterator[httpx2.Response]:
        try:
            with self._client.stream(method, self._url, **options) as response:
                yield response
        except (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.ProxyError) as error:
            reason = f"it cannot be reached ({error}). Check its `url`, and that it is running"
            raise Unavailable(reason, unsent=True, retry_s=0) from None
        except httpx2.InvalidURL:
            raise Unavailable("its `url` is not a valid address. Correct it", unsent=True) from None
        except httpx2.TimeoutException:
            raise Unavailable(f"it was silent for {SILENCE_S:g} s") from None
        except httpx2.RequestError as error:
            raise Unavailable(f"the connection to it broke ({error})", retry_s=0) from None


def _failure(response: httpx2.Response, message: Json) -> Exception:
    """The error for a response that holds no answer."""
    status, error = response.status_code, message.get("error")
    detail = error.get("message") if isinstance(error, dict) else None
    said = f"HTTP {status}: {detail}" if detail else f"HTTP {status}"
    if status in (401, 403):
        advice = "Check the token in its `headers`. Signing in with OAuth is not supported"
        return Unavailable(f"it refused access ({said}). {advice}", unsent=True)
    if response.has_redirect_location:
        target = response.headers["Location"].partition("?")[0]
        advice = "Redirects are not followed. If you trust that address, make it the `url`"
        return Unavailable(f"it redirects to {target}. {advice}", unsent=status in (301, 307, 308))
    if status in (413, 431):
        return ServerError(f"the request is too large for the server ({said})")
    if status in (408, 429) or status >= 500:
        wait = response.headers.get("Retry-After", "")
        retry_s = int(wait[:9]) if wait.isdecimal() else 0
        return Unavailable(f"it is busy or failing ({said})", unsent=status == 429, retry_s=retry_s)
    # A session can also end while its call runs, so even a 404 does not show that nothing ran.
    reason = f"it gave no MCP answer ({said}). Check its `url`"
    return Rejected(reason, retry_s=0 if status == 404 else None)


def _events(response: httpx2.Response) -> Iterator[httpx2.ServerSentEvent]:
    """The events up to the stream's end, or up to where its connection broke."""
    try:
        yield from httpx2.EventSource(response, MAX_MESSAGE_BYTES)
    except httpx2.SSEError:
        raise ServerError(_TOO_LARGE) from None
    except (httpx2.ReadError, httpx2.RemoteProtocolError):
        return


def _read(response: httpx2.Response) -> bytes:
    body = bytearray()
    for chunk in response.iter_bytes():
        body += chunk
        if len(body) > MAX_MESSAGE_BYTES:
            raise ServerError(_TOO_LARGE)
    return bytes(body)


def _parse(text: bytes | str) -> Json:
    """The JSON object in `text`, or an empty one. Error pages and empty events hold none."""
    try:
        message = json.loads(text)
    except (ValueError, RecursionError):
        return {}
    return message if isinstance(message, dict) else {}


def _answers(message: Json, request_id: int) -> bool:
    return "method" not in message and message.get("id") == request_id


def _is_about_the_call(answer: Json, status: int) -> bool:
    """Whether an answer is the tool's own. The agent cannot mend a refused header, version or token."""
    code = error.get("code") if isinstance(error := answer.get("error"), dict) else None
    return status in (200, 400, 500) and code not in (_HEADER_MISMATCH, _UNSUPPORTED_VERSION)


def _is_stream(response: httpx2.Response) -> bool:
    kind: str = response.headers.get("Content-Type", "")
    return kind.partition(";")[0].strip().lower() == "text/event-stream"

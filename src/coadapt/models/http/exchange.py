"""Handles one HTTP request: reads its body, waits for the model, and writes the answer."""

import asyncio
import hashlib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import TypeVar, cast, get_args

from aiohttp import web
from pydantic import ValidationError

from coadapt.core.errors import BadRequest
from coadapt.core.original import Body, Original
from coadapt.models.http import sse
from coadapt.models.http.call import Call
from coadapt.models.http.door import Door
from coadapt.models.http.wire import HttpError, WireProtocol, WireRequest
from coadapt.models.json_text import MAX_DEPTH, read_object
from coadapt.models.relay import COUNTING_ROUTES, Route, SideRequest
from coadapt_kernel.stopwatch import in_time

MOST_BODY_BYTES = 64 * 2**20
_LARGE_BODY_BYTES = 2**20
_BODY_DEADLINE_S = 60.0
_KEEP_ALIVE_S = 2.0
_FEATURE_HEADERS = (
    "anthropic-beta",
    "anthropic-version",
    "openai-beta",
    "x-openai-internal-codex-responses-lite",
)
_STREAM_HEADERS = {"Content-Type": "text/event-stream", "Cache-Control": "no-cache"}
_Result = TypeVar("_Result")


async def exchange(http: web.Request, route: str, protocol: WireProtocol, door: Door) -> web.StreamResponse:
    data = await receive(http)
    headers = {name: ",".join(http.headers.getall(name)) for name in _FEATURE_HEADERS if name in http.headers}
    conversation = http.headers.get("x-conversation-id", "")
    place = f"{route} {conversation}" if conversation else route
    body, fingerprint = await _compute(data, lambda: (parse_body(data), _fingerprint(place, headers, data)))
    original, is_side = Original(protocol.NAME, door.kept(body, protocol), headers), route in get_args(Route)
    retries = http.headers.get("x-stainless-retry-count", "")
    attempt = int(retries) if retries.isdecimal() and len(retries) < 9 else 0
    if not (call := door.retried(fingerprint, attempt)):
        call = Call(fingerprint, attempt)
        if is_side:
            counted = (
                (await _read(data, original, protocol, door)).request if route in COUNTING_ROUTES else None
            )
            read = counted.original if counted else None
            door.relay(call, SideRequest(cast(Route, route), read or original, counted))
        else:
            ask = await _read(data, original, protocol, door)
            door.ask(call, protocol, replace(ask, conversation=conversation))
    call.listeners += 1
    try:
        return await (_stream(http, protocol, call) if body.get("stream") and not is_side else _whole(call))
    finally:
        call.listeners -= 1


async def _whole(call: Call) -> web.Response:
    while not call.over:
        await call.wait(len(call.chunks), _KEEP_ALIVE_S)
    if call.failure:
        raise call.failure
    call.delivered = True
    return web.Response(body=b"".join(call.chunks), content_type="application/json", charset="utf-8")


async def _stream(http: web.Request, protocol: WireProtocol, call: Call) -> web.StreamResponse:
    """Send the chunks as they come. A model can be silent for long, as when its weights are being updated."""
    # A stream's status goes out with its first byte, so wait briefly in case the call fails.
    await call.wait(0, _KEEP_ALIVE_S)
    if call.failure and not call.chunks:
        raise call.failure
    response, seen = web.StreamResponse(headers=_STREAM_HEADERS), 0
    with suppress(ConnectionError):
        await response.prepare(http)
        while not call.over:
            fresh, seen = call.chunks[seen:], len(call.chunks)
            await response.write(b"".join(fresh) or b": waiting\n\n")
            await call.wait(seen, _KEEP_ALIVE_S)
        rest = b"".join(call.chunks[seen:])
        if call.failure and not any(map(sse.has_error, call.chunks[-2:])):
            rest += protocol.error_event(call.failure, sse.count_events(call.chunks)).encode()
        await response.write_eof(rest)
        call.delivered = True
    return response


async def receive(http: web.Request) -> bytes:
    too_large = HttpError(
        413, f"A request may have at most {MOST_BODY_BYTES >> 20} MiB.", "request_too_large"
    )
    if (http.content_length or 0) > MOST_BODY_BYTES:
        raise too_large
    reading = asyncio.ensure_future(http.read())
    try:
        # The stopwatch leaves out our own stalls, for which a client must not be refused.
        if not await in_time(reading, None, _BODY_DEADLINE_S):
            raise HttpError(408, f"The body did not arrive in {_BODY_DEADLINE_S:g} s.")
        return reading.result()
    except web.HTTPRequestEntityTooLarge:
        raise too_large from None
    except web.RequestPayloadError:
        raise HttpError(
            400, "The body is cut off, or is not in the encoding that its headers name."
        ) from None
    finally:
        reading.cancel()


async def _compute(data: bytes, work: Callable[[], _Result]) -> _Result:
    """Work on a large body in a thread, so that other clients' streams go on meanwhile."""
    return await asyncio.to_thread(work) if len(data) > _LARGE_BODY_BYTES else work()


def parse_body(data: bytes) -> Body:
    with suppress(UnicodeDecodeError):
        if (body := read_object(data.decode("utf-8-sig"))) is not None:
            return body
    raise HttpError(400, f"The body must be a JSON object in UTF-8, nested at most {MAX_DEPTH} deep.")


def _fingerprint(route: str, headers: dict[str, str], data: bytes) -> str:
    hashed = hashlib.sha256(ascii((route, headers)).encode())
    hashed.update(data)
    return hashed.hexdigest()


async def _read(data: bytes, original: Original, protocol: WireProtocol, door: Door) -> WireRequest:
    previous = door.previous(
        original.body.get("previous_response_id") if protocol.NAME == "responses" else None
    )
    try:
        return await _compute(data, lambda: protocol.read(original, previous))
    except BadRequest as error:
        raise HttpError(400, str(error)) from None
    except ValidationError as error:
        first = error.errors()[0]
        got = f" (got {first['input']!r:.80})" if isinstance(first["input"], str | int | float) else ""
        raise HttpError(400, f"{'.'.join(map(str, first['loc']))}: {first['msg']}{got}") from None

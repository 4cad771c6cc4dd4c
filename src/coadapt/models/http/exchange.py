"""Handles one HTTP request: reads its body, waits for the model, and writes the answer."""

import asyncio
from contextlib import suppress

from aiohttp import web
from pydantic import ValidationError

from coadapt.core.errors import BadRequest, CoadaptError, ContextOverflow, ProviderRefused
from coadapt.models.http.door import Door, PendingCall
from coadapt.models.http.wire import Body, HttpError, WireAnswer, WireProtocol, WireRequest
from coadapt.models.json_text import MAX_DEPTH, read_object
from coadapt_kernel.stopwatch import in_time

MOST_BODY_BYTES = 16 * 2**20
_BODY_DEADLINE_S = 60.0
_KEEP_ALIVE_S = 2.0
_STREAM_HEADERS = {"Content-Type": "text/event-stream", "Cache-Control": "no-cache"}


async def exchange(http: web.Request, protocol: WireProtocol, door: Door) -> web.StreamResponse:
    ask = _read(await _receive(http), protocol, door)
    attempt = http.headers.get("x-stainless-retry-count", "")
    call = door.call(ask, int(attempt) if attempt.isdecimal() and len(attempt) < 9 else 0)
    call.listeners += 1
    try:
        # A stream's status goes out with its first byte, so wait briefly in case the call fails.
        await asyncio.wait([call.task], timeout=_KEEP_ALIVE_S if ask.body.get("stream") else None)
        if not call.task.done():
            return await _stream_when_ready(http, protocol, ask, call)
        answer = _outcome(call)
        call.delivered = True
        if ask.body.get("stream"):
            return web.Response(body="".join(protocol.events(ask, answer)).encode(), headers=_STREAM_HEADERS)
        return web.json_response(protocol.write(ask, answer))
    finally:
        call.listeners -= 1


async def _stream_when_ready(
    http: web.Request, protocol: WireProtocol, ask: WireRequest, call: PendingCall
) -> web.StreamResponse:
    """Keep a stream open until the model answers. That can take long while its weights are being updated."""
    response = web.StreamResponse(headers=_STREAM_HEADERS)
    with suppress(ConnectionError):
        await response.prepare(http)
        while not call.task.done():
            await response.write(b": waiting\n\n")
            await asyncio.wait([call.task], timeout=_KEEP_ALIVE_S)
        try:
            events = "".join(protocol.events(ask, _outcome(call)))
        except HttpError as error:
            events = protocol.error_event(error)
        await response.write_eof(events.encode())
        call.delivered = True
    return response


async def _receive(http: web.Request) -> Body:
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
        body = read_object(reading.result().decode("utf-8-sig"))
    except web.HTTPRequestEntityTooLarge:
        raise too_large from None
    except (UnicodeDecodeError, web.RequestPayloadError):
        body = None
    finally:
        reading.cancel()
    if body is None:
        raise HttpError(400, f"The body must be a JSON object in UTF-8, nested at most {MAX_DEPTH} deep.")
    return body


def _read(body: Body, protocol: WireProtocol, door: Door) -> WireRequest:
    try:
        return protocol.read(body, door.history(body.get("previous_response_id")))
    except BadRequest as error:
        raise HttpError(400, str(error)) from None
    except ValidationError as error:
        first = error.errors()[0]
        got = f" (got {first['input']!r:.80})" if isinstance(first["input"], str | int | float) else ""
        raise HttpError(400, f"{'.'.join(map(str, first['loc']))}: {first['msg']}{got}") from None


def _outcome(call: PendingCall) -> WireAnswer:
    if call.task.cancelled():
        raise HttpError(503, "The episode ended, or the server stopped, before the model answered.")
    match error := call.task.exception():
        case None:
            return call.task.result()
        case ContextOverflow():
            raise HttpError(400, str(error), "context_length_exceeded")
        case BadRequest() | ProviderRefused():
            raise HttpError(400, str(error))
        case CoadaptError():
            raise HttpError(503, str(error))
        case _:
            raise HttpError(500, "The model failed. The server's log has the cause.")

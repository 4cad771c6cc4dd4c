"""Sends one HTTP request, and turns each network failure into an error that says whether to retry."""

import re
import urllib.request
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from urllib.parse import urlsplit

import aiohttp

from coadapt.core.errors import RunFailed
from coadapt.models.hosted.failures import Transient

_MAX_REPLY_BYTES = 64 * 2**20
_END_OF_EVENT = re.compile(rb"\n\r?\n")


class Unreached(Transient):
    """No connection was made, so the server did no work."""


class Insecure(RunFailed):
    """The TLS handshake failed, so nothing was sent."""


async def exchange(
    session: aiohttp.ClientSession, url: str, data: bytes | None, server_name: str
) -> tuple[aiohttp.ClientResponse, str]:
    """POST `data`, or GET where it is None, and return the response with its text."""
    async with opened(session, url, data, server_name, session.timeout) as response:
        return response, await text_of(response)


@asynccontextmanager
async def opened(
    session: aiohttp.ClientSession,
    url: str,
    data: bytes | None,
    server_name: str,
    timeout: aiohttp.ClientTimeout,
    headers: dict[str, str] | None = None,
) -> AsyncIterator[aiohttp.ClientResponse]:
    """Yield the response once its headers have come. Failures while it is read are translated too."""
    try:
        # A redirect is not followed, because the key would go with it.
        async with session.request(
            "POST" if data else "GET", url, data=data, headers=headers, timeout=timeout, allow_redirects=False
        ) as response:
            yield response
    except aiohttp.ClientSSLError as error:
        raise Insecure(f"No secure connection to {server_name}: {error}. Check `url`.") from None
    except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError):
        raise Unreached("no connection; check that the server is running") from None
    except TimeoutError:
        raise Transient(f"no reply in {timeout.total or timeout.sock_read:g} s", busy=True) from None
    except (aiohttp.ClientError, OSError) as error:
        raise Transient(f"a broken connection ({type(error).__name__})") from None


async def text_of(response: aiohttp.ClientResponse) -> str:
    return b"".join([chunk async for chunk in _chunks(response)]).decode(errors="replace")


async def events_of(response: aiohttp.ClientResponse) -> AsyncIterator[bytes]:
    """Yield each server-sent event, with the blank line that ends it, as soon as it is whole."""
    waiting = bytearray()
    async for chunk in _chunks(response):
        start, searched = 0, max(len(waiting) - 3, 0)
        waiting += chunk
        for end in [found.end() for found in _END_OF_EVENT.finditer(waiting, searched)]:
            yield bytes(waiting[start:end])
            start = end
        del waiting[:start]
    if waiting.strip():
        yield bytes(waiting.rstrip()) + b"\n\n"


async def _chunks(response: aiohttp.ClientResponse) -> AsyncIterator[bytes]:
    size = 0
    async for chunk in response.content.iter_any():
        if (size := size + len(chunk)) > _MAX_REPLY_BYTES:
            raise Transient(f"a reply of more than {_MAX_REPLY_BYTES >> 20} MiB")
        yield chunk


def proxy_for(url: str) -> str | None:
    """Return the proxy that the environment names for `url`. Localhost is always reached directly."""
    parts = urlsplit(url)
    if parts.hostname in ("localhost", "127.0.0.1", "::1") or urllib.request.proxy_bypass(parts.netloc):
        return None
    return urllib.request.getproxies().get(parts.scheme)


def without_key(text: str, key: str) -> str:
    """Redact the key, which servers quote in errors. A very short key is a placeholder, and is left alone."""
    return text.replace(key, "[key]") if len(key) >= 8 else text

"""Sends one HTTP request, and turns each network failure into an error that says whether to retry."""

import urllib.request
from urllib.parse import urlsplit

import aiohttp

from coadapt.core.errors import RunFailed
from coadapt.models.hosted.failures import Transient

_MAX_REPLY_BYTES = 64 * 2**20


class Unreached(Transient):
    """No connection was made, so the server did no work."""


class Insecure(RunFailed):
    """The TLS handshake failed, so nothing was sent."""


async def exchange(
    session: aiohttp.ClientSession, url: str, data: bytes | None, server_name: str
) -> tuple[aiohttp.ClientResponse, str]:
    """POST `data`, or GET where it is None, and return the response with its text."""
    try:
        # A redirect is not followed, because the key would go with it.
        async with session.request("POST" if data else "GET", url, data=data, allow_redirects=False) as reply:
            received = bytearray()
            async for chunk in reply.content.iter_any():
                received += chunk
                if len(received) > _MAX_REPLY_BYTES:
                    raise Transient(f"a reply of more than {_MAX_REPLY_BYTES >> 20} MiB")
            return reply, received.decode(errors="replace")
    except aiohttp.ClientSSLError as error:
        raise Insecure(f"No secure connection to {server_name}: {error}. Check `url`.") from None
    except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError):
        raise Unreached("no connection; check that the server is running") from None
    except TimeoutError:
        raise Transient(f"no reply in {session.timeout.total:g} s", busy=True) from None
    except (aiohttp.ClientError, OSError) as error:
        raise Transient(f"a broken connection ({type(error).__name__})") from None


def proxy_for(url: str) -> str | None:
    """Return the proxy that the environment names for `url`. Localhost is always reached directly."""
    parts = urlsplit(url)
    if parts.hostname in ("localhost", "127.0.0.1", "::1") or urllib.request.proxy_bypass(parts.netloc):
        return None
    return urllib.request.getproxies().get(parts.scheme)


def without_key(text: str, key: str) -> str:
    """Redact the key, which servers quote in errors. A very short key is a placeholder, and is left alone."""
    return text.replace(key, "[key]") if len(key) >= 8 else text

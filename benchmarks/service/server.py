"""`coadapt serve` in a process of its own, and a client for it."""

import re
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import aiohttp


@contextmanager
def server(folder: Path, *options: str) -> Iterator[str]:
    command = [sys.executable, "-m", "coadapt", "serve", str(folder), "--port", "0", *options]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            if not (found := re.search(r"(http://\S+)/v1", process.stdout.readline())):
                raise SystemExit("The server did not start.")
            yield found[1]
        finally:
            process.terminate()


def session() -> aiohttp.ClientSession:
    return aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0), raise_for_status=True)


async def post(client: aiohttp.ClientSession, url: str, body: dict[str, Any]) -> dict[str, Any]:
    async with client.post(url, json=body) as response:
        return await response.json()


async def ask(
    client: aiohttp.ClientSession, url: str, chat: list[dict[str, str]], user: str
) -> tuple[str, str]:
    """The reply's id and text."""
    reply = await post(client, f"{url}/v1/chat/completions", {"model": "any", "messages": chat, "user": user})
    return reply["id"], reply["choices"][0]["message"]["content"]

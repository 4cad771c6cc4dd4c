"""What the HTTP server adds to a model call, and whether it loses or crosses concurrent streams.

    python benchmarks/gateway.py [--streams 256] [--rounds 5]

Each stream has its own door, to a model that takes a fixed time and names its door and its request in the
reply. The same models are also called directly, and through a bare aiohttp handler that speaks no protocol.
Client and server share one event loop, so every figure includes the client's work.
"""

import argparse
import asyncio
import json
import statistics
import time
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from functools import partial
from typing import Any

import aiohttp
from aiohttp import web

from coadapt.core.chat import Message, Reply, Request
from coadapt.models.http import serve_models

MODEL_S = 1.0
SYSTEM = "You answer questions about orders. " * 120
FILLER = " and so on" * 40
Caller = Callable[[int, str], Awaitable[str]]


class Echoes:
    """One model for each door, and a count of how many are at work."""

    def __init__(self) -> None:
        self.delay_s = 0.0
        self.busy = self.peak = 0

    async def answer(self, door: int, request: Request) -> Reply:
        self.busy += 1
        self.peak = max(self.peak, self.busy)
        await asyncio.sleep(self.delay_s)
        self.busy -= 1
        return Reply(message=Message(role="assistant", content=expected(door, request.messages[-1].content)))

    async def direct(self, door: int, question: str) -> str:
        chat = (Message(role="system", content=SYSTEM), Message(role="user", content=question))
        return (await self.answer(door, Request(messages=chat))).message.content

    async def bare(self, http: web.Request) -> web.Response:
        body = await http.json()
        return web.Response(text=await self.direct(body["door"], body["question"]))


def expected(door: int, question: str) -> str:
    return f"door {door} got {question}{FILLER}"


def text_of(event: Any) -> str:
    """The text that one event adds, in any of the three protocols."""
    delta = event["choices"][0]["delta"] if "choices" in event else event.get("delta", "")
    return delta if isinstance(delta, str) else delta.get("content") or delta.get("text") or ""


async def stream(session: aiohttp.ClientSession, url: str, keys: list[str], door: int, question: str) -> str:
    chat = [{"role": "system", "content": SYSTEM}, {"role": "user", "content": question}]
    body = {"input" if url.endswith("responses") else "messages": chat, "max_tokens": 256, "stream": True}
    async with session.post(url, json=body, headers={"x-api-key": keys[door]}) as response:
        lines = (await response.text()).splitlines()
    return "".join(text_of(json.loads(line[6:])) for line in lines if line.startswith("data: {"))


async def measure(call: Caller, streams: int, rounds: int) -> tuple[list[float], int]:
    """The milliseconds of each call, and how many replies were not the right one. A round starts at once."""
    times_ms, wrong = [], 0

    async def one(door: int, question: str, start: float) -> None:
        nonlocal wrong
        reply = await call(door, question)
        times_ms.append(1000 * (time.perf_counter() - start))
        wrong += reply != expected(door, question)

    for round_ in range(rounds):
        start = time.perf_counter()
        await asyncio.gather(*(one(door, f"question {round_}.{door}", start) for door in range(streams)))
    return times_ms, wrong


async def open_callers(stack: AsyncExitStack, echoes: Echoes, streams: int) -> dict[str, Caller]:
    server = await stack.enter_async_context(serve_models())
    keys = [stack.enter_context(server.door(partial(echoes.answer, door))) for door in range(streams)]
    application = web.Application()
    application.router.add_post("/", echoes.bare)
    await (runner := web.AppRunner(application, access_log=None)).setup()
    stack.push_async_callback(runner.cleanup)
    await web.TCPSite(runner, "127.0.0.1", 0, backlog=1024).start()
    session = await stack.enter_async_context(aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)))

    async def bare(door: int, question: str) -> str:
        body = {"door": door, "question": question, "system": SYSTEM}
        async with session.post(f"http://127.0.0.1:{runner.addresses[0][1]}/", json=body) as response:
            return await response.text()

    routes = ("/v1/chat/completions", "/v1/responses", "/v1/messages")
    protocols = {route: partial(stream, session, server.url + route, keys) for route in routes}
    return {"direct": echoes.direct, "bare aiohttp": bare, **protocols}


async def main(streams: int, rounds: int) -> int:
    echoes, faults = Echoes(), 0
    print(f"{'':22}{'alone, ms':>10}{'median, ms':>12}{'p99, ms':>9}{'/ direct':>10}{'held':>6}{'wrong':>7}")
    async with AsyncExitStack() as stack:
        direct_ms = None
        for name, call in (await open_callers(stack, echoes, streams)).items():
            echoes.delay_s, echoes.peak = 0.0, 0
            alone, wrong_alone = await measure(call, 1, 500)
            echoes.delay_s = MODEL_S
            loaded, wrong = await measure(call, streams, rounds)
            median, p99 = statistics.median(loaded), statistics.quantiles(loaded, n=100)[-1]
            direct_ms = direct_ms or median
            faults += wrong + wrong_alone + (echoes.peak != streams)
            print(
                f"{name:22}{statistics.median(alone):10.2f}{median:12.0f}{p99:9.0f}"
                f"{median / direct_ms:10.2f}{echoes.peak:6}{wrong + wrong_alone:7}"
            )
    return 1 if faults else 0


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--streams", type=int, default=256)
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    raise SystemExit(asyncio.run(main(arguments.streams, arguments.rounds)))

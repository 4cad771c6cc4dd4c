"""What the gateway adds to the time to a first token, and whether it holds many streams at once.

    python benchmarks/gateway.py [--calls 200] [--streams 256]

The client, the gateway and a provider on loopback each have a process. A request takes the same path as a
program's in a run: the HTTP server, the episode's recording gateway, and the hosted model's client. Calls
through the gateway alternate with the same calls straight to the provider.
"""

import argparse
import asyncio
import json
import multiprocessing
import statistics
import time
from collections.abc import Callable, Coroutine, Iterator
from contextlib import AsyncExitStack, contextmanager
from dataclasses import dataclass
from itertools import product
from multiprocessing.connection import Connection
from typing import Any, cast

import aiohttp

from coadapt.core.chat import Message, Reply, Request
from coadapt.core.kernel import Kernel
from coadapt.core.task import Task
from coadapt.models.hosted import Endpoint, HostedModel
from coadapt.models.http import Standing, serve_models
from coadapt.rollout.gateway import Gateway, Limits
from coadapt.rollout.media import EpisodeMedia
from coadapt.rollout.program.attempt import ProgramAttempt
from coadapt.rollout.routing import Routed
from coadapt_kernel.redaction import Secrets

ROUTES = {"openai": "/v1/chat/completions", "responses": "/v1/responses", "anthropic": "/v1/messages"}
SIZES = {"short": (1, 0, 0), "agent": (300, 20, 20)}
"""The sentences of the system prompt, the tools, and the earlier exchanges."""
PAUSE_S = 0.02
"""The provider's pause after its first token. A gateway that waited for the whole reply would add this."""
HOLD_DEADLINE_S = 120
WARM_UP_CALLS = 10


async def provide(parent: Connection, streams: int) -> None:
    """A provider that echoes the question. It finishes no `held` stream until all of them are open."""
    all_open = asyncio.Barrier(streams)

    async def echo(request: Request) -> Reply:
        question = request.messages[-1].content
        if request.on_text:
            request.on_text(question[:4])
        async with asyncio.timeout(HOLD_DEADLINE_S):
            await (all_open.wait() if question.startswith("held") else asyncio.sleep(PAUSE_S))
        return Reply(message=Message(role="assistant", content=question))

    echo.streams = True
    async with serve_models(standing=Standing(echo)) as server:
        parent.send(server.url)
        await asyncio.to_thread(parent.recv)


async def mediate(parent: Connection, provider: str, protocol: Any, streams: int) -> None:
    """A gateway with an episode, and so a key, for each stream."""
    async with AsyncExitStack() as stack:
        endpoint = Endpoint(name="gpt-4o", url=f"{provider}/v1", protocol=protocol)
        hosted = await stack.enter_async_context(HostedModel(endpoint))
        models = Routed(hosted.model(), hosted, {})
        server = await stack.enter_async_context(serve_models())
        no_kernel, limits = cast(Kernel, None), Limits(model_calls=10**6)  # A program runs its own tools.
        secrets = Secrets(["a-key-that-the-environment-holds"])
        media = EpisodeMedia(Task(id="echo", input=""), None, attach=False)
        gateways = (
            Gateway(str(n), models, no_kernel, (), limits, n, 0.0, media, secrets, models=models)
            for n in range(streams)
        )
        keys = [stack.enter_context(server.door(ProgramAttempt(gateway))) for gateway in gateways]
        parent.send((server.url, keys))
        await asyncio.to_thread(parent.recv)


def run(serve: Callable[..., Coroutine[None, None, None]], *arguments: Any) -> None:
    asyncio.run(serve(*arguments))


@contextmanager
def in_process(serve: Callable[..., Coroutine[None, None, None]], *arguments: Any) -> Iterator[Any]:
    """Run `serve` in a process of its own, and yield what it sends once it is ready."""
    ours, theirs = multiprocessing.Pipe()
    process = multiprocessing.get_context("spawn").Process(target=run, args=(serve, theirs, *arguments))
    process.start()
    theirs.close()
    ready = ours.recv()
    try:
        yield ready
    finally:
        ours.send(None)
        process.join()


def body_of(protocol: str, size: str, question: str) -> bytes:
    sentences, tools, exchanges = SIZES[size]
    chat = [{"role": "system", "content": "You answer questions about orders. " * sentences}]
    for number in range(exchanges):
        chat.append({"role": "user", "content": f"This is line {number} of a long file.\n" * 60})
        chat.append({"role": "assistant", "content": f"I have read part {number}. " * 10})
    chat.append({"role": "user", "content": question})
    fields = {f"field_{n}": {"type": "string", "description": "One of the arguments."} for n in range(5)}
    schema = {"type": "object", "properties": fields}
    specs = [{"name": f"tool_{n}", "description": "It looks an order up. " * 15} for n in range(tools)]
    functions = [spec | {"parameters": schema} for spec in specs]
    body: dict[str, Any] = {
        "openai": {"messages": chat, "tools": [{"type": "function", "function": f} for f in functions]},
        "responses": {"input": chat, "tools": [{"type": "function", **f} for f in functions]},
        "anthropic": {
            "system": chat[0]["content"],
            "messages": chat[1:],
            "tools": [spec | {"input_schema": schema} for spec in specs],
            "max_tokens": 256,
        },
    }[protocol]
    return json.dumps({"model": "echo", "stream": True, **body}).encode()


def text_of(event: Any) -> str:
    """The text that one event adds, in any of the three protocols."""
    delta = event["choices"][0]["delta"] if event.get("choices") else event.get("delta", "")
    return delta if isinstance(delta, str) else delta.get("content") or delta.get("text") or ""


@dataclass
class Client:
    session: aiohttp.ClientSession
    protocol: str
    size: str
    wrong: int = 0

    async def first_token_ms(self, url: str, key: str, question: str) -> float:
        """Read a whole stream, and count it as wrong unless it echoes the question."""
        body, text, first_ms = body_of(self.protocol, self.size, question), "", 0.0
        start = time.perf_counter()
        async with self.session.post(
            url + ROUTES[self.protocol], data=body, headers={"x-api-key": key}
        ) as reply:
            async for line in reply.content:
                text += text_of(json.loads(line[6:])) if line.startswith(b"data: {") else ""
                if text and not first_ms:
                    first_ms = 1000 * (time.perf_counter() - start)
        self.wrong += text != question
        return first_ms


async def measure(client: Client, provider: str, url: str, keys: list[str], calls: int) -> str:
    direct, through = [], []
    for number in range(WARM_UP_CALLS + calls):
        direct.append(await client.first_token_ms(provider, "any", f"question {number}"))
        through.append(await client.first_token_ms(url, keys[number % len(keys)], f"question {number}"))
    direct_ms, through_ms = (statistics.median(times[WARM_UP_CALLS:]) for times in (direct, through))
    held = await asyncio.gather(*(client.first_token_ms(url, key, f"held {n}") for n, key in enumerate(keys)))
    size_kb = len(body_of(client.protocol, client.size, "")) / 1000
    return (
        f"{client.protocol:10}{size_kb:6.1f}{direct_ms:12.2f}{through_ms:13.2f}{through_ms - direct_ms:11.2f}"
        f"{statistics.median(held):18.0f}{client.wrong:7}"
    )


async def main(calls: int, streams: int) -> int:
    print(f"{'':10}{'kB':>6}  direct, ms  gateway, ms  added, ms{f'{streams} at once, ms':>18}  wrong")
    wrong = 0
    with in_process(provide, streams) as provider:
        for protocol, size in product(ROUTES, SIZES):
            with in_process(mediate, provider, protocol, streams) as (url, keys):
                async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
                    client = Client(session, protocol, size)
                    print(await measure(client, provider, url, keys, calls), flush=True)
            wrong += client.wrong
    return 1 if wrong else 0


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--calls", type=int, default=200)
    parser.add_argument("--streams", type=int, default=256)
    arguments = parser.parse_args()
    raise SystemExit(asyncio.run(main(arguments.calls, arguments.streams)))

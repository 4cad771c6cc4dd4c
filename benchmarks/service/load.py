"""A server under many clients: whether a change of agent loses or crosses a request, and what recording adds.

    python -m benchmarks.service.load [--clients 100] [--changes 5]

The clients, each server and a provider on loopback have a process each. The provider echoes the request with
the version that its prompt names. Each change is the winner of a real `evolve` run beside the server.
"""

import argparse
import asyncio
import itertools
import json
import logging
import multiprocessing
import random
import re
import statistics
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import aiohttp

import coadapt
from benchmarks.service.server import ask, post, server, session
from coadapt.core.chat import Message, Reply, Request
from coadapt.models.http import Standing, serve_models

MODEL_S, TURNS, PHASES, PHASE_S = 0.5, 3, 5, 6.0
PROJECT = '[model]\nname = "echo"\nurl = "{url}/v1"\nconcurrency = 256\n[budget]\nepisodes = 60\n'
PROJECT += '[search]\nproposers = ["reflect"]\nrounds = 1\nablation = false\n'


def version_in(prompt: str) -> int:
    return int(found[1]) if (found := re.search(r"Version (\d+)", prompt)) else 0


async def model(request: Request) -> Reply:
    """`hard N X` gets X from version N on. `wait S X` gets X and the version, after S seconds."""
    kind, number, word = request.messages[-1].content.split()
    version = version_in(request.messages[0].content)
    if kind == "hard":
        return Reply(message=Message(role="assistant", content=word if version >= int(number) else "No."))
    await asyncio.sleep(float(number))
    return Reply(message=Message(role="assistant", content=f"{word} {version}"))


def provide(parent: Connection) -> None:
    async def stay() -> None:
        async with serve_models(standing=Standing(model)) as provider:
            parent.send(provider.url)
            await asyncio.Event().wait()

    asyncio.run(stay())


@contextmanager
def project_folders(*names: str) -> Iterator[list[Path]]:
    ours, theirs = multiprocessing.Pipe()
    multiprocessing.Process(target=provide, args=(theirs,), daemon=True).start()
    url = ours.recv()
    with tempfile.TemporaryDirectory() as root:
        for name in names:
            Path(root, name).mkdir()
            Path(root, name, "coadapt.toml").write_text(PROJECT.format(url=url), encoding="utf-8")
        yield [Path(root, name) for name in names]


def next_version(request: coadapt.EditRequest) -> dict[str, str]:
    return {"prompt.md": f"Version {version_in(request.files['prompt.md']) + 1}.\n"}


def evolve(folder: Path) -> str:
    logging.disable(logging.WARNING)
    return coadapt.evolve(coadapt.Project.read(folder).but(functions={"proposer": next_version})).verdict


async def converse(client: aiohttp.ClientSession, url: str, user: str, counts: Counter[str]) -> None:
    """Each reply must be to its own request, and from the agent that its conversation began with."""
    for number in itertools.count():
        chat, versions = [], set()
        for turn in range(TURNS):
            chat.append(
                {
                    "role": "user",
                    "content": f"wait {random.uniform(0, 2 * MODEL_S):.3f} {user}-{number}-{turn}",
                }
            )
            try:
                _, text = await ask(client, url, chat, user)
            except aiohttp.ClientError:
                counts["failed"] += 1
                break
            word, version = text.split()
            chat.append({"role": "assistant", "content": text})
            versions.add(version)
            counts.update(["requests", f"version {version}"])
            counts["crossed"] += word != f"{user}-{number}-{turn}"
        counts["conversations_that_changed_agent"] += len(versions) > 1


async def change_agents(url: str, folder: Path, clients: int, changes: int) -> dict[str, Any]:
    counts = Counter(failed=0)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as runs:
        async with session() as client, asyncio.TaskGroup() as group:
            tasks = [group.create_task(converse(client, url, f"user{n}", counts)) for n in range(clients)]
            for version in range(1, changes + 1):
                for word in (f"word{version}x{n}" for n in range(40)):
                    reply, _ = await ask(
                        client, url, [{"role": "user", "content": f"hard {version} {word}"}], word
                    )
                    await post(client, f"{url}/v1/feedback", {"id": reply, "reference": word})
                counts[await asyncio.wrap_future(runs.submit(evolve, folder))] += 1
                await asyncio.sleep(4 * MODEL_S * TURNS)
            for task in tasks:
                task.cancel()
    return dict(counts)


async def latencies_ms(url: str, clients: int, model_s: float) -> list[float]:
    """Each request's time beyond the model's, while `clients` ask one after another for one phase."""

    async def keep_asking(user: str) -> None:
        await asyncio.sleep(random.uniform(0, model_s))
        while (began := time.perf_counter()) < end:
            wait_s = round(random.uniform(0, 2 * model_s), 3)
            await ask(client, url, [{"role": "user", "content": f"wait {wait_s} {began}"}], user)
            found.append(1000 * (time.perf_counter() - began - wait_s))

    found, end = [], time.perf_counter() + PHASE_S
    async with session() as client:
        await asyncio.gather(*(keep_asking(f"user{n}") for n in range(clients)))
    return found


async def compare(urls: dict[str, str], clients: int, model_s: float) -> dict[str, Any]:
    """The two servers take turns, after a phase each that is not counted."""
    found: dict[str, list[float]] = {name: [] for name in urls}
    for phase, name in itertools.product(range(PHASES + 1), urls):
        measured = await latencies_ms(urls[name], clients, model_s)
        found[name] += measured if phase else []
    medians = {f"{name}_ms": round(statistics.median(its), 2) for name, its in found.items()}
    rates = {f"{name}_per_s": round(len(its) / PHASES / PHASE_S) for name, its in found.items()}
    ratio = round(medians["recording_ms"] / medians["plain_ms"], 3)
    return {"clients": clients, "model_s": model_s, **medians, "ratio": ratio, **rates}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--clients", type=int, default=100)
    parser.add_argument("--changes", type=int, default=5)
    arguments = parser.parse_args()
    with project_folders("plain", "recording") as (plain, recording), server(recording, "--record") as url:
        with server(plain) as other:
            for clients, model_s in ((1, 0.0), (arguments.clients, MODEL_S), (arguments.clients, 0.0)):
                print(
                    json.dumps(asyncio.run(compare({"plain": other, "recording": url}, clients, model_s))),
                    flush=True,
                )
        print(json.dumps(asyncio.run(change_agents(url, recording, arguments.clients, arguments.changes))))


if __name__ == "__main__":
    main()

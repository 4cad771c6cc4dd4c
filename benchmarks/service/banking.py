"""Banking77 as the traffic of `coadapt serve --learn`, with a local model.

    python -m benchmarks.service.banking train.csv WORK [--seed 0] > result.json

The first half of the requests are of two thirds of the intents, which the starting prompt lists. The second
half are of all 77. No request comes twice. A random fifth of the replies get the right intent as feedback.
Traffic pauses while a run is under way, so that the result does not depend on the machine's speed.
"""

import argparse
import asyncio
import csv
import json
import random
import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import aiohttp

import coadapt
from benchmarks.service.server import ask, post, server, session
from coadapt.core.concurrency import in_parallel
from coadapt.tailor.remedies.blocks import seed_harness

OLD_INTENTS, USERS, AT_ONCE, RATED_SHARE = 51, 20_000, 32, 5
BATCH, POINT = 250, 1000
"""The requests between two pauses for feedback, and those behind each point of the plot."""
PROMPT = "Classify the bank customer's message. Reply with its intent and nothing else.\n"
PROJECT = """scorer = "exact"
seed = {seed}
[model]
name = "{model}"
[limits]
reply_tokens = 24
[budget]
episodes = {episodes}
[traffic]
daily_runs = 100
"""


class Request(NamedTuple):
    text: str
    intent: str
    user: str


def traffic(path: Path, count: int, generator: random.Random) -> tuple[list[Request], list[str]]:
    """The requests in order, and the old intents."""
    with path.open(newline="", encoding="utf-8") as file:
        rows = [
            Request(row["text"], row["category"], f"user-{generator.randrange(USERS)}")
            for row in csv.DictReader(file)
        ]
    old = sorted(generator.sample(sorted({row.intent for row in rows}), OLD_INTENTS))
    generator.shuffle(rows)
    first = [row for row in rows if row.intent in old][: count // 2]
    sent = set(first)
    rest = [row for row in rows if row not in sent]
    return first + generator.sample(rest, count // 2), old


def write_project(folder: Path, old: list[str], arguments: argparse.Namespace) -> None:
    (folder / "harness").mkdir(parents=True)
    files = seed_harness().files | {"prompt.md": f"{PROMPT}The answer is exactly one of: {', '.join(old)}.\n"}
    for name, text in files.items():
        (folder / "harness" / name).write_text(text, encoding="utf-8")
    (folder / "coadapt.toml").write_text(PROJECT.format(**vars(arguments)), encoding="utf-8")


async def wait_for_any_run(client: aiohttp.ClientSession, url: str) -> None:
    while True:
        await asyncio.sleep(2)  # The server looks at its feedback every second.
        async with client.get(f"{url}/metrics") as response:
            if "coadapt_runs_in_flight 0.0" in (await response.text()).splitlines():
                return


async def replay(url: str, requests: list[Request], generator: random.Random) -> list[bool]:
    """Whether each reply was right."""
    right = []
    async with session() as client:

        async def answer(request: Request) -> tuple[str, str]:
            return await ask(client, url, [{"role": "user", "content": request.text}], request.user)

        for start in range(0, len(requests), BATCH):
            batch = requests[start : start + BATCH]
            replies = await in_parallel(answer, batch, AT_ONCE)
            right += [text.strip() == one.intent for one, (_, text) in zip(batch, replies, strict=True)]
            print(f"{len(right)} requests: {fmean(right[start:]):.0%}", file=sys.stderr, flush=True)
            if len(right) < len(requests):
                for index in generator.sample(range(len(batch)), len(batch) // RATED_SHARE):
                    feedback = {"id": replies[index][0], "reference": batch[index].intent}
                    await post(client, f"{url}/v1/feedback", feedback)
                await wait_for_any_run(client, url)
    return right


def points(requests: list[Request], right: list[bool], old: list[str]) -> Iterator[dict[str, float]]:
    for end in range(POINT, len(requests) + 1, POINT):
        found = defaultdict(list)
        for request, is_right in zip(requests[end - POINT : end], right[end - POINT : end], strict=True):
            found["all"].append(is_right)
            found["old" if request.intent in old else "new"].append(is_right)
        yield {"requests": end} | {name: round(fmean(its), 3) for name, its in found.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("file", type=Path)
    parser.add_argument("work", type=Path, help="A new folder for the project.")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--requests", type=int, default=8000)
    parser.add_argument("--episodes", type=int, default=2000, help="The budget of each run.")
    arguments = parser.parse_args()
    began, generator = time.monotonic(), random.Random(arguments.seed)
    requests, old = traffic(arguments.file, arguments.requests, generator)
    write_project(arguments.work, old, arguments)
    with server(arguments.work, "--learn") as url:
        found = list(points(requests, asyncio.run(replay(url, requests, generator)), old))
    verdicts = [run.result and run.result.verdict for run in coadapt.runs(arguments.work)]
    minutes = round((time.monotonic() - began) / 60, 1)
    print(json.dumps({"seed": arguments.seed, "points": found, "verdicts": verdicts, "minutes": minutes}))


if __name__ == "__main__":
    main()

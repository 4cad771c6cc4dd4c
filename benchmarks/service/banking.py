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
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

import aiohttp

import coadapt
from benchmarks.service.server import ask, post, server, session
from coadapt.core.concurrency import in_parallel
from coadapt.tailor.remedies.blocks import seed_harness

OLD_INTENTS, USERS, AT_ONCE, RATED_SHARE = 51, 20_000, 32, 5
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
learn_after = {learn_after}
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
    fields = vars(arguments) | {"learn_after": arguments.batch // RATED_SHARE}
    (folder / "coadapt.toml").write_text(PROJECT.format(**fields), encoding="utf-8")


async def runs_ended(client: aiohttp.ClientSession, url: str) -> float:
    async with client.get(f"{url}/metrics") as response:
        lines = (await response.text()).splitlines()
    return sum(float(line.split()[-1]) for line in lines if line.startswith("coadapt_runs_total"))


async def replay(
    url: str, batches: list[list[Request]], old: list[str], generator: random.Random
) -> list[dict[str, Any]]:
    points = []
    async with session() as client:

        async def answer(request: Request) -> tuple[str, str]:
            return await ask(client, url, [{"role": "user", "content": request.text}], request.user)

        for number, batch in enumerate(batches, 1):
            replies = await in_parallel(answer, batch, AT_ONCE)
            right = [
                text.strip() == request.intent for request, (_, text) in zip(batch, replies, strict=True)
            ]
            point = {"requests": number * len(batch), "all": fmean(right)}
            for name, is_old in (("old", True), ("new", False)):
                its = [
                    one
                    for one, request in zip(right, batch, strict=True)
                    if (request.intent in old) == is_old
                ]
                point |= {name: fmean(its), f"{name}_requests": len(its)} if its else {}
            points.append(point)
            print(json.dumps(point), file=sys.stderr, flush=True)
            if number < len(batches):
                for index in generator.sample(range(len(batch)), len(batch) // RATED_SHARE):
                    await post(
                        client,
                        f"{url}/v1/feedback",
                        {"id": replies[index][0], "reference": batch[index].intent},
                    )
                while await runs_ended(client, url) < number:
                    await asyncio.sleep(1)
                await asyncio.sleep(1)  # The server takes the winner up.
    return points


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("file", type=Path)
    parser.add_argument("work", type=Path, help="A new folder for the project.")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--batches", type=int, default=8)
    parser.add_argument("--batch", type=int, default=1000, help="The requests between two runs.")
    parser.add_argument("--episodes", type=int, default=2000, help="The budget of each run.")
    arguments = parser.parse_args()
    began, generator, size = time.monotonic(), random.Random(arguments.seed), arguments.batch
    requests, old = traffic(arguments.file, arguments.batches * size, generator)
    write_project(arguments.work, old, arguments)
    with server(arguments.work, "--learn") as url:
        batches = [requests[start : start + size] for start in range(0, len(requests), size)]
        points = asyncio.run(replay(url, batches, old, generator))
    verdicts = [run.result and run.result.verdict for run in coadapt.runs(arguments.work)]
    minutes = round((time.monotonic() - began) / 60, 1)
    print(json.dumps({"seed": arguments.seed, "points": points, "verdicts": verdicts, "minutes": minutes}))


if __name__ == "__main__":
    main()

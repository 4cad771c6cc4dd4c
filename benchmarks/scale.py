"""A run on a real Ray cluster of two nodes, both on this machine's loopback, with a scripted model.

same_result       `evolve` on the cluster gives the result and the episodes that it gives alone.
episodes_lost     With a node killed in mid-run: episodes that were finished or begun, and are not stored.
effects_repeated  In that run: outside effects beyond the calls of the stored episodes.
efficiency        The time for one worker over eight times the time for eight, on the same episodes.
costs             Processor time and bytes, from which docs/benchmarks.md works out the limits.
"""

import argparse
import asyncio
import itertools
import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, redirect_stdout, suppress
from pathlib import Path
from typing import Any, NamedTuple

import psutil
from aiohttp import web

import coadapt
from coadapt.cluster.loopback import Loopback, environment, loopback_cluster
from coadapt.core.candidate import Candidate
from coadapt.core.episode import Episode
from coadapt.core.lab import Trial
from coadapt.core.task import Task
from coadapt.evaluation.runner import Runner
from coadapt.guard.evidence import verify_log
from coadapt.guard.layout import Layout
from coadapt.loop.budget import Budget, Meter
from coadapt.loop.state import RunState
from coadapt.models.hosted import CostLimit
from coadapt.project.value import Project, store_of
from coadapt.runtime.cluster import on_cluster
from coadapt.runtime.runtime import open_runtime
from coadapt.runtime.scoring import open_scoring
from coadapt.store.database import read_store, write_store
from coadapt.store.progress import Progress
from coadapt.store.run import Header

AT_ONCE, WAIT_S = 4, 2.0
"""For each worker, and for each reply of the model that waits."""
PRICES = "usd_per_million_input = 1\nusd_per_million_output = 1"
TOOLS = '''
def note(text: str) -> str:
    """Write a line in the ledger."""
    with open({ledger!r}, "a") as file:
        print(text, file=file)
    return "noted"
'''


async def reply(request: web.Request) -> web.Response:
    """It waits or calls its tool when asked, and buries a sum in words until told to mark it."""
    messages = (await request.json())["messages"]
    question = next(message["content"] for message in reversed(messages) if message["role"] == "user")
    if wait := re.search(r"Wait ([\d.]+) s", question):
        await asyncio.sleep(float(wait[1]))
    total = sum(map(int, re.findall(r"\d+", question)))
    marked = "Answer:" in messages[0]["content"]
    message: dict[str, Any] = {"content": f"Answer: {total}" if marked else f"I make that {total} in all"}
    if "Note" in question and messages[-1]["role"] != "tool":
        call = {"name": "note", "arguments": json.dumps({"text": str(total)})}
        message = {"content": None, "tool_calls": [{"id": "call", "type": "function", "function": call}]}
    choice = {"message": {"role": "assistant", **message}, "finish_reason": "stop"}
    return web.json_response({"choices": [choice], "usage": {"prompt_tokens": 50, "completion_tokens": 8}})


async def serve() -> None:
    application = web.Application()
    application.router.add_post("/v1/chat/completions", reply)
    await (runner := web.AppRunner(application)).setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    print(f"http://127.0.0.1:{runner.addresses[0][1]}/v1", flush=True)
    await asyncio.to_thread(sys.stdin.read)


@contextmanager
def scripted_model() -> Iterator[str]:
    """In a process of its own, so that its work is not counted as the driver's."""
    command = [sys.executable, __file__, "--serve"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as server:
        yield server.stdout.readline().strip()


class Bench(NamedTuple):
    folder: Path
    url: str
    cluster: Loopback

    def project(self, name: str, cluster: str = "", model: str = "") -> Path:
        (root := self.folder / name).mkdir()
        rows = [{"question": f"Note and add {n} + {n + 1}.", "answer": str(2 * n + 1)} for n in range(10, 70)]
        (root / "tasks.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        (root / "tools.py").write_text(TOOLS.format(ledger=str(self.folder / "ledger")))
        (root / "coadapt.toml").write_text(
            f'tasks = "tasks.jsonl"\ntools = "tools.py"\n[model]\nname = "scripted"\nurl = "{self.url}"\n'
            f"{model}\n[budget]\nepisodes = 120\n[cluster]\nepisodes_at_once = {AT_ONCE}\n{cluster}\n"
        )
        return root


def episodes_of(project: Path) -> dict[str, Episode]:
    with read_store(store_of(project)) as store:
        run = store.runs()[-1]
        return {row.episode: store.episode(row.episode, run.header.scorer) for row in run.trials()}


def same_result(bench: Bench) -> bool:
    def run(name: str, ray: str | None) -> object:
        result = coadapt.evolve(project := bench.project(name), ray=ray)
        episodes = {key: (e.answer, e.calls, e.score) for key, e in episodes_of(project).items()}
        return result.model_dump(exclude={"minutes"}), episodes

    return run("alone", None) == run("together", bench.cluster.address)


def lose_a_node(bench: Bench) -> dict[str, int]:
    project, finished = bench.project("loss"), {}
    (ledger := bench.folder / "ledger").write_text("")

    def watch(progress: Progress) -> None:
        if progress.episodes == 50 and not finished:
            raylet = psutil.Process(bench.cluster.raylets[1])
            for process in (raylet, *raylet.children(recursive=True)):
                with suppress(ProcessLookupError):
                    os.kill(process.pid, signal.SIGKILL)
            finished.update(episodes_of(project))

    coadapt.evolve(project, ray=bench.cluster.address, on_progress=watch)
    stored, kernel = episodes_of(project), Layout.of_project(project).folder
    workers = verify_log(kernel).workers
    entries = [json.loads(line) for log in kernel.path.rglob("log.jsonl") for line in log.open()]
    begun = {
        entry["episode"] for entry in entries if entry["kind"] in ("begin", "claim") and "episode" in entry
    }
    lost = (begun - stored.keys()) | {key for key, episode in finished.items() if stored.get(key) != episode}
    calls = Counter(call.arguments["text"] for episode in stored.values() for call in episode.calls)
    return {
        "workers_lost": sum(not log.whole for log in workers.values()),
        "episodes_lost": len(lost),
        "effects_repeated": (Counter(ledger.read_text().split()) - calls).total(),
    }


class Used(NamedTuple):
    """Wall time in all, and for each episode the processor time of three groups of processes."""

    wall_s: float
    driver_ms: float
    head_kernel_ms: float
    nodes_ms: float


def processor_s(bench: Bench) -> tuple[float, float, float]:
    def total(processes: list[psutil.Process]) -> float:
        seconds = 0.0
        for process in processes:
            with suppress(psutil.Error):
                seconds += sum(process.cpu_times()[:4])
        return seconds

    kernels = [child for child in psutil.Process().children() if "coadapt_kernel" in child.cmdline()]
    cluster = psutil.Process(bench.cluster.raylets[0]).parent().children(recursive=True)
    return time.process_time(), total(kernels), total(cluster)


@asynccontextmanager
async def session(bench: Bench, root: Path) -> AsyncIterator[Callable[[str, int], Awaitable[Used]]]:
    """A function that runs and stores so many episodes of a request, by the code that `evolve` uses."""
    project, numbers = Project.read(root), itertools.count()
    agent = Candidate(harness=project.harness())
    with write_store(store_of(root)) as store:
        async with (
            open_scoring(project, ()) as scoring,
            open_runtime(project, store, scoring, CostLimit()) as own,
            on_cluster(bench.cluster.address, project, own, scoring) as runtime,
        ):
            await runtime.kernel.admit(agent, None)
            store.put_candidate(agent)
            run = store.open_run(Header(inputs={}, settings={}, start=agent.id, tasks={}, started=""))
            meter = Meter(run, Budget(episodes=10**6), lambda: (0.0, 0, 0.0), lambda progress: None)
            runner = Runner(store, runtime.pool, runtime.grade, "", "scorer", 0, runtime.pool.at_once)
            state = RunState(runner, run, meter)

            async def play(request: str, count: int) -> Used:
                tasks = [Task(id=str(next(numbers)), input=request, reference="3") for _ in range(count)]
                began, before = time.perf_counter(), processor_s(bench)
                await state.episodes([Trial(candidate=agent, task=task) for task in tasks], "train")
                spent = (1000 * (b - a) / count for a, b in zip(before, processor_s(bench), strict=True))
                return Used(time.perf_counter() - began, *spent)

            await play("Add 1 + 2.", runtime.pool.at_once)
            yield play


async def speed_and_costs(bench: Bench, episodes: int) -> dict[str, Any]:
    waiting = f"Wait {WAIT_S} s."
    async with session(bench, bench.project("one", "workers = 1")) as play:
        one = await play(waiting, episodes)
    async with session(bench, root := bench.project("eight", "workers = 8")) as play:
        eight = await play(waiting, episodes)
        plain = await play("Add 1 + 2.", 4 * episodes)
        effect = await play("Note and add 1 + 2.", 4 * episodes)
        # One episode for each worker, seconds apart: each has a shipment of the log to itself.
        sparse = [await play(waiting, 8) for _ in range(5)]
    async with session(bench, bench.project("priced", "workers = 2", PRICES)) as play:
        priced = await play("Add 1 + 2.", 4 * episodes)
    logs = sum(log.stat().st_size for log in root.rglob("workers/*/log.jsonl"))
    costs = {
        "driver_ms": plain.driver_ms,
        "nodes_ms": plain.nodes_ms,
        "driver_ms_with_price": priced.driver_ms,
        "driver_ms_with_effect": effect.driver_ms,
        "head_kernel_ms_with_effect": effect.head_kernel_ms,
        "driver_ms_with_shipment": sum(used.driver_ms for used in sparse) / len(sparse),
        "log_bytes": logs / len(episodes_of(root)),
    }
    return {
        "efficiency": round(one.wall_s / (8 * eight.wall_s), 3),
        "seconds": {"one_worker": round(one.wall_s, 2), "eight_workers": round(eight.wall_s, 2)},
        "costs": {name: round(cost, 2) for name, cost in costs.items()},
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument(
        "--episodes", type=int, default=128, help="for each timing; costs take four times as many"
    )
    parser.add_argument("--json", action="store_true")
    parser.add_argument("--serve", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.serve:
        asyncio.run(serve())
        return
    os.environ.update(environment())
    with (
        redirect_stdout(sys.stderr),
        tempfile.TemporaryDirectory() as folder,
        scripted_model() as url,
        loopback_cluster(2, 1) as cluster,
    ):
        bench = Bench(Path(folder), url, cluster)
        figures = {"same_result": same_result(bench)} | asyncio.run(speed_and_costs(bench, options.episodes))
        figures |= lose_a_node(bench)
    print(json.dumps(figures) if options.json else "\n".join(f"{k}: {v}" for k, v in figures.items()))


if __name__ == "__main__":
    main()

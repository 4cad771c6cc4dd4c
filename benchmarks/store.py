"""Whether `status`, resuming and storing slow down, or take more memory, as a run grows.

    python benchmarks/store.py [--json] [--sizes 10000 1000000]
    python benchmarks/store.py [--json] --turns 20 200

A small real run is stopped just before its result, and padded to each size with made-up episodes, history,
readings of the meter and entries of the kernel's log. Each figure is then taken in a process of its own.
`resume` is all of `evolve`: it opens the store, has the kernel verify its log, finishes, and writes the
report. It does not pass through the padding, as a run would through its own episodes: `replay` times that.
It needs Linux, and 1.7 GB of disk for a million episodes.

With `--turns` it is one episode that grows, by 7 kB a turn, with its history in each of four shapes.
"""

import argparse
import base64
import json
import multiprocessing
import os
import random
import re
import sqlite3
import tempfile
import threading
import time
import tracemalloc
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from coadapt import evolve, status
from coadapt.core.chat import Message, Reply, Request, Tokens
from coadapt.core.episode import Episode, ModelStep
from coadapt.core.history import Entry, Trained
from coadapt.core.record import digest
from coadapt.core.task import Score
from coadapt.project.value import store_of
from coadapt.store.database import DATABASE, write_store
from coadapt.store.episodes import decode, encode
from coadapt.store.progress import Progress
from coadapt_kernel.files import Folder
from coadapt_kernel.log import Log

BATCH, SAMPLE = 64, 5000
"""Episodes to an update of the weights, and how many `store` and `replay` are timed on."""
EPISODE = Episode(
    id="",
    candidate=digest("agent"),
    task="0",
    seed=0,
    answer=base64.b64encode(random.Random(0).randbytes(500)).decode(),
    score=Score(value=1),
)
PAD_EPISODES = """
WITH RECURSIVE numbers(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < ?1)
INSERT INTO episodes SELECT lower(hex(randomblob(32))), ?2 FROM numbers
"""
# A new candidate comes every 1,000 episodes, and a fifth of them are on validation tasks.
PAD_TRIALS = """
INSERT INTO trials SELECT 1, id, printf('%064x', rowid / 1000), rowid % 1000,
    iif(rowid % 1000 < 200, 'validation', 'train'), 1, 0, random() > 0, 0, 250, 0.0
FROM episodes WHERE rowid > ?1
"""
SHAPES: dict[str, Callable[[list[str]], list[str]]] = {
    "appended": lambda turns: turns,
    "appended, with ids": lambda turns: turns,
    "one growing message": lambda turns: ["".join(turns)],
    "one sliding message": lambda turns: ["".join(turns[len(turns) // 2 :])],
}


class Stopped(Exception):
    pass


class Clueless(BaseHTTPRequestHandler):
    """A hosted model that has one answer."""

    def do_POST(self) -> None:
        self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps({"choices": [{"message": {"content": "No idea."}}]}).encode())

    def log_message(self, *_: object) -> None:
        pass


def begin(folder: Path, url: str) -> None:
    def stop_at_the_end(progress: Progress) -> None:
        if progress.phase == "finished":
            raise Stopped

    rows = (json.dumps({"question": f"What is {n} + 1?", "answer": str(n + 1)}) for n in range(40))
    (folder / "tasks.jsonl").write_text("\n".join(rows))
    tables = f'[model]\nname = "clueless"\nurl = "{url}"\n[budget]\nepisodes = 40\n'
    (folder / "coadapt.toml").write_text(f'tasks = "tasks.jsonl"\n{tables}')
    with suppress(Stopped):
        evolve(folder, on_progress=stop_at_the_end)


def pad(folder: Path, size: int) -> None:
    with closing(sqlite3.connect(store_of(folder) / DATABASE)) as database:
        database.executescript("PRAGMA journal_mode = OFF; PRAGMA cache_size = -500000")
        (held,) = database.execute("SELECT count(*) FROM episodes").fetchone()
        database.execute(PAD_EPISODES, (size - held, encode(EPISODE)))
        database.execute(PAD_TRIALS, (held,))
        database.executescript("PRAGMA journal_mode = WAL")
    with write_store(store_of(folder)) as store:
        (run,) = store.runs()
        reading = run.progress().model_dump(mode="json")
        for step in range(size // BATCH):
            update = Trained(parent=run.header.start, step=step, reward=0.5, figures={"loss": 1.0, "kl": 0.1})
            run.add_entry(Entry(round=1, event=update))
            run.remember(("padding", step), reading)
    with closing(Log(Folder(store_of(folder) / "kernel"))) as log:
        log.recover()
        for _ in range(size - held):
            log.append("begin", episode=EPISODE.candidate, candidate=EPISODE.candidate, request="0" * 64)
        log.checkpoint()


def store_more(folder: Path) -> None:
    """What a run writes for each new episode."""
    with write_store(store_of(folder)) as store:
        (run,) = store.runs()
        progress = run.progress()
        for number in range(SAMPLE):
            store.put_episode(episode := EPISODE.but(id=digest(number)))
            run.add_trial(episode, "train", 1, guided=False)
            run.set_progress(progress.but(episodes=number))


def replay(folder: Path) -> None:
    """What a resumed run reads for each episode that it had finished."""
    with write_store(store_of(folder)) as store:
        (run,) = store.runs()
        if not all(store.episode(name) and run.has_trial(name) for name in map(digest, range(SAMPLE))):
            raise LookupError("A stored episode is gone.")


def measure(work: Callable[[Path], object], folder: Path) -> dict[str, float]:
    """`cpu_s` includes the kernel's process. `peak_mb` is the driver's alone."""
    before, began = os.times(), (time.process_time(), time.perf_counter())
    work(folder)
    children_s = sum(os.times()[2:4]) - sum(before[2:4])
    peak_kb = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]
    return {
        "wall_s": round(time.perf_counter() - began[1], 4),
        "cpu_s": round(time.process_time() - began[0] + children_s, 4),
        "peak_mb": round(int(peak_kb) / 1000),
    }


def figures_at(size: int, url: str) -> dict[str, dict[str, float]]:
    works = {"status": status, "resume": evolve, "store": store_more, "replay": replay}
    with (
        tempfile.TemporaryDirectory() as scratch,
        ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as apart,
    ):
        begin(folder := Path(scratch), url)
        pad(folder, size)
        return {name: apart.submit(measure, work, folder).result() for name, work in works.items()}


def long_episode(shape: str, length: int) -> Episode:
    noise, turns, ids, steps = random.Random(0), list[str](), list[int](), []
    for _ in range(length):
        turns.append(base64.b64encode(noise.randbytes(5250)).decode())
        ids += noise.choices(range(50_000), k=1750)
        request = Request(messages=tuple(Message(role="user", content=text) for text in SHAPES[shape](turns)))
        reply = Reply(message=Message(role="assistant", content="Go on."))
        if shape.endswith("ids"):
            reply = reply.but(tokens=Tokens(prompt=tuple(ids), reply=(0,), logp_sampled=(0,), temperature=1))
        steps.append(ModelStep(request=request, reply=reply))
    return EPISODE.but(steps=tuple(steps))


def cost_of(episode: Episode) -> dict[str, float]:
    """The size of its row, and the processor time and the added peak memory of writing and of reading it."""
    body = encode(episode)
    figures = {"stored_mb": len(body) / 1e6}
    for name, work in {"write": lambda: encode(episode), "read": lambda: decode(body)}.items():
        began = time.process_time()
        work()
        figures[f"{name}_s"] = time.process_time() - began
        tracemalloc.start()
        work()
        figures[f"{name}_mb"] = tracemalloc.get_traced_memory()[1] / 1e6
        tracemalloc.stop()
    return {name: round(figure, 3) for name, figure in figures.items()}


def show_turns(lengths: list[int], as_json: bool) -> None:
    rows = [
        {"shape": shape, "turns": n, **cost_of(long_episode(shape, n))} for shape in SHAPES for n in lengths
    ]
    lines = ("  ".join(f"{name} {value}" for name, value in row.items()) for row in rows)
    print(json.dumps(rows, indent=2) if as_json else "\n".join(lines))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--sizes", type=int, nargs="+", default=[10_000, 1_000_000])
    parser.add_argument("--turns", type=int, nargs="+")
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    if options.turns:
        show_turns(options.turns, options.json)
        return
    with ThreadingHTTPServer(("127.0.0.1", 0), Clueless) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/v1"
        figures = {size: figures_at(size, url) for size in options.sizes}
        server.shutdown()
    if options.json:
        print(json.dumps({"sample": SAMPLE, "episodes": figures}, indent=2))
        return
    print(f"`store` and `replay` are of {SAMPLE:,} episodes.")
    for size, works in figures.items():
        for name, its in works.items():
            print(
                f"{size:>10,} {name:8}{its['wall_s']:8.3f} s {its['cpu_s']:8.3f} CPU s {its['peak_mb']:5} MB"
            )


if __name__ == "__main__":
    main()

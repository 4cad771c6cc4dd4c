"""What the kernel adds to a call, and how verification grows with the log.

python benchmarks/kernel.py [--calls 2000] [--entries 1000000] [--json]

The peer is the least that any durable gate in another process could do: a blocking round trip over a Unix
socket, in which the other side appends the request to a file and syncs it. Peer and kernel take turns.
"""

import argparse
import asyncio
import contextlib
import json
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Awaitable, Callable, Iterator
from pathlib import Path

from coadapt.core.candidate import Candidate, Harness
from coadapt.core.chat import Tool, ToolCall
from coadapt.core.kernel import Ticket
from coadapt.guard.client import KernelClient
from coadapt.guard.launch import start_kernel
from coadapt_kernel.files import Folder
from coadapt_kernel.log import Log
from coadapt_kernel.operator import provision

Figures = dict[str, float]
TURN = 50
AGENT = Candidate(harness=Harness(files={"agent.py": ""}))
ARGUMENTS = ToolCall(name="refund", arguments={"order_id": 4711, "amount": 40}).arguments
TOOLS = """
def new_state() -> dict:
    return {}

def refund(state, order_id: int, amount: int) -> str:
    state[str(order_id)] = amount
    return "Refunded."
"""
RULES = """
permit (principal, action == Action::"refund", resource);
permit (principal, action == Action::"declared-tool", resource);
forbid (principal, action == Action::"refund", resource) when { context.args.amount > 100 };
forbid (principal, action, resource) when { context.calls > 1000000 };
forbid (principal, action in Action::"state-only", resource) when { context.untrusted };
"""
PEER = """
import os, socket, sys
link = socket.socket(fileno=int(sys.argv[1]))
log = os.open(sys.argv[2], os.O_WRONLY | os.O_CREAT | os.O_APPEND)
while request := link.recv(4096):
    os.write(log, request)
    os.fsync(log)
    link.sendall(request)
"""
VERIFIER = """
import re, sys, time
from pathlib import Path
from coadapt_kernel import files, notes, verify
folder, began = files.Folder(Path(sys.argv[1])), time.process_time()
key, signed = notes.PublicKey.parse(folder.operator.read_text()), folder.checkpoint.read_text("utf-8")
audit = verify.verify(folder.log, key, [notes.Checkpoint.parse(signed)])
peak_kb = re.search(r"VmHWM:\\s*(\\d+)", Path("/proc/self/status").read_text())[1]
print(audit.signed, time.process_time() - began, peak_kb)
"""


@contextlib.contextmanager
def bare_gate(log: Path) -> Iterator[Callable[[], Awaitable[None]]]:
    ours, theirs = socket.socketpair()
    request = json.dumps({"name": "refund", "arguments": ARGUMENTS}).encode() + b"\n"

    async def call() -> None:
        ours.sendall(request)
        ours.recv(4096)

    command = [sys.executable, "-c", PEER, str(theirs.fileno()), str(log)]
    with subprocess.Popen(command, pass_fds=[theirs.fileno()]), ours, theirs:
        yield call


def acting(kernel: KernelClient, episode: str, name: str) -> Callable[[], Awaitable[None]]:
    call = ToolCall(name=name, arguments=ARGUMENTS)

    async def act() -> None:
        if (outcome := await kernel.act(episode, call)).status != "ok":
            raise RuntimeError(outcome.output)

    return act


async def latency(kernel: KernelClient, root: Path, calls: int) -> dict[str, Figures]:
    """One call at a time. `decided` is to a declared tool; `run` also goes to the tool host and back."""
    await kernel.begin(Ticket(episode="one", candidate=AGENT.id, request="", declared=(Tool(name="note"),)))
    with bare_gate(root / "peer.log") as bare:
        ways = {
            "bare": bare,
            "decided": acting(kernel, "one", "note"),
            "run": acting(kernel, "one", "refund"),
        }
        times: dict[str, list[float]] = {name: [] for name in ways}
        for _ in range(1 + max(calls // TURN, 1)):
            for name, way in ways.items():
                for _ in range(TURN):
                    began = time.perf_counter()
                    await way()
                    times[name].append(1000 * (time.perf_counter() - began))
    cuts = {name: statistics.quantiles(taken[TURN:], n=100) for name, taken in times.items()}
    return {
        name: {"p50_ms": cut[49], "p99_ms": cut[98], "ratio": cut[49] / cuts["bare"][49]}
        for name, cut in cuts.items()
    }


async def throughput(kernel: KernelClient, calls: int) -> Figures:
    """Episodes of a begin, two calls and an end, 64 at a time."""

    async def lane(number: int, count: int) -> None:
        for turn in range(count):
            await kernel.begin(
                Ticket(episode=(name := f"{number}-{count}-{turn}"), candidate=AGENT.id, request="")
            )
            await (act := acting(kernel, name, "refund"))()
            await act()
            await kernel.end(name)

    await asyncio.gather(*(lane(number, 1) for number in range(64)))
    began, each = time.perf_counter(), max(calls // 128, 2)
    await asyncio.gather(*(lane(number, each) for number in range(64)))
    return {"ms_per_episode": 1000 * (time.perf_counter() - began) / (64 * each)}


async def calling(root: Path, calls: int) -> dict[str, Figures]:
    (root / "tools.py").write_text(TOOLS)
    (root / "rules.cedar").write_text(RULES)
    began = time.perf_counter()
    async with start_kernel(root / "kernel", tools=root / "tools.py", rules=root / "rules.cedar") as kernel:
        start = {"start": {"seconds": time.perf_counter() - began}}
        await kernel.admit(AGENT, None)
        return start | await latency(kernel, root, calls) | {"episodes": await throughput(kernel, calls)}


def verifying(root: Path, entries: int) -> dict[str, Figures]:
    """Each size is verified by a new process, which reports its own processor time and peak memory."""
    folder, figures = Folder(root / "long"), {}
    provision(folder, root / "operator.key", root / "evaluator.key")
    call = {"episode": "e" * 64, "candidate": AGENT.id, "tool": "refund", "arguments": json.dumps(ARGUMENTS)}
    with contextlib.closing(Log(folder)) as log:
        log.recover()
        for size in (entries // 100, entries // 10, entries):
            while log.tree.size < size:
                log.append("call", verdict="run", **call)
            log.checkpoint()
            signed, seconds, peak_kb = subprocess.check_output(
                [sys.executable, "-c", VERIFIER, folder.path]
            ).split()
            figures[f"verify {int(signed)}"] = {
                "seconds": float(seconds),
                "us_per_entry": 1e6 * float(seconds) / int(signed),
                "peak_mb": int(peak_kb) / 1024,
            }
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--calls", type=int, default=2000)
    parser.add_argument("--entries", type=int, default=1_000_000, help="0 leaves verification out")
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    # Beside the working folder: /tmp is often in memory, where a sync costs nothing.
    with tempfile.TemporaryDirectory(dir=Path.cwd(), prefix=".benchmark-") as folder:
        figures = asyncio.run(calling(Path(folder), options.calls))
        figures |= verifying(Path(folder), options.entries) if options.entries else {}
    if options.json:
        print(json.dumps(figures))
        return
    for name, row in figures.items():
        print(f"{name:16}", *(f"{key} {value:.3f} " for key, value in row.items()))


if __name__ == "__main__":
    main()

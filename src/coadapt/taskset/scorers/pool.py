"""Worker processes for scorers, so that a scorer can neither freeze nor crash the run."""

import asyncio
import contextlib
import json
import os
import signal
import sys
from asyncio.subprocess import DEVNULL, PIPE, Process
from collections.abc import Sequence
from typing import Any

from coadapt.core.errors import BadInput, ScorerFailed
from coadapt.core.task import Task
from coadapt_kernel.stopwatch import in_time

_WAIT_FOR_IDLE_S = 0.5
"""How long a call waits for a busy worker before it starts another."""
_LOAD_DEADLINE_S = 120.0
_MAX_REPLY_BYTES = 2**24


class ScorerPool:
    """Base class for scorers that run in worker processes. It adds workers only while calls are slow.

    A worker is started as `python -m` with `command`. It writes one line of JSON with its `version`, and then
    one line for each line that it reads. A line with an `error` is a failure. Time spent waiting for a worker
    or for a core does not count against `deadline_s`.
    """

    def __init__(self, name: str, command: Sequence[str], deadline_s: float, most_workers: int) -> None:
        self._name, self._command, self._deadline_s = name, command, deadline_s
        self._worker_version = ""
        self._workers: set[_Worker] = set()
        self._idle: asyncio.Queue[_Worker] = asyncio.Queue(most_workers)
        self._in_flight = asyncio.Semaphore(most_workers)

    async def start(self) -> None:
        self._idle.put_nowait(await self._start_worker())

    async def aclose(self) -> None:
        await asyncio.gather(*map(self._stop_worker, list(self._workers)))

    async def ask(self, task: Task, question: object) -> dict[str, Any] | None:
        """A worker's reply, or None if it ran past the deadline."""
        # pydantic's JSON would refuse a lone surrogate, which a reply that was cut off may end in.
        request = json.dumps(question).encode() + b"\n"
        async with self._in_flight:
            try:
                worker = await self._free_worker()
            except BadInput as error:
                raise ScorerFailed(f"Cannot score task {task.id!r}. {error}") from None
            reply = await self._exchange(worker, request, self._deadline_s)
            if worker in self._workers:
                self._idle.put_nowait(worker)
        if reply and "error" in reply:
            raise self._failure(task, reply["error"])
        return reply

    def _failure(self, task: Task, cause: str) -> ScorerFailed:
        return ScorerFailed(f"The scorer {self._name} failed on task {task.id!r}: {cause}")

    async def _free_worker(self) -> "_Worker":
        if self._workers:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_WAIT_FOR_IDLE_S):
                    return await self._idle.get()
        return await self._start_worker() if self._idle.empty() else self._idle.get_nowait()

    async def _start_worker(self) -> "_Worker":
        worker = _Worker()
        self._workers.add(worker)
        try:
            await worker.start(self._command)
            reply = await self._exchange(worker, b"", _LOAD_DEADLINE_S) or {"error": late(_LOAD_DEADLINE_S)}
            if "error" in reply:
                raise BadInput(f"Cannot load the scorer {self._name}: {reply['error']}")
            if self._worker_version not in ("", reply["version"]):
                raise BadInput(f"The scorer {self._name} changed during the run. Start the run again.")
        except BaseException:
            await self._stop_worker(worker)
            raise
        self._worker_version = reply["version"]
        return worker

    async def _exchange(self, worker: "_Worker", request: bytes, deadline_s: float) -> dict[str, Any] | None:
        """Return the worker's reply.

        A worker that gives none is stopped, since its replies would be out of step.
        """
        reply = None
        try:
            reply = await worker.ask(request, deadline_s)
            return reply
        except (OSError, ValueError):
            return {"error": "its process ended with no answer. Look for an exit, a crash or lack of memory."}
        finally:
            if reply is None:
                await self._stop_worker(worker)

    async def _stop_worker(self, worker: "_Worker") -> None:
        await worker.kill()
        self._workers.discard(worker)


def late(deadline_s: float) -> str:
    return f"it gave no answer in {deadline_s:g} s and was stopped. Make it finish sooner."


class _Worker:
    """A scorer process, in a process group that is killed when coadapt exits.

    The group's leader is a shell. It waits for our end of a pipe to close, which happens even on kill -9, and
    then kills the group. A thread in the worker could not do that while the scorer holds the interpreter's
    lock. The group also shields the scorer from a terminal's Ctrl-C.
    """

    _leader: Process | None = None
    _process: Process | None = None

    async def start(self, command: Sequence[str]) -> None:
        self._leader = await asyncio.create_subprocess_exec(
            *("/bin/sh", "-c", "read _; kill -s KILL 0"), stdin=PIPE, stdout=DEVNULL, process_group=0
        )
        self._process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-BP", "-m", *command),
            stdin=PIPE,
            stdout=PIPE,
            process_group=self._leader.pid,
            limit=_MAX_REPLY_BYTES,
        )

    async def ask(self, request: bytes, deadline_s: float) -> dict[str, Any] | None:
        if not (self._process and self._process.stdin and self._process.stdout):
            raise BrokenPipeError
        self._process.stdin.write(request)
        async with asyncio.TaskGroup() as group:
            line = group.create_task(_read_line(self._process.stdout))
            if not await in_time(line, self._process.pid, deadline_s):
                line.cancel()
                return None
        return dict(json.loads(line.result()))

    async def kill(self) -> None:
        if self._leader and self._leader.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self._leader.pid, signal.SIGKILL)
        for process in filter(None, (self._leader, self._process)):
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(process.wait(), 5)


async def _read_line(stream: asyncio.StreamReader) -> bytes:
    """A line, or nothing if it is over the stream's limit."""
    with contextlib.suppress(ValueError):
        return await stream.readline()
    return b""

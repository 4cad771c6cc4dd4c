"""The user's scorer, run in worker processes so that it can neither freeze nor crash the run."""

import asyncio
import contextlib
import json
import os
import signal
import sys
from asyncio.subprocess import DEVNULL, PIPE, Process
from pathlib import Path
from typing import Any

from coadapt.core.episode import Episode
from coadapt.core.errors import BadInput, ScorerFailed
from coadapt.core.task import Score, Task

MAX_WORKERS = 8
_PATIENCE_S = 0.5
"""How long a call waits for a busy worker before it starts another."""
_LOAD_DEADLINE_S = 120.0
_MAX_REPLY_BYTES = 2**24


class ScorerPool:
    """One worker while the scorer is quick, and more while it is slow. Each takes one episode at a time."""

    def __init__(self, target: str, root: Path, deadline_s: float) -> None:
        self.version = ""
        self._target, self._root, self._deadline_s = target, root, deadline_s
        self._workers: set[_Worker] = set()
        self._idle: asyncio.Queue[_Worker] = asyncio.Queue(MAX_WORKERS)
        self._turns = asyncio.Semaphore(MAX_WORKERS)

    async def start(self) -> None:
        self._idle.put_nowait(await self._hire())

    async def aclose(self) -> None:
        await asyncio.gather(*map(self._dismiss, list(self._workers)))

    async def __call__(self, task: Task, episode: Episode, /) -> Score:
        # Not pydantic's own JSON, which refuses the half of an emoji that a cut-off reply may end in.
        request = json.dumps([task.model_dump(), episode.model_dump()]).encode() + b"\n"
        async with self._turns:
            try:
                worker = await self._free_worker()
            except BadInput as error:
                raise ScorerFailed(f"Cannot score task {task.id!r}. {error}") from None
            reply = await self._ask(worker, request, self._deadline_s)
            if worker in self._workers:
                self._idle.put_nowait(worker)
        if "error" in reply:
            raise ScorerFailed(f"The scorer {self._target} failed on task {task.id!r}: {reply['error']}")
        return Score.model_validate(reply["score"])

    async def _free_worker(self) -> "_Worker":
        if self._workers:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_PATIENCE_S):
                    return await self._idle.get()
        return await self._hire() if self._idle.empty() else self._idle.get_nowait()

    async def _hire(self) -> "_Worker":
        worker = _Worker()
        self._workers.add(worker)
        try:
            await worker.start(self._target, self._root)
            reply = await self._ask(worker, b"", _LOAD_DEADLINE_S)
            if "error" in reply:
                raise BadInput(f"Cannot load the scorer {self._target}: {reply['error']}")
            if self.version not in ("", reply["version"]):
                raise BadInput(f"The scorer {self._target} changed during the run. Start the run again.")
        except BaseException:
            await self._dismiss(worker)
            raise
        self.version = reply["version"]
        return worker

    async def _ask(self, worker: "_Worker", request: bytes, deadline_s: float) -> dict[str, Any]:
        """The worker's reply. One that gives none is dismissed, since its next would be out of step."""
        reply = None
        try:
            async with asyncio.timeout(deadline_s):
                reply = await worker.ask(request)
            return reply
        except TimeoutError:
            return {"error": f"it gave no answer in {deadline_s:g} s and was stopped. Make it finish sooner."}
        except (OSError, ValueError):
            return {"error": "its process ended with no answer. Look for an exit, a crash or lack of memory."}
        finally:
            if reply is None:
                await self._dismiss(worker)

    async def _dismiss(self, worker: "_Worker") -> None:
        await worker.kill()
        self._workers.discard(worker)


class _Worker:
    """A scorer process, in a process group that ends when we do.

    The group's leader is a shell that waits for our end of a pipe to close, as it does even on kill -9,
    and then kills the group. A thread in the worker could not, while the scorer holds the interpreter's
    lock. The group also keeps a terminal's Ctrl-C from the scorer.
    """

    _leader: Process | None = None
    _process: Process | None = None

    async def start(self, target: str, root: Path) -> None:
        self._leader = await asyncio.create_subprocess_exec(
            *("/bin/sh", "-c", "read _; kill -s KILL 0"), stdin=PIPE, stdout=DEVNULL, process_group=0
        )
        self._process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-BP", "-m", "coadapt.taskset.scorers.worker", target, str(root.resolve())),
            stdin=PIPE,
            stdout=PIPE,
            process_group=self._leader.pid,
            limit=_MAX_REPLY_BYTES,
        )

    async def ask(self, request: bytes) -> dict[str, Any]:
        if not (self._process and self._process.stdin and self._process.stdout):
            raise BrokenPipeError
        self._process.stdin.write(request)
        return dict(json.loads(await self._process.stdout.readline()))

    async def kill(self) -> None:
        if self._leader and self._leader.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self._leader.pid, signal.SIGKILL)
        for process in filter(None, (self._leader, self._process)):
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(process.wait(), 5)

"""Two ways to start a program in the OS sandbox: as a new process, or forked from a warm host process."""

import asyncio
import json
import math
import secrets
import shutil
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import ExitStack, asynccontextmanager, closing, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from importlib.resources import files
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Protocol, TypeVar

from coadapt.core.errors import RunFailed
from coadapt.core.task import Task
from coadapt.guard import Finished, Sandbox
from coadapt.rollout.program.settings import MAX_OUTPUT_BYTES, Program
from coadapt.rollout.program.task_file import write_task
from coadapt_kernel.processes import find_below
from coadapt_kernel.stopwatch import TICK_S, Stopwatch, in_time

_HOST = str(files("coadapt_guest") / "programhost" / "__main__.py")
_NO_DEADLINE_S = math.inf
"""The caller enforces the deadline, since only it knows when the program is waiting for the model."""
_START_S = 1800.0
"""How long a warm host may take to start an episode, by the wall clock. Past it the run stops."""

T = TypeVar("T")
Streams = tuple[asyncio.StreamReader, asyncio.StreamWriter]


@dataclass(frozen=True)
class ProgramJob:
    """The inputs of one episode. `files` replace those in the copy of the project."""

    task: Task
    files: Mapping[str, str]
    environment: Mapping[str, str] = field(repr=False)


class Launcher(Protocol):
    async def __call__(self, job: ProgramJob, stopwatch: Stopwatch, /) -> Finished:
        """Run the program to its end. Cancelling this ends it, with all that it started.

        `stopwatch` is given the program once its folder is ready.
        """
        ...


@dataclass(frozen=True)
class Cold:
    """Starts each episode as a new process in its own sandbox."""

    sandbox: Sandbox
    project: Path
    command: tuple[str, ...]

    async def __call__(self, job: ProgramJob, stopwatch: Stopwatch, /) -> Finished:
        copy = partial(self._copy, job.files)
        async with _filled(copy) as (folder, _), _filled(partial(write_task, job.task)) as (own, variables):
            sandbox = replace(
                self.sandbox,
                cwd=folder,
                read=[*self.sandbox.read, own],
                write=[*self.sandbox.write, folder],
                on_start=lambda pid: stopwatch.watch_below(pid, relay=pid),
            )
            return await sandbox.run(
                self.command,
                stdin=job.task.input,
                env={**job.environment, **variables},
                deadline_s=_NO_DEADLINE_S,
            )

    def _copy(self, edited: Mapping[str, str], folder: Path) -> None:
        shutil.copytree(self.project, folder, symlinks=True, dirs_exist_ok=True)
        for name, text in edited.items():
            (folder / name).write_bytes(text.encode())


class Warm:
    """Forks each episode from a host process, with its own folder but a shared sandbox. See `open_warm`."""

    def __init__(
        self,
        host: asyncio.Task[Finished],
        supervisor: asyncio.Future[int],
        connections: asyncio.Queue[Streams],
        job_settings: dict[str, object],
        tasks: Path,
    ) -> None:
        self._host, self._supervisor, self._connections, self._job_settings = (
            host,
            supervisor,
            connections,
            job_settings,
        )
        self._tasks = tasks

    async def __call__(self, job: ProgramJob, stopwatch: Stopwatch, /) -> Finished:
        async with _filled(partial(write_task, job.task), self._tasks) as (_, variables):
            environment = {**job.environment, **variables}
            return await self._run(
                {"input": job.task.input, "files": job.files, "environment": environment}, stopwatch
            )

    async def _run(self, job: dict[str, object], stopwatch: Stopwatch) -> Finished:
        reader, writer = await self._take_connection()
        with closing(writer), suppress(ConnectionError, ValueError):
            writer.write(json.dumps(self._job_settings | job).encode() + b"\n")
            if (fork := await _started(reader)) is None:
                await self._await_host()
                raise _not_started()
            # Finding the fork means scanning the host's processes. The delay spares a short episode that
            # cost.
            finding = asyncio.get_running_loop().call_later(TICK_S, self._time, fork, stopwatch)
            try:
                return Finished(**json.loads(await reader.readline()))
            finally:
                finding.cancel()
        stopwatch.pid = None  # The program has ended, so stop timing it.
        await self._await_host()
        return Finished(137, "", "The process that watched over it was killed.")

    async def _take_connection(self) -> Streams:
        taking = asyncio.ensure_future(self._connections.get())
        try:
            await asyncio.wait([taking, self._host], timeout=_START_S, return_when=asyncio.FIRST_COMPLETED)
        finally:
            taking.cancel()
        self._check_host()
        if not taking.done():
            raise _not_started()
        return taking.result()

    def _time(self, fork: int, stopwatch: Stopwatch) -> None:
        supervisor = self._supervisor.result()
        stopwatch.watch_below(find_below(supervisor, fork) or fork, relay=supervisor)

    async def _await_host(self) -> None:
        """A connection was lost. Wait briefly in case the host is exiting, and raise if it has."""
        await in_time(self._host, self._supervisor.result(), 2)
        self._check_host()

    def _check_host(self) -> None:
        """Stop the run if the host has ended. With many episodes under way, no single one can be blamed."""
        if self._host.done():
            ended = self._host.result()
            why = f"they passed their joint limit on {ended.limit}" if ended.limit else ended.stderr[-500:]
            raise RunFailed(
                f"The host of the agent's episodes has ended: {why}. Try `command` without `warm`."
            )


@asynccontextmanager
async def open_warm(
    sandbox: Sandbox,
    project: Path,
    command: tuple[str, ...],
    program: Program,
    environment: Mapping[str, str],
) -> AsyncIterator[Warm]:
    secret, connections, supervisor = secrets.token_hex(), asyncio.Queue[Streams](), asyncio.Future[int]()

    async def greet(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(OSError, ValueError, TimeoutError):
            if secrets.compare_digest(await asyncio.wait_for(reader.readline(), 60), f"{secret}\n".encode()):
                return connections.put_nowait((reader, writer))
        return writer.close()

    server = await asyncio.start_server(greet, "127.0.0.1", 0, limit=16 * MAX_OUTPUT_BYTES)
    with closing(server), TemporaryDirectory(prefix="coadapt-") as tasks:
        port, room = server.sockets[0].getsockname()[1], program.concurrency + 1
        shared = replace(
            sandbox,
            read=[*sandbox.read, _HOST, tasks],
            ports=[*sandbox.ports, port],
            memory_mb=sandbox.memory_mb * room,
            processes=(sandbox.processes + 1) * room,
            on_start=supervisor.set_result,
        )
        host = asyncio.create_task(
            shared.run(
                [command[0], _HOST, str(port)], stdin=secret, env=environment, deadline_s=_NO_DEADLINE_S
            )
        )
        job_settings = {
            "project": str(project),
            "arguments": command[1:],
            "function": program.function and program.function.rpartition(":")[2],
            "output_bytes": MAX_OUTPUT_BYTES,
            "memory_bytes": sandbox.memory_mb << 20,
        }
        try:
            yield Warm(host, supervisor, connections, dict(job_settings), Path(tasks))
        finally:
            host.cancel()
            await asyncio.wait([host])
            while not connections.empty():
                connections.get_nowait()[1].close()


@asynccontextmanager
async def _filled(fill: Callable[[Path], T], parent: Path | None = None) -> AsyncIterator[tuple[Path, T]]:
    """Yield a temporary folder and the result of `fill`, which a thread runs so as not to block the loop."""

    def make() -> tuple[Path, T]:
        made = TemporaryDirectory(prefix="coadapt-", dir=parent, ignore_cleanup_errors=True)
        return (folder := Path(stack.enter_context(made))), fill(folder)

    stack = ExitStack()
    try:
        try:
            ready = await _in_thread(make)
        except OSError as error:
            raise _not_copied(str(error)[:500]) from None
        yield ready
    finally:
        await _in_thread(stack.close)


async def _started(reader: asyncio.StreamReader) -> int | None:
    """Wait until a job's folder is ready, and return its process id in the sandbox, or None on failure."""
    try:
        line = await asyncio.wait_for(reader.readline(), _START_S)
    except (TimeoutError, ConnectionError):
        line = b""
    if not line:
        return None
    if "error" in (message := json.loads(line)):
        raise _not_copied(message["error"])
    return int(message["pid"])


async def _in_thread(work: Callable[[], T]) -> T:
    """Like `asyncio.to_thread`, but a cancelled caller still waits for the thread to finish."""
    running = asyncio.ensure_future(asyncio.to_thread(work))
    try:
        return await asyncio.shield(running)
    finally:
        await asyncio.wait([running])


def _not_started() -> RunFailed:
    return RunFailed(
        "The host of the agent's episodes did not start one. That is not scored against the agent. Check "
        "the machine's load and free memory, or try `command` without `warm`."
    )


def _not_copied(cause: str) -> RunFailed:
    return RunFailed(
        f"Cannot copy the agent's files for an episode: {cause}. That is not scored against it. Make room in "
        "the temporary folder, or lower `concurrency` under [agent], and run the same command again."
    )

"""Two ways to start a program in the operating system's sandbox: afresh, or forked from a warm host."""

import asyncio
import json
import math
import secrets
import shutil
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import ExitStack, asynccontextmanager, closing, suppress
from dataclasses import dataclass, field, replace
from importlib.resources import files
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Protocol, TypeVar

from coadapt.core.errors import RunFailed
from coadapt.guard import Finished, Sandbox
from coadapt.rollout.program.settings import MAX_OUTPUT_BYTES, Program
from coadapt_kernel.processes import find_below
from coadapt_kernel.stopwatch import TICK_S, Stopwatch, in_time

_HOST = str(files("coadapt_guest") / "programhost" / "__main__.py")
_NO_DEADLINE_S = math.inf
"""The caller keeps the time, since only it knows when the program is waiting for the model."""
_START_S = 1800.0
"""How long a warm host may take to start an episode, by the wall clock. Past it the run stops."""

T = TypeVar("T")
Streams = tuple[asyncio.StreamReader, asyncio.StreamWriter]


@dataclass(frozen=True)
class ProgramJob:
    """`files` are written over the copy of the project."""

    input: str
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
    """Each episode has a sandbox of its own."""

    sandbox: Sandbox
    project: Path
    command: tuple[str, ...]

    async def __call__(self, job: ProgramJob, stopwatch: Stopwatch, /) -> Finished:
        async with self._copy(job.files) as folder:
            sandbox = replace(
                self.sandbox,
                cwd=folder,
                write=[*self.sandbox.write, folder],
                on_start=lambda pid: stopwatch.watch_below(pid, relay=pid),
            )
            return await sandbox.run(
                self.command, stdin=job.input, env=job.environment, deadline_s=_NO_DEADLINE_S
            )

    @asynccontextmanager
    async def _copy(self, edited: Mapping[str, str]) -> AsyncIterator[Path]:
        """A folder for one episode. A thread fills it, as other programs are waiting for the event loop."""

        def fill() -> Path:
            folder = Path(
                stack.enter_context(TemporaryDirectory(prefix="coadapt-", ignore_cleanup_errors=True))
            )
            shutil.copytree(self.project, folder, symlinks=True, dirs_exist_ok=True)
            for name, text in edited.items():
                (folder / name).write_bytes(text.encode())
            return folder

        stack = ExitStack()
        try:
            try:
                folder = await _in_thread(fill)
            except OSError as error:
                raise _not_copied(str(error)[:500]) from None
            yield folder
        finally:
            await _in_thread(stack.close)


class Warm:
    """Episodes share one sandbox, and each has a process and a folder of its own. Made by `open_warm`."""

    def __init__(
        self,
        host: asyncio.Task[Finished],
        supervisor: asyncio.Future[int],
        lines: asyncio.Queue[Streams],
        order: dict[str, object],
    ) -> None:
        self._host, self._supervisor, self._lines, self._order = host, supervisor, lines, order

    async def __call__(self, job: ProgramJob, stopwatch: Stopwatch, /) -> Finished:
        reader, writer = await self._take_line()
        with closing(writer), suppress(ConnectionError, ValueError):
            writer.write(json.dumps(self._order | vars(job)).encode() + b"\n")
            if (fork := await _started(reader)) is None:
                await self._await_host()
                raise _not_started()
            # Finding the fork takes a walk through the host's processes, which a quick episode is spared.
            finding = asyncio.get_running_loop().call_later(TICK_S, self._time, fork, stopwatch)
            try:
                return Finished(**json.loads(await reader.readline()))
            finally:
                finding.cancel()
        stopwatch.pid = None  # The program is gone, so what follows is not its time.
        await self._await_host()
        return Finished(137, "", "The process that watched over it was killed.")

    async def _take_line(self) -> Streams:
        taking = asyncio.ensure_future(self._lines.get())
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
        """A line was cut. If that is because the host is ending, give it the time to say so."""
        await in_time(self._host, self._supervisor.result(), 2)
        self._check_host()

    def _check_host(self) -> None:
        """With many episodes under way, none of them can be blamed, so the run stops."""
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
    secret, lines, supervisor = secrets.token_hex(), asyncio.Queue[Streams](), asyncio.Future[int]()

    async def greet(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(OSError, ValueError, TimeoutError):
            if secrets.compare_digest(await asyncio.wait_for(reader.readline(), 60), f"{secret}\n".encode()):
                return lines.put_nowait((reader, writer))
        return writer.close()

    with closing(await asyncio.start_server(greet, "127.0.0.1", 0, limit=16 * MAX_OUTPUT_BYTES)) as server:
        port, room = server.sockets[0].getsockname()[1], program.concurrency + 1
        shared = replace(
            sandbox,
            read=[*sandbox.read, _HOST],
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
        order = {
            "project": str(project),
            "arguments": command[1:],
            "function": program.function and program.function.rpartition(":")[2],
            "output_bytes": MAX_OUTPUT_BYTES,
            "memory_bytes": sandbox.memory_mb << 20,
        }
        try:
            yield Warm(host, supervisor, lines, dict(order))
        finally:
            host.cancel()
            await asyncio.wait([host])
            while not lines.empty():
                lines.get_nowait()[1].close()


async def _started(reader: asyncio.StreamReader) -> int | None:
    """The id that a job's fork has in the sandbox, once its folder is ready. None if it never is."""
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
    """Like `asyncio.to_thread`, but a cancelled caller stays until the thread is done."""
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

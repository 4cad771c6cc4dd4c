"""Two ways to start a program in the operating system's sandbox: afresh, or forked from a warm host."""

import asyncio
import json
import secrets
import shutil
import tempfile
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, closing, suppress
from dataclasses import dataclass, field, replace
from importlib.resources import files
from pathlib import Path
from typing import Protocol

from coadapt.core.errors import RunFailed
from coadapt.guard import Finished, Sandbox
from coadapt.rollout.program.settings import MAX_OUTPUT_BYTES, Program

_HOST = str(files("coadapt_guest") / "programhost" / "__main__.py")
_NO_DEADLINE_S = 1e9
"""The caller keeps the time, since only it knows when the program is waiting for the model."""

Line = tuple[asyncio.StreamReader, asyncio.StreamWriter]


@dataclass(frozen=True)
class Job:
    """`files` are written over the copy of the project."""

    input: str
    files: Mapping[str, str]
    environment: Mapping[str, str] = field(repr=False)


class Launcher(Protocol):
    async def __call__(self, job: Job, /) -> Finished:
        """Run the program to its end. Cancelling this ends it, with all that it started."""
        ...


@dataclass(frozen=True)
class Cold:
    """Each episode has a sandbox of its own."""

    sandbox: Sandbox
    project: Path
    command: tuple[str, ...]

    async def __call__(self, job: Job, /) -> Finished:
        with tempfile.TemporaryDirectory(prefix="coadapt-", ignore_cleanup_errors=True) as folder:
            shutil.copytree(self.project, folder, symlinks=True, dirs_exist_ok=True)
            for name, text in job.files.items():
                (Path(folder) / name).write_bytes(text.encode())
            sandbox = replace(self.sandbox, cwd=folder, write=[*self.sandbox.write, folder])
            return await sandbox.run(
                self.command, stdin=job.input, env=job.environment, deadline_s=_NO_DEADLINE_S
            )


class Warm:
    """Episodes share one sandbox, and each has a process and a folder of its own. Made by `open_warm`."""

    def __init__(self, host: asyncio.Task[Finished], lines: asyncio.Queue[Line], order: dict[str, object]):
        self._host, self._lines, self._order = host, lines, order

    async def __call__(self, job: Job, /) -> Finished:
        taking = asyncio.ensure_future(self._lines.get())
        try:
            await asyncio.wait([taking, self._host], return_when=asyncio.FIRST_COMPLETED)
        finally:
            taking.cancel()
        self._check_host()
        reader, writer = taking.result()
        with closing(writer), suppress(ConnectionError, ValueError):
            writer.write(json.dumps(self._order | vars(job)).encode() + b"\n")
            return Finished(**json.loads(await reader.readline()))
        await asyncio.wait([self._host], timeout=2)
        self._check_host()
        return Finished(137, "", "The process that watched over it was killed.")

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
    secret, lines = secrets.token_hex(), asyncio.Queue[Line]()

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
            yield Warm(host, lines, dict(order))
        finally:
            host.cancel()
            await asyncio.wait([host])
            while not lines.empty():
                lines.get_nowait()[1].close()

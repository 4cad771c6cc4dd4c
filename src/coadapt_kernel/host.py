"""The kernel's end of the tool host. Users' code runs there, in one worker process for each episode."""

import asyncio
import contextlib
import os
import select
import signal
import socket
import subprocess
import sys
import time
from dataclasses import dataclass, field

from coadapt_kernel.channel import Channel
from coadapt_kernel.sandbox.run import Sandbox
from coadapt_kernel.tools import DECLARED, GROUPS, Tool, nearest
from coadapt_kernel.wire import MAX_MESSAGE_BYTES, Json, Malformed, Rejection, compact, frame, parse, take

GRACE_S = 1.0
LOAD_DEADLINE_S = 120.0


class WorkerLost(Rejection):
    """A worker died, or was killed for its silence."""


class Worker(Channel):
    """Has one question at a time."""

    def __init__(self, number: int) -> None:
        super().__init__()
        self.number = number
        self._answer: asyncio.Future[Json] | None = None

    def ask(self, message: Json) -> asyncio.Future[Json]:
        self._answer = answer = asyncio.get_running_loop().create_future()
        self.send(message)
        if self.transport.is_closing():
            self.connection_lost(None)
        return answer

    def received(self, message: Json) -> None:
        if self._answer is None or self._answer.done():
            raise Malformed("nothing was asked")
        self._answer.set_result(message)

    def unreadable(self, error: Malformed) -> None:
        self.fail(f"its answer cannot be read, for {error}")

    def connection_lost(self, exc: Exception | None) -> None:
        self.fail("its process ended without an answer")

    def fail(self, reason: str) -> None:
        if self._answer and not self._answer.done():
            self._answer.set_exception(WorkerLost(reason))


class Host:
    """Loads the tools once, then forks a worker whenever all the others are taken."""

    stateful: bool

    def __init__(self, source: Json, deadline_s: float) -> None:
        self.deadline_s = deadline_s
        self._idle: list[Worker] = []
        self._forked, self._parent = 0, os.getppid()
        self._control, theirs = socket.socketpair()
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "coadapt_guest.toolhost", str(theirs.fileno())],
                stdin=subprocess.DEVNULL,
                stdout=2,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
        self._control.sendall(frame(source))

    def describe(self, marks: Json) -> list[Tool]:
        """Wait for the tools to load."""
        until = time.monotonic() + LOAD_DEADLINE_S
        while not select.select([self._control], [], [], 0.2)[0] and time.monotonic() < until:
            if os.getppid() != self._parent:
                raise Rejection("The process that started the kernel has gone.")
        self._control.settimeout(GRACE_S)
        try:
            with self._control.makefile("rb") as file:
                hello = parse(file.readline(MAX_MESSAGE_BYTES))
        except (OSError, Malformed):
            raise Malformed("The tools hung or ended their process as they loaded. Mend them.") from None
        if "error" in hello:
            raise Malformed(take(hello, "error", str))
        self._control.settimeout(None)
        self.stateful = take(hello, "stateful", bool)
        names = [tool["name"] for tool in hello["tools"]]
        for name in marks.keys() - names:
            raise Malformed(f"The settings name a tool `{name}` that does not exist. {nearest(name, names)}")
        for name in {*GROUPS.values(), DECLARED.name}.intersection(names):
            raise Malformed(f"A tool cannot be named `{name}`, which rules use for a group. Rename it.")
        return [Tool(**tool).marked(marks.get(tool["name"], {})) for tool in hello["tools"]]

    async def hire(self) -> Worker:
        while self._idle:
            if not (worker := self._idle.pop()).transport.is_closing():
                return worker
            self.kill(worker)
        ours, theirs = socket.socketpair()
        self._forked += 1
        number = self._forked
        with theirs:
            try:
                socket.send_fds(self._control, [b"+%07d" % number], [theirs.fileno()])
            except OSError:
                ours.close()
                raise Rejection("The tool host has died. Run the same command again.") from None
        return (await asyncio.get_running_loop().create_unix_connection(lambda: Worker(number), sock=ours))[1]

    async def ask(self, worker: Worker, message: Json) -> Json:
        """The worker's answer. It interrupts its own tool at the deadline; if it cannot, it is killed."""
        answer = worker.ask(message | {"deadline_s": self.deadline_s})
        overdue = f"it did not finish within {self.deadline_s:g} s and was ended"
        timer = asyncio.get_running_loop().call_later(self.deadline_s + GRACE_S, worker.fail, overdue)
        try:
            return await answer
        except WorkerLost:
            self.kill(worker)
            raise
        finally:
            timer.cancel()

    def release(self, worker: Worker) -> None:
        self._idle.append(worker)

    def kill(self, worker: Worker) -> None:
        worker.transport.abort()
        with contextlib.suppress(OSError):
            self._control.sendall(b"-%07d" % worker.number)

    def close(self) -> None:
        """The host ends its workers and their children when this socket closes, however that happens."""
        self._control.close()
        try:
            self._process.wait(GRACE_S)
        except subprocess.TimeoutExpired:
            os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()


@dataclass
class Bench:
    """One episode's worker. If it is lost, the state is rebuilt from the calls that changed nothing else."""

    host: Host
    setup: object
    sandbox: Sandbox
    _worker: Worker | None = None
    _changes: list[Json] = field(default_factory=list)
    _abandoned: bool = False

    async def open(self) -> Worker:
        if self._worker is None:
            self._worker = await self.host.hire()
            await self._must({"op": "begin", "setup": compact(self.setup)}, "new_state")
            for change in self._changes:
                await self._must(change, change["name"])
        return self._worker

    async def run(self, tool: Tool, arguments: str) -> tuple[str, str]:
        """The status and output of one call."""
        call = {"op": "call", "name": tool.name, "arguments": arguments}
        await self.open()
        try:
            answer = await self._ask(call)
        except WorkerLost as error:
            return "error", f"{tool.name} failed: {error}."
        if tool.effects == "state":
            self._changes.append(call)
        if "command" in answer:
            return await self._run_program(tool, take(answer, "command", list), take(answer, "stdin", str))
        return take(answer, "status", str), take(answer, "output", str)

    async def close(self) -> object:
        """The final state."""
        if self._worker is None and not self.host.stateful:
            return None
        worker = await self.open()
        answer = await self._must({"op": "end"}, "final_state")
        self._worker = None
        self.host.release(worker)
        return answer.get("state")

    def abandon(self) -> None:
        """End whatever runs here, and let nothing more begin."""
        self._abandoned = True
        self._drop()

    async def _run_program(self, tool: Tool, command: list[str], stdin: str) -> tuple[str, str]:
        try:
            done = await self.sandbox.run(command, stdin=stdin, deadline_s=self.host.deadline_s)
        except Malformed as error:
            return "error", f"{tool.name} failed: {error}"
        if done.status == 0:
            return "ok", done.stdout
        why = f"was ended at its limit of {done.limit}" if done.limit else f"exited with status {done.status}"
        return "error", f"{tool.name} {why}.\n{done.stdout}{done.stderr}".rstrip()

    def _drop(self) -> None:
        if self._worker is not None:
            self.host.kill(self._worker)
            self._worker = None

    async def _ask(self, message: Json) -> Json:
        if self._abandoned or self._worker is None:
            self._drop()
            raise WorkerLost("its episode was ended")
        try:
            return await self.host.ask(self._worker, message)
        except WorkerLost:
            self._worker = None
            raise

    async def _must(self, message: Json, name: str) -> Json:
        try:
            answer = await self._ask(message)
        except WorkerLost as error:
            raise Rejection(f"The tools' {name} failed: {error}.") from None
        if "error" in answer:
            self._drop()
            raise Malformed(take(answer, "error", str))
        return answer

"""Runs one episode's tools in its worker process, and redacts what they return."""

import asyncio
import contextlib
import time
from dataclasses import dataclass, field

from coadapt_kernel.host import LOAD_DEADLINE_S, Host
from coadapt_kernel.redaction import Secrets
from coadapt_kernel.sandbox.run import Finished, Sandbox
from coadapt_kernel.tools import STEP, Tool
from coadapt_kernel.wire import LOST, UNSENT, Json, Malformed, Rejection, Unreachable, compact, maybe, take
from coadapt_kernel.worker import Worker, WorkerLost

MAX_OUTPUT_CHARS = 1 << 20
FIRST_RETRY_S = 0.25
DISCONNECT_S = 5.0


@dataclass
class ToolState:
    """One episode's tools and their state.

    If the worker is lost, the state is rebuilt by repeating the calls that changed only the state.
    """

    host: Host
    setup: object
    sandbox: Sandbox
    _is_stepped: bool = False
    _worker: Worker | None = None
    _changes: list[Json] = field(default_factory=list)
    _abandoned: bool = False

    async def open(self) -> None:
        if self._worker is None:
            if self._is_stepped:  # Its steps need not go the same way a second time.
                raise Rejection("A tool ended the process in which the environment runs. Mend the tool.")
            self._worker = await self.host.start_worker()
            await self._ask_or_raise({"op": "begin", "setup": compact(self.setup)}, "new_state")
            for change in self._changes:
                await self._ask_or_raise(change, change["name"])

    async def reset(self) -> str:
        """Start the stepped environment, and return its first observation."""
        await self.open()
        self._is_stepped = True
        answer = await self._ask_or_raise({"op": "reset", "setup": compact(self.setup)}, "reset")
        return self._text(answer, "output")

    async def ask_user(self, persona: object, messages: list[object]) -> str | None:
        await self.open()
        request = {"op": "user", "persona": compact(persona), "messages": messages}
        answer = await self._ask_or_raise(request, "user function")
        return self._text(answer, "output") if "output" in answer else None

    async def run(self, tool: Tool, name: str, arguments: str) -> tuple[str, str]:
        """The status and output of one call. `name` is the tool's, unless that stands for a task's own."""
        if tool.name == STEP:
            answer = await self._ask_or_raise({"op": "step", "arguments": arguments}, "step")
            reward, done = take(answer, "reward", float), take(answer, "done", bool)
            own = {"rewards": rewards} if (rewards := maybe(answer, "rewards", dict)) else {}
            return "ok", compact(
                {"observation": self._text(answer, "output"), "reward": reward, "done": done, **own}
            )
        call = {"op": "call", "name": name, "arguments": arguments}
        if tool.name in self.host.remote:
            return await self._run_remote(tool, call)
        await self.open()
        try:
            # Each episode starts its own MCP server, and that is not the tool's time.
            answer = await self._ask(call | {"op": "connect"}, LOAD_DEADLINE_S) if tool.served else {}
            if "status" not in answer:
                answer = await self._ask(call, self.host.deadline_s)
        except WorkerLost as error:
            return "error", f"{name} failed: {error}."
        if tool.effects == "state":
            self._changes.append(call)
        if "command" in answer:
            return await self._run_program(name, take(answer, "command", list), take(answer, "stdin", str))
        return take(answer, "status", str), self._text(answer, "output")

    async def final_state(self) -> object:
        if self._worker is None and not self.host.stateful:
            return None
        await self.open()
        state = (await self._ask_or_raise({"op": "end"}, "final_state")).get("state")
        if self.host.remote:
            with contextlib.suppress(WorkerLost):
                await self._ask({"op": "disconnect"}, DISCONNECT_S)
        return self.host.secrets.redact_json(state)

    def abandon(self) -> None:
        """Kill the worker, and refuse any further call."""
        self._abandoned = True
        self._drop()

    async def _run_remote(self, tool: Tool, call: Json) -> tuple[str, str]:
        """After a passing failure, try again until the deadline, unless the call may have had an effect."""
        until, wait_s = time.monotonic() + self.host.deadline_s, FIRST_RETRY_S
        while (answer := await self._try_remote(call))["status"] in (UNSENT, LOST):
            is_safe = answer["status"] == UNSENT or tool.effects == "none"
            wait_s = max(wait_s, answer.get("retry_s") or 0)
            if not is_safe or answer.get("retry_s") is None or time.monotonic() + wait_s > until:
                service, reason = self.host.remote[tool.name], self._text(answer, "output").rstrip(".")
                note = "" if is_safe else " The call may have taken effect, so it will not be sent again."
                return answer["status"], f"{service} failed on {tool.name}: {reason}.{note}"
            await asyncio.sleep(wait_s)
            wait_s *= 2
        return take(answer, "status", str), self._text(answer, "output")

    async def _try_remote(self, call: Json) -> Json:
        await self.open()
        status = UNSENT
        try:
            if "status" in (failure := await self._ask(call | {"op": "connect"}, self.host.deadline_s)):
                return failure | {"status": UNSENT}
            status = LOST
            return await self._ask(call, self.host.deadline_s)
        except WorkerLost as error:
            return {"status": status, "output": str(error)}

    async def _run_program(self, name: str, command: list[str], stdin: str) -> tuple[str, str]:
        self.sandbox.require()  # A machine with no sandbox is not the agent's error.
        try:
            done = await self.sandbox.run(command, stdin=stdin, deadline_s=self.host.deadline_s)
        except Malformed as error:
            return "error", self.host.secrets.redact(f"{name} failed: {error}")
        return outcome_of(name, done, self.host.secrets)

    def _text(self, answer: Json, key: str) -> str:
        """A text from the worker, redacted and then cut. `unsent` counts what the worker has left out."""
        unsent = maybe(answer, "unsent", int) or 0
        text = _redacted(take(answer, key, str), self.host.secrets, is_cut=unsent > 0)
        more = unsent + max(len(text) - MAX_OUTPUT_CHARS, 0)
        return f"{text[:MAX_OUTPUT_CHARS]}\n[cut: {more:,} more characters]" if more else text

    def _drop(self) -> None:
        if self._worker is not None:
            self.host.kill(self._worker)
            self._worker = None

    async def _ask(self, message: Json, deadline_s: float) -> Json:
        try:
            if self._abandoned or self._worker is None:
                raise WorkerLost("its episode was ended")
            return await self.host.ask(self._worker, message, deadline_s)
        except BaseException:
            self._drop()
            raise

    async def _ask_or_raise(self, message: Json, name: str) -> Json:
        try:
            answer = await self._ask(message, self.host.deadline_s)
        except WorkerLost as error:
            raise Rejection(f"The project's {name} failed: {error}.") from None
        if "error" in answer:
            self._drop()
            raise Malformed(self._text(answer, "error"))
        if answer.get("status") in (UNSENT, LOST):
            self._drop()
            raise Unreachable(self._text(answer, "output"))
        return answer


def outcome_of(name: str, done: Finished, secrets: Secrets) -> tuple[str, str]:
    """The status and output of a tool that ran a program."""
    stdout, stderr = (_redacted(text, secrets, bool(done.limit)) for text in (done.stdout, done.stderr))
    if done.status == 0:
        return "ok", stdout
    why = f"was ended at its limit of {done.limit}" if done.limit else f"exited with status {done.status}"
    return "error", f"{name} {why}.\n{stdout}{stderr}".rstrip()


def _redacted(text: str, secrets: Secrets, is_cut: bool) -> str:
    return secrets.redact_start(text)[0] if is_cut else secrets.redact(text)

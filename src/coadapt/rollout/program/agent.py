"""Run a user's program for a turn: the task on standard input, and the answer on standard output."""

import asyncio
import os
import tempfile
from collections.abc import AsyncIterator, Collection, Mapping, Sequence
from contextlib import AsyncExitStack, aclosing, asynccontextmanager
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from coadapt.core.candidate import Harness
from coadapt.core.chat import Request
from coadapt.core.episode import Mediation
from coadapt.core.errors import StreamBroken
from coadapt.core.lab import Trial
from coadapt.core.overlay import Overlay, deleted_files, editable_files
from coadapt.core.record import derive_seed
from coadapt.core.task import Task
from coadapt.core.traffic import chat_of
from coadapt.guard import Finished, Sandbox
from coadapt.models.http import Defaults, ModelServer, serve_models
from coadapt.rollout.executor import ATTEMPTS
from coadapt.rollout.gateway import Ended, Gateway, Restart
from coadapt.rollout.guide import plain_guide
from coadapt.rollout.program.attempt import ProgramAttempt
from coadapt.rollout.program.launching import Cold, Launcher, ProgramJob
from coadapt.rollout.program.settings import MAX_OUTPUT_BYTES
from coadapt.rollout.program.view import ProjectView
from coadapt.rollout.program.warm import open_warm
from coadapt_kernel.redaction import Secrets


class CopiedFiles(NamedTuple):
    """The editable files in the project's copy. `applied` are those that `apply` created."""

    texts: Mapping[str, str]
    applied: Collection[str]

    def changes_for(self, harness: Harness) -> dict[str, str | None]:
        """What turns the copy into this harness's. One agent must not find the files that another created."""
        own = editable_files(harness)
        absent = [name for name in (*deleted_files(harness), *self.applied) if name not in own]
        changed = {name: text for name, text in own.items() if text != self.texts.get(name)}
        return {**dict.fromkeys(absent), **changed}


class ProgramAgent:
    """Runs the user's program. The first launcher is the agent's own, and the rest are from `train_with`."""

    def __init__(
        self,
        view: ProjectView,
        copied: CopiedFiles,
        server: ModelServer,
        launchers: Sequence[Launcher],
        mediation: Mediation,
    ) -> None:
        self.mediation, self._copied = mediation, copied
        self._program, self._server, self._launchers = view.program, server, launchers
        self._passed = _passed_variables(view)
        # The first episode runs alone, so that a warm host has its libraries loaded for the rest.
        self._slots = asyncio.Semaphore(1)
        self._held_back = view.program.concurrency - 1

    async def solve(self, trial: Trial, gateway: Gateway) -> str:
        gateway.overlay = Overlay.of(trial.candidate.harness)
        if trial.guided:
            gateway.model = plain_guide(trial.task)
        if trial.task.recorded and trial.task.recorded.is_model_call:
            return await _call_model(trial.task, gateway)
        async with self._slots:
            try:
                return await self._run(trial, gateway)
            finally:
                while self._held_back:
                    self._held_back -= 1
                    self._slots.release()

    async def _run(self, trial: Trial, gateway: Gateway) -> str:
        # All samples of a task go to one program. Otherwise advantages would compare programs, not replies.
        choice = derive_seed(trial.task.id) % len(self._launchers) if trial.for_training else 0
        files = self._copied.changes_for(trial.candidate.harness)
        defaults = Defaults(temperature=0, drop_fields=self._program.drop_fields)
        attempt = ProgramAttempt(gateway)
        with self._server.door(attempt, defaults) as key, self._server.mcp(gateway.tools, attempt.act) as url:
            environment = _with_gateway(self._passed, self._server, key) | {"COADAPT_MCP_URL": url}
            environment |= {"COADAPT_WORKSPACE": str(gateway.workspace)} if gateway.workspace else {}
            job = ProgramJob(trial.task.but(tools=gateway.tools), files, environment, gateway.workspace)
            running = asyncio.create_task(self._launchers[choice](job, attempt.stopwatch))
            try:
                async with aclosing(attempt):
                    finished = await attempt.watch(running, self._program.deadline_s)
                    if not await attempt.gave_up(finished):
                        return _answer(finished, attempt, gateway.secrets)
            except StreamBroken as broken:
                raise Restart(str(broken)) from None
        raise Restart(
            f"On task {trial.task.id!r} the agent gave up waiting for the model or a tool {ATTEMPTS} times. "
            "That is not scored against it. Lengthen its own timeout, or lower `concurrency` under [agent]."
        )


@asynccontextmanager
async def open_program(
    view: ProjectView, copied: CopiedFiles, sandbox: Sandbox
) -> AsyncIterator[ProgramAgent]:
    """Start the program's launchers. The gateway's port and the project's copy are added to `sandbox`."""
    sandbox.require()
    program = view.program
    async with AsyncExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="coadapt-")))
        project, server = view.copy_to(folder), await stack.enter_async_context(serve_models())
        sandbox = replace(
            sandbox,
            read=[*sandbox.read, *view.readable, folder],
            hide=view.secrets,
            ports=[*sandbox.ports, int(server.url.rpartition(":")[2])],
        )
        own, *others = (Cold(sandbox, project, command) for command in view.commands)
        launchers: list[Launcher] = [own, *others]
        if program.warm or program.function:
            environment = _with_gateway(_passed_variables(view), server, key="none-yet")
            launchers[0] = await stack.enter_async_context(open_warm(own, program, environment))
        yield ProgramAgent(view, copied, server, launchers, "contained" if sandbox.contained else "observed")


async def _call_model(task: Task, gateway: Gateway) -> str:
    """Repeat a request that the program made in service. The program does not run, and nor do its tools."""
    request = Request(messages=chat_of(task), tools=task.tools, max_tokens=gateway.limits.reply_tokens)
    message, declared = (await gateway.ask(request)).message, {tool.name for tool in gateway.declared}
    for call in message.calls:
        if call.name in declared:
            await gateway.act(call)
    return message.content


def _answer(finished: Finished, attempt: ProgramAttempt, secrets: Secrets) -> str:
    too_long = len(finished.stdout.encode(errors="replace")) > MAX_OUTPUT_BYTES
    if limit := finished.limit or ("output" if too_long else ""):
        raise Ended("crashed", f"It passed the limit on {limit}.")
    if finished.status == 0:
        return finished.stdout.strip()
    said = secrets.redact(finished.stderr).strip()[-2000:]  # Half of a secret would not be recognised.
    error = f"It exited with status {finished.status}. {said}".strip()
    raise Ended("context_limit" if attempt.overflowed else "crashed", error)


def _passed_variables(view: ProjectView) -> dict[str, str]:
    from_file = {name: value for name, value in view.variables.items() if not name.startswith("COADAPT_")}
    passed = from_file | {name: os.environ[name] for name in view.program.environment if name in os.environ}
    path = passed.get("PATH") or os.environ.get("PATH", os.defpath)
    # A fixed hash seed makes the order of sets repeatable.
    return {"PYTHONHASHSEED": "0"} | passed | {"PATH": f"{view.python.parent}{os.pathsep}{path}"}


def _with_gateway(passed: Mapping[str, str], server: ModelServer, key: str) -> dict[str, str]:
    ours = server.environment(key)
    # Some frameworks still read `OPENAI_API_BASE`.
    return {**passed, **ours, "OPENAI_API_BASE": ours["OPENAI_BASE_URL"]}

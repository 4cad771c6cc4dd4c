"""A command, such as a coding agent, as the proposer. It works on a sandboxed copy of the harness."""

import tempfile
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from coadapt.core.chat import Usage
from coadapt.core.errors import InputFlagged, RunFailed
from coadapt.core.lab import Answer, Question
from coadapt.core.reasoning import split_reasoning
from coadapt.guard import Finished, Sandbox
from coadapt.models.hosted import CostLimitReached, HostedModel
from coadapt.models.http import Defaults, serve_models
from coadapt.tailor.proposers.attendant import Attendant
from coadapt.tailor.proposers.folder import CLIENT, read_files, try_script, write_folder
from coadapt.tailor.proposers.prompting import prompt
from coadapt.tailor.proposers.tryout import task_list
from coadapt_kernel.redaction import Secrets


class CommandModel(NamedTuple):
    """The model that a command reaches through the gateway."""

    patient: HostedModel
    fail_fast: HostedModel
    """The same model with few retries. It gets the connection check, so a wrong address fails quickly."""
    max_tokens: int


class _Job(NamedTuple):
    folder: Path
    sandbox: Sandbox
    environment: dict[str, str]
    request: str


@dataclass
class CommandProposer:
    """Runs a command for each request, in a new folder. The sandbox lets it write nowhere else."""

    command: Sequence[str]
    sandbox: Sandbox
    environment: Mapping[str, str]
    deadline_s: float
    episodes: int
    """How many episodes it may run for one edit."""
    model: CommandModel | None = None
    requests: int = 0

    async def __call__(self, question: Question, /) -> Answer:
        greeting = question.step == "greeting"
        model = self.model and (self.model.fail_fast if greeting else self.model.patient)
        attendant = Attendant(model, question.tryout, self.episodes)
        async with self._prepared(question, attendant) as job:
            self.requests += 1
            run = job.sandbox.run(
                self.command, stdin=job.request, env=job.environment, deadline_s=self.deadline_s
            )
            try:
                answer = self._answer(await attendant.watch(run), question, job)
            except InputFlagged as refusal:
                answer = Answer(finish="flagged", text=str(refusal))
            except CostLimitReached:
                if question.step != "write" or not attendant.was_answered:
                    raise
                answer = self._answer(Finished(0, "", ""), question, job).but(is_out_of_money=True)
        usage = attendant.usage if model else Usage(requests=1)
        return answer.but(tried=tuple(dict.fromkeys(attendant.tried)), usage=usage)

    @asynccontextmanager
    async def _prepared(self, question: Question, attendant: Attendant) -> AsyncIterator[_Job]:
        """Fill the folder, and open the gateway. Its key and its address work for this request only."""
        parts = [
            question.instructions,
            question.text,
            "" if question.step == "greeting" else prompt("folder"),
        ]
        files = {f"harness/{path}": text for path, text in question.files.items()} | {
            "traces.md": question.traces
        }
        environment, ports = {**self.environment, "COADAPT_STEP": question.step}, [*self.sandbox.ports]
        async with AsyncExitStack() as stack:
            made = tempfile.TemporaryDirectory(prefix="coadapt-proposer-", ignore_cleanup_errors=True)
            folder = Path(stack.enter_context(made))
            if self.model or attendant.episodes:
                server = await stack.enter_async_context(serve_models())
                ports.append(int(server.url.rpartition(":")[2]))
            if self.model:
                defaults = Defaults(max_tokens=self.model.max_tokens, seed=question.seed)
                environment |= server.environment(stack.enter_context(server.door(attendant, defaults)))
                environment["OPENAI_API_BASE"] = environment["OPENAI_BASE_URL"]
            if attendant.episodes:
                url = stack.enter_context(server.mcp((), attendant.act))
                files |= {"try": try_script(folder, url), "tasks.md": task_list(question.attempts)}
                parts.append(prompt("try", episodes=attendant.episodes))
            request = "\n\n".join(part.strip() for part in parts if part) + "\n"
            write_folder(folder, files | {"request.md": request})
            read = [*self.sandbox.read, CLIENT]
            sandbox = replace(self.sandbox, cwd=folder, read=read, write=[folder], ports=ports)
            yield _Job(folder, sandbox, environment, request)

    def _answer(self, done: Finished, question: Question, job: _Job) -> Answer:
        """What the command has left. It is stored, so secrets are removed from it."""
        redact = Secrets.of(job.environment).redact
        if done.limit and question.step != "greeting":
            return Answer(finish="cut_off")
        if done.limit or done.status:
            end = f"met its limit of {done.limit}" if done.limit else f"exited with status {done.status}"
            raise RunFailed(
                f"The proposer `{self.command[0]}` {end}: {redact(done.stderr or done.stdout)[-500:].strip()}"
                "\nIt is sandboxed, so see `read`, `ports` and `environment` under [proposer]."
            )
        said = done.stdout
        with suppress(OSError, ValueError, KeyError):
            said = read_files(job.folder / "reply.md")["."]
        _, said = split_reasoning(redact(said))
        if question.step != "write":
            return Answer(text=said)
        try:
            left = read_files(job.folder / "harness")
        except (OSError, ValueError) as error:
            return Answer(finish="unreadable", text=str(error).replace(str(job.folder), "."))
        changed = {path: redact(text) for path, text in left.items() if text != question.files.get(path)}
        return Answer(text=said, files=left | changed)

"""A command, such as a coding agent, as the proposer. It works on a sandboxed copy of the harness."""

import stat
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from coadapt.core.errors import RunFailed
from coadapt.core.lab import Answer, Question
from coadapt.core.reasoning import split_reasoning
from coadapt.guard import Sandbox
from coadapt.tailor.proposers.prompting import prompt
from coadapt_kernel.redaction import Secrets

MAX_FILES = 500
MAX_BYTES = 8 * 2**20


@dataclass
class CommandProposer:
    """Runs a command for each request, in a new folder. The sandbox lets it write nowhere else."""

    command: Sequence[str]
    sandbox: Sandbox
    environment: Mapping[str, str]
    deadline_s: float
    requests: int = 0

    async def __call__(self, question: Question, /) -> Answer:
        greeting = question.step == "greeting"
        parts = [question.instructions, question.text, "" if greeting else prompt("folder")]
        request = "\n\n".join(part.strip() for part in parts if part) + "\n"
        files = {f"harness/{path}": text for path, text in question.files.items()}
        with tempfile.TemporaryDirectory(prefix="coadapt-proposer-", ignore_cleanup_errors=True) as name:
            folder = Path(name)
            _write(folder, files | {"request.md": request, "traces.md": question.traces})
            self.requests += 1
            done = await replace(self.sandbox, cwd=folder, write=[folder]).run(
                self.command,
                stdin=request,
                env={**self.environment, "COADAPT_STEP": question.step},
                deadline_s=self.deadline_s,
            )
            if done.limit and not greeting:
                return Answer(finish="cut_off")
            if done.limit or done.status:
                end = f"met its limit of {done.limit}" if done.limit else f"exited with status {done.status}"
                output = self._redact(done.stderr or done.stdout)[-500:].strip()
                raise RunFailed(
                    f"The proposer `{self.command[0]}` {end}: {output}"
                    "\nIt is sandboxed, so see `read`, `ports` and `environment` under [proposer]."
                )
            _, said = split_reasoning(self._redact(done.stdout))
            if question.step != "write":
                return Answer(text=said)
            try:
                edited = _read(folder / "harness")
            except (OSError, ValueError) as error:
                return Answer(finish="unreadable", text=str(error).replace(name, "."))
            return Answer(text=said, files={p: self._redact(t) for p, t in edited.items()})

    def _redact(self, text: str) -> str:
        """Remove secrets from the command's output, which is stored."""
        return Secrets.of(self.environment).redact(text)


def _write(folder: Path, files: Mapping[str, str]) -> None:
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text.encode(errors="replace"))


def _read(folder: Path) -> dict[str, str]:
    """The files that the command left in `folder`.

    Links are refused, because this process can read files that the command cannot, such as the test tasks.
    """
    files: dict[str, str] = {}
    waiting, entries, size = [folder], 0, 0
    while waiting:
        path = waiting.pop()
        status, name = path.lstat(), path.relative_to(folder).as_posix()
        entries, size = entries + 1, size + status.st_size
        if entries > MAX_FILES or size > MAX_BYTES:
            raise ValueError(f"it has over {MAX_FILES} files or {MAX_BYTES >> 20} MiB")
        if stat.S_ISDIR(status.st_mode):
            # Editors and interpreters leave these behind.
            waiting += [entry for entry in path.iterdir() if entry.name not in ("__pycache__", ".git")]
        elif stat.S_ISREG(status.st_mode) and status.st_nlink == 1:
            files[name] = path.read_bytes().decode()
        else:
            raise ValueError(f"{name} is not a plain file")
    return dict(sorted(files.items()))

"""What a user's program may see of its project: a copy, without the tasks, the scorer or the store."""

import hashlib
import os
import shutil
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from fnmatch import fnmatch
from functools import cached_property
from pathlib import Path

from coadapt.core.candidate import Harness
from coadapt.core.errors import BadInput
from coadapt.core.overlay import EDITABLE
from coadapt.core.record import digest
from coadapt.rollout.program.settings import Program

MAX_FILES, MAX_BYTES = 5000, 2**30
SMALL_BYTES = 2**20
"""A larger file is not editable, and is shared by all episodes, read-only, where a smaller one is copied."""

_NEVER_COPIED = (".*", "__pycache__", "*.answers.*", "possible_answer", "*.key")
_CODE = {".py", ".js", ".mjs", ".cjs", ".ts", ".sh", ".rb"}


@dataclass(frozen=True)
class Workspace:
    """`root` is resolved, and so are `secrets`: the files and folders that the program must never read."""

    root: Path
    program: Program
    secrets: tuple[Path, ...]

    @cached_property
    def files(self) -> list[str]:
        """All that is copied, by its path in the project."""
        names, size = [], 0
        for path in self._walk(self.root):
            names.append(path.relative_to(self.root).as_posix())
            size += path.stat().st_size
            if len(names) > MAX_FILES or size > MAX_BYTES:
                raise BadInput(
                    f"The agent runs in a copy of {self.root}, which has over {MAX_FILES:,} files or 1 GiB. "
                    "List what it does not need in `hidden` under [agent]."
                )
        return names

    @cached_property
    def commands(self) -> list[tuple[str, ...]]:
        """The program's commands as they run in the copy."""
        return [self._resolve(command) for command in self.program.commands]

    @property
    def readable(self) -> list[Path]:
        """What the commands need from outside the copy: their own files, and their interpreters' homes."""
        named = [Path(word) for command in self.commands for word in command if _is_file(word)]
        homes = [path.parent.parent for path in named if (path.parent.parent / "pyvenv.cfg").exists()]
        homes += [path.resolve().parent.parent for path in named if path.name.startswith("python")]
        return [*named, *(home for home in homes if home.name), *self.root.glob("node_modules")]

    def harness(self) -> Harness:
        """The program untouched: its editable files as they are, and no overlay."""
        files: dict[str, str] = {}
        for pattern in self.program.editable:
            if not (names := [name for name in self.files if _matches(name, pattern)]):
                raise BadInput(
                    f"`editable` under [agent] names {pattern!r}, which is no file that the agent can see. "
                    "It must lie in the project, and be neither hidden nor the tasks, scorer or rules."
                )
            files |= {EDITABLE + name: _editable_text(self.root / name) for name in names}
        return Harness(files=files)

    def version(self) -> str:
        """A hash of the code and of the files that it names. A stray log in the project starts no new run."""
        words = " ".join(word for command in self.commands for word in command)
        code = [name for name in self.files if Path(name).suffix in _CODE or name in words]
        text = words + "".join((self.root / name).read_text("utf-8", errors="replace") for name in code)
        used = [self.root / name for name in self.files if name in code or Path(name).name in text]
        used += [Path(word) for command in self.commands for word in command[1:] if _is_file(word)]
        hashes = [hashlib.sha256(path.read_bytes()).hexdigest() for path in used]
        return digest([self.program.but(concurrency=1), hashes])

    def copy_to(self, folder: Path) -> Path:
        """Fill `folder`, and return the part of it that each episode copies in its turn."""
        project = folder / "project"
        project.mkdir()
        for number, name in enumerate(self.files):
            source, target = self.root / name, project / name
            target.parent.mkdir(parents=True, exist_ok=True)
            if source.stat().st_size > SMALL_BYTES:
                target.symlink_to(shutil.copy(source, folder / str(number)))
            else:
                Path(shutil.copy(source, target)).chmod(source.stat().st_mode | 0o200)
        if (self.root / "node_modules").is_dir():
            (project / "node_modules").symlink_to(self.root / "node_modules")
        return project

    def _walk(self, folder: Path) -> Iterator[Path]:
        for path in sorted(folder.iterdir()):
            name = path.relative_to(self.root).as_posix()
            if (
                any(fnmatch(path.name, pattern) for pattern in _NEVER_COPIED)
                or any(_matches(name, pattern) for pattern in self.program.hidden)
                or any(path.resolve().is_relative_to(secret) for secret in self.secrets)
            ):
                continue
            if path.is_file():
                yield path
            elif path.is_dir() and not path.is_symlink() and not _is_foreign(path):
                yield from self._walk(path)

    def _resolve(self, command: tuple[str, ...]) -> tuple[str, ...]:
        first, *rest = (word.removeprefix(f"{self.root}/") for word in command)
        if first in ("python", "python3"):
            own = (self.root / name / "bin" / "python" for name in (".venv", "venv"))
            first = str(next((path for path in own if path.exists()), sys.executable))
        elif first.removeprefix("./") in self.files and os.access(self.root / first, os.X_OK):
            first = f"./{first}"
        elif found := shutil.which(str(self.root / first) if "/" in first else first):
            first = found
        else:
            raise BadInput(
                f"[agent] runs {command[0]!r}, which is not found or not executable. Mend the name."
            )
        if (
            rest
            and rest[0].endswith(".py")
            and not (_is_file(rest[0]) or os.path.normpath(rest[0]) in self.files)
        ):
            raise BadInput(
                f"[agent] runs {rest[0]!r}, which is no file that the agent can see in {self.root}. Mend the "
                "name, and keep the scorer in a file of its own."
            )
        return (first, *rest)


def _is_foreign(folder: Path) -> bool:
    """Installed packages, an export of coadapt's, or a project of its own."""
    is_export = (folder / "agent.json").exists() and (folder / "harness").is_dir()
    marked = any((folder / mark).exists() for mark in ("pyvenv.cfg", "coadapt.toml"))
    return folder.name == "node_modules" or marked or is_export


def _is_file(word: str) -> bool:
    return word.startswith("/") and os.path.isfile(word)  # noqa: PTH113  # Path raises on a long word.


def _matches(name: str, pattern: str) -> bool:
    pattern = os.path.normpath(pattern)
    return name == pattern or fnmatch(name, pattern) or name.startswith(f"{pattern}/")


def _editable_text(path: Path) -> str:
    """Byte for byte, line endings included, so that writing it back changes only what was edited."""
    if path.stat().st_size > SMALL_BYTES:
        raise BadInput(f"{path} is over 1 MiB, which is too large to be editable. Take it out of `editable`.")
    try:
        return path.read_bytes().decode()
    except UnicodeDecodeError:
        raise BadInput(f"{path} is editable, but is not UTF-8 text. Save it as UTF-8.") from None

"""Files named by their SHA-256."""

import hashlib
import os
import tempfile
from dataclasses import dataclass
from pathlib import Path

from coadapt.core.errors import RunFailed

PARTIAL = ".partial-"
"""The prefix of a temporary folder's name. A process that is killed while writing leaves one behind."""


@dataclass(frozen=True)
class Blobs:
    """A folder of files named by their hashes. Writes are atomic, and reads are checked against the hash."""

    folder: Path

    def path(self, name: str) -> Path:
        return self.folder / name

    def put(self, content: bytes) -> str:
        name = hashlib.sha256(content).hexdigest()
        path = self.path(name)
        try:
            if not (path.exists() and path.read_bytes() == content):
                write_whole(path, content)
        except OSError as error:
            raise no_room(path, error) from None
        return name

    def get(self, name: str) -> bytes:
        path = self.path(name)
        if not path.exists():
            raise RunFailed(f"{path} is missing. Restore it from a copy of the project.")
        content = path.read_bytes()
        if hashlib.sha256(content).hexdigest() != name:
            raise RunFailed(f"{path} is damaged: it no longer has its hash. Restore it from a copy.")
        return content


def no_room(path: Path, error: OSError) -> RunFailed:
    return RunFailed(
        f"Cannot write {path}: {error.strerror}. What was finished is stored. Make room on the disk or allow "
        "writing, and repeat the command."
    )


def write_whole(path: Path, content: bytes) -> None:
    """Replace `path` in one step, so that a crash leaves either the old file or the new one."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=PARTIAL) as scratch:
        partial = Path(scratch) / path.name
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)

"""Files that travel by hash through Ray's object store, so that no two nodes need a disk in common."""

import hashlib
import os
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path
from typing import Self

import ray

from coadapt.core.errors import BadInput, RunFailed

MAX_FILES = 5000

_NEVER_SENT = (".*", "__pycache__", "node_modules", "*.key", "*.env", "coadapt.toml")
_FOREIGN = ("pyvenv.cfg", "coadapt.toml")


@dataclass(frozen=True)
class Blob:
    """Passing one costs nothing. Ray sends the content to a node when it is first read there."""

    name: str
    content: "ray.ObjectRef[bytes]"

    @classmethod
    def of(cls, content: bytes) -> Self:
        return cls(hashlib.sha256(content).hexdigest(), ray.put(content))

    def read(self) -> bytes:
        content: bytes = ray.get(self.content)
        if hashlib.sha256(content).hexdigest() != self.name:
            raise RunFailed(f"The file {self.name[:12]} was damaged on its way. Run the same command again.")
        return content


@dataclass(frozen=True)
class Parcel:
    """A project's files, by their paths in it."""

    files: dict[str, Blob]
    programs: frozenset[str]

    @classmethod
    def pack(cls, root: Path, withheld: Collection[Path]) -> Self:
        """`withheld` are resolved paths, so that no link leads to one of them."""
        paths: dict[str, Path] = {}
        for path in _walk(root, withheld):
            paths[path.relative_to(root).as_posix()] = path
            if len(paths) > MAX_FILES:
                raise BadInput(
                    f"Each worker gets a copy of {root}, which has over {MAX_FILES:,} files. Move what the "
                    "agent does not need out of it, or into a folder whose name begins with a dot."
                )
        programs = frozenset(name for name, path in paths.items() if os.access(path, os.X_OK))
        return cls({name: Blob.of(path.read_bytes()) for name, path in paths.items()}, programs)

    def unpack(self, root: Path) -> None:
        for name, blob in self.files.items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_bytes(blob.read())
            (root / name).chmod(0o755 if name in self.programs else 0o644)


def _walk(folder: Path, withheld: Collection[Path], above: tuple[Path, ...] = ()) -> Iterator[Path]:
    above = (*above, folder.resolve())
    for path in sorted(folder.iterdir()):
        if any(fnmatch(path.name, name) for name in _NEVER_SENT) or path.resolve() in (*withheld, *above):
            continue
        if path.is_file():
            yield path
        elif path.is_dir() and not any((path / mark).exists() for mark in _FOREIGN):
            yield from _walk(path, withheld, above)

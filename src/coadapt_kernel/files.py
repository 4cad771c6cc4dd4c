"""Where the kernel keeps its state, and how a file is replaced whole or not at all."""

import contextlib
import os
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Folder:
    """The kernel's own folder. Nothing else may write to it, except for orders and workers' logs."""

    path: Path

    @property
    def log(self) -> Path:
        return self.path / "log.jsonl"

    @property
    def checkpoint(self) -> Path:
        return self.path / "checkpoint"

    @property
    def operator(self) -> Path:
        """The operator's public key."""
        return self.path / "operator.pub"

    @property
    def operator_place(self) -> Path:
        """Says where the operator's private key was made: as seen from this folder, and in full."""
        return self.path / "operator.place"

    def operator_places(self) -> list[str]:
        try:
            return os.fsdecode(self.operator_place.read_bytes()).splitlines()
        except OSError:
            return []

    @property
    def orders(self) -> Path:
        return self.path / "orders"

    @property
    def stop(self) -> Path:
        return self.orders / "STOP"

    @property
    def waiting(self) -> Path:
        """Has a file for each call that waits for approval, named by its ticket, with the user's request."""
        return self.path / "waiting"

    def worker(self, name: str) -> "Folder":
        """The copy of the log of a cluster's worker. The head kernel's client writes it."""
        return Folder(self.path / "workers" / name)

    def key(self, identifier: str) -> Path:
        return self.path / "private" / f"{identifier}.key"

    def sealed(self, digest: str) -> Path:
        return self.path / "private" / f"sealed-{digest}.json"


def replace(path: Path, data: bytes, mode: int = 0o644) -> None:
    """Write `path` so that a crash leaves either the old content or the new."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        with os.fdopen(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, mode), "wb") as file:
            if os.geteuid() == 0:  # Root must leave the file usable by the account that it is for.
                with contextlib.suppress(OSError):
                    os.fchown(file.fileno(), (path if path.exists() else path.parent).stat().st_uid, -1)
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
    directory = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(directory)
    finally:
        os.close(directory)

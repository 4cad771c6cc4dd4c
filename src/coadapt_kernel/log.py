"""The signed log. It is the kernel's only memory: all that outlives a process is read back from it."""

import asyncio
import fcntl
import json
import os
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from coadapt_kernel.files import Folder, replace
from coadapt_kernel.merkle import Tree, leaf_hash
from coadapt_kernel.notes import Checkpoint, PrivateKey, PublicKey, statement
from coadapt_kernel.verify import FORMAT, Audit, Tampered, certificate, lines
from coadapt_kernel.wire import Halted, Json, Malformed, Rejection

Field = str | int | bool | Sequence[str] | None
CANNOT_WRITE = "The kernel cannot write to"
_ENCODER = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), sort_keys=True)
_sync = getattr(os, "fdatasync", os.fsync)


def canonical(entry: dict[str, Field]) -> bytes:
    """RFC 8785. With ASCII keys, small integers and no floats, that is what sorted, compact JSON gives."""
    return _ENCODER.encode(entry).encode(errors="replace")


@dataclass(frozen=True, slots=True)
class Place:
    """Where an entry stands in the tree and in the file."""

    index: int
    leaf: bytes
    offset: int
    length: int


Reader = Callable[[Json, Place], None]


class Busy(Rejection):
    """Another process is writing this log."""


def in_use(folder: Folder) -> bool:
    """Whether a kernel is running on this folder."""
    with folder.log.open("rb") as file:
        return not _lock(file.fileno(), fcntl.LOCK_SH)


def _lock(file: int, mode: int) -> bool:
    try:
        fcntl.flock(file, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


class Log:
    """Appends entries to the log, and passes every entry, old or new, to the readers given to `recover`.

    After one failed write it accepts no more, since what reached the disk is unknown until it is reopened.
    """

    key: PrivateKey

    def __init__(self, folder: Folder, wait_s: float = 0.0) -> None:
        self.folder = folder
        self.tree = Tree()
        self.failure = ""
        self._readers: Sequence[Reader] = ()
        self._end = self._synced = self._signed = 0
        folder.path.mkdir(parents=True, exist_ok=True)
        self._file = os.open(folder.log, os.O_RDWR | os.O_CREAT | os.O_APPEND, 0o644)
        until = time.monotonic() + wait_s
        while not _lock(self._file, fcntl.LOCK_EX):
            if time.monotonic() >= until:
                os.close(self._file)
                raise Busy(f"Another kernel is running on {folder.path}. Wait for it, or end it.")
            time.sleep(0.02)

    def recover(self, *readers: Reader) -> None:
        """Verify and read the entries, drop a torn last line, and record what a crash had left."""
        self._readers = readers
        try:
            self.operator = PublicKey.parse(self.folder.operator.read_text(encoding="utf-8"))
            audit = Audit(self.operator, [Checkpoint.parse(self.folder.checkpoint.read_text("utf-8"))])
            for entry, line in audit.follow(lines(self.folder.log)):
                self._notify_readers(entry, line)
        except (Tampered, Malformed, OSError, LookupError, TypeError, ValueError) as error:
            raise Tampered(
                f"The log in {self.folder.path} does not verify. {error} "
                "Restore the folder from a copy, or move it away to begin a new log."
            ) from None
        self.tree, self._signed = audit.tree, audit.signed
        self.key = PrivateKey.load(self.folder.key(audit.key.id.hex()))
        torn = os.fstat(self._file).st_size - self._end
        os.ftruncate(self._file, self._end)
        if torn or self.unsigned:
            self.append("recovery", torn_bytes=torn, unsigned_entries=self.unsigned)

    def append(self, kind: str, /, **fields: Field) -> Place:
        """Write an entry. It survives the kernel's death at once, and a power cut after `sync`."""
        if self.failure:
            raise Halted(self.failure)
        entry = {**fields, "kind": kind, "index": self.tree.size, "time_ms": time.time_ns() // 1_000_000}
        line = canonical(entry)
        try:
            rest = line + b"\n"
            while rest:
                rest = rest[os.write(self._file, rest) :]
        except OSError as error:
            raise self._fail(error) from None
        place = self._notify_readers(entry, line)
        self.tree.add(place.leaf)
        return place

    def sync(self) -> None:
        if self.failure:
            raise Halted(self.failure)
        if self._synced < self._end:
            try:
                _sync(self._file)
            except OSError as error:
                raise self._fail(error) from None
            self._synced = self._end

    async def commit(self) -> None:
        """`sync`, after the requests that arrived together have written their entries too."""
        await asyncio.sleep(0)
        self.sync()

    def checkpoint(self) -> str:
        """Sign the log as it stands. A checkpoint never runs ahead of the disk."""
        self.sync()
        note = Checkpoint(self.key.public.name, self.tree.size, self.tree.root()).note(self.key)
        if self.unsigned:
            try:
                replace(self.folder.checkpoint, note.encode())
            except OSError as error:
                raise self._fail(error) from None
            self._signed = self.tree.size
        return note

    @property
    def unsigned(self) -> int:
        return self.tree.size - self._signed

    def receipt(self, place: Place) -> Json:
        leaf = place.leaf.hex()
        signature = self.key.sign(statement("receipt", place.index, leaf))
        return {"index": place.index, "leaf": leaf, "signature": signature}

    def read(self, place: Place) -> Json:
        line = os.pread(self._file, place.length, place.offset)
        if leaf_hash(line) != place.leaf:
            raise Halted(f"Entry {place.index} of {self.folder.log} changed while the kernel ran.")
        entry: Json = json.loads(line)
        return entry

    def install_key(self, operator: PrivateKey, origin: str, evaluator: PublicKey) -> None:
        """Make a new kernel key, certified by the operator, and sign with it from now on."""
        self.key = PrivateKey(origin)
        self.key.save(self.folder.key(self.key.public.id.hex()))
        keys = str(self.key.public), str(evaluator)
        signature = operator.sign(certificate(self.tree, *keys))
        self.append("key", format=FORMAT, key=keys[0], evaluator=keys[1], certificate=signature)
        self.checkpoint()

    def close(self) -> None:
        os.close(self._file)

    def _notify_readers(self, entry: Json, line: bytes) -> Place:
        place = Place(entry["index"], leaf_hash(line), self._end, len(line))
        self._end += len(line) + 1
        for reader in self._readers:
            reader(entry, place)
        return place

    def _fail(self, error: OSError) -> Halted:
        self.failure = (
            f"{CANNOT_WRITE} {self.folder.path} ({error.strerror}), so nothing may act. "
            "Make room on the disk, then run the same command again."
        )
        return Halted(self.failure)

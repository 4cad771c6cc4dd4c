"""The lock that a store's one writer holds. Its file also says what that writer is doing."""

import errno
import fcntl
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from coadapt.core.errors import BadInput
from coadapt.core.privacy import make_private
from coadapt.store.blobs import no_room

TEST = "test"
"""The job of a writer that runs the sealed test outside a run. The job of a run is its id."""


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Hold the lock. It ends with the process, however that ends."""
    try:
        make_private(folder)
        lock = (folder / "lock").open("a")
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise no_room(folder, error) from None
        raise BadInput(f"Cannot write to {folder}: {error.strerror}. Use a writable folder.") from None
    with lock:
        # `is_being_written` holds the lock for an instant, so try more than once.
        if not any(_takes(lock, after_s) for after_s in (0, 0.02, 0.1)):
            raise BadInput(
                f"Another coadapt is already writing to {folder}. Wait for it, or see `coadapt status`."
            )
        lock.truncate(0)
        yield


def announce(folder: Path, job: str) -> None:
    """Say what the lock is held for. The file is never empty meanwhile, so a reader sees no gap."""
    try:
        with (folder / "lock").open("r+", encoding="ascii") as lock:
            lock.write(job.ljust(64))
    except OSError as error:
        raise no_room(folder, error) from None


def last_job(folder: Path) -> str:
    """What the latest writer announced, whether or not it still lives."""
    lock = folder / "lock"
    return lock.read_text(encoding="ascii", errors="replace").strip() if lock.exists() else ""


def current_job(folder: Path) -> str:
    return last_job(folder) if is_being_written(folder) else ""


def is_being_written(folder: Path) -> bool:
    """Whether a live process holds the lock."""
    try:
        with (folder / "lock").open() as lock:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


def _takes(lock: IO[str], after_s: float) -> bool:
    time.sleep(after_s)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True

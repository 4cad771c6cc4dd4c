"""Carries a deletion from the traffic log over to the copies that runs have made."""

import json
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from coadapt.core.errors import BadInput
from coadapt.pages.html import redraw_reports
from coadapt.store.database import Store, store_if_any, write_store
from coadapt.store.erasing import is_gone
from coadapt.store.lock import is_being_written
from coadapt.traffic.log import has_traffic, open_log
from coadapt.traffic.settings import TrafficSettings
from coadapt_kernel.files import Folder


def expire(folder: Path, settings: TrafficSettings) -> None:
    """Delete what is past the retention period or the size cap, from the log and from the runs."""
    if has_traffic(folder):
        with open_log(folder) as log:
            log.trim(settings)
        erase_copies(folder)


def erase_copies(folder: Path) -> bool:
    """Erase what the log no longer has. Return False if a run has the store, and will do that as it ends."""
    if is_being_written(folder):
        return False
    with store_if_any(folder) as store:  # The lock is taken only if there is need, since a run may want it.
        if not store or not (store.gone_tasks(kept := _kept(folder)) or _sealed_copies(folder, kept)):
            return True
    with suppress(BadInput), write_store(folder) as store:
        erase_in(store)
        return True
    return False


def erase_in(store: Store) -> None:
    """As `erase_copies`, for the holder of the lock."""
    if not has_traffic(store.folder):
        return
    for path in _sealed_copies(store.folder, kept := _kept(store.folder)):
        path.unlink()
    if gone := store.gone_tasks(kept):
        numbers = store.erase_tasks(gone)
        redraw_reports(store, [run for run in store.runs() if run.number in numbers])


def _kept(folder: Path) -> set[str]:
    with open_log(folder) as log:
        return log.ids()


def _sealed_copies(folder: Path, kept: Collection[str]) -> list[Path]:
    """The kernel's files of sealed tests that hold a deleted task. A run that resumes seals its own again."""
    found, pattern = [], Folder(folder / "kernel").sealed("*")
    for path in pattern.parent.glob(pattern.name):
        with suppress(OSError, ValueError):
            if any(is_gone(task, kept) for task in json.loads(path.read_bytes())["tasks"]):
                found.append(path)
    return found

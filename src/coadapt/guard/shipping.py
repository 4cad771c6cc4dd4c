"""Copies a running kernel's log to another machine, one batch of signed entries at a time."""

import os
from dataclasses import dataclass
from itertools import islice

from coadapt_kernel.files import Folder, replace
from coadapt_kernel.notes import Checkpoint


@dataclass(frozen=True)
class Shipment:
    """The entries since the last shipment, and a checkpoint that ends with them."""

    entries: bytes
    checkpoint: str

    def add_to(self, copy: Folder) -> None:
        """Append the entries to a copy of the log.

        The checkpoint is written last, so the copy always verifies.
        """
        copy.path.mkdir(parents=True, exist_ok=True)
        with copy.log.open("ab") as log:
            log.write(self.entries)
            log.flush()
            os.fsync(log.fileno())
        replace(copy.checkpoint, self.checkpoint.encode())


class Shipper:
    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self._entries = self._offset = 0

    def next(self) -> Shipment:
        """All that the kernel has signed since the last call, which may be nothing."""
        note = self._folder.checkpoint.read_text(encoding="utf-8")
        size = Checkpoint.parse(note).size
        with self._folder.log.open("rb") as log:
            log.seek(self._offset)
            entries = b"".join(islice(log, size - self._entries))
        self._entries, self._offset = size, self._offset + len(entries)
        return Shipment(entries, note)

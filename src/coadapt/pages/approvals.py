"""Calls that wait for a person, as the live page shows and approves them. These functions block."""

import time
from pathlib import Path
from typing import NamedTuple

from coadapt.core.errors import BadInput
from coadapt.guard.control import Operator
from coadapt.guard.layout import Layout
from coadapt.pages import watch
from coadapt.store.database import read_store

MAX_SHOWN = 20


class Waiting(NamedTuple):
    """The calls that wait for approval.

    `calls` holds the newest of the `total`, each as its ticket and its text. While the test runs, `sealed` is
    set and `calls` is empty, since a call could reveal a test task.
    """

    total: int = 0
    calls: tuple[tuple[str, str], ...] = ()
    sealed: bool = False


class Approvals:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._waiting = Waiting()
        self._expires = 0.0

    def waiting(self) -> Waiting:
        """Return the waiting calls. Finding them reads the kernel's whole log, so the answer is cached."""
        if time.monotonic() >= self._expires:
            began = time.thread_time()
            self._waiting = self._read()
            self._expires = time.monotonic() + watch.CACHE_FACTOR * (time.thread_time() - began)
        return self._waiting

    def approve(self, ticket: str) -> None:
        """Approve a call. The arguments that are signed come from the log, never from the browser."""
        operator = Operator(Layout.of_project(self._folder.parent))
        if (asked := operator.asked().get(ticket)) is None:
            raise BadInput("That call no longer waits: it has been approved, or its kernel has ended.")
        operator.answer(asked, "approve")
        self._expires = 0.0

    def _read(self) -> Waiting:
        layout = Layout.of_project(self._folder.parent)
        asked = Operator(layout).asked() if layout.folder.log.exists() else {}
        # Looked at after the log, so that a call from the test is never taken for one from the search.
        if asked and self._testing():
            return Waiting(len(asked), sealed=True)
        newest = list(asked.items())[::-1][:MAX_SHOWN]
        calls = ((ticket, _visible(f"{call.tool}({call.arguments})")) for ticket, call in newest)
        return Waiting(len(asked), tuple(calls))

    def _testing(self) -> bool:
        with read_store(self._folder) as store:
            return any(
                run.result() is None and (run.progress().phase == "test" or any(run.trials("test")))
                for run in store.runs()[-1:]
            )


def _visible(text: str) -> str:
    """Escape the characters that hide or reorder text, so that a person reads exactly what will run."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)

"""Keeps the live page's view of a run up to date, while using little processor time."""

import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from coadapt.core.errors import BadInput
from coadapt.pages.view import View
from coadapt.store.database import read_store

CACHE_FACTOR = 10
"""A view is kept for this many times the processor time that it took to build."""


class RunWatcher:
    """Follows the run that was opened last. It holds a connection, so it belongs to one thread."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._held = ExitStack()
        self._view: View | None = None
        self._expires = 0.0

    @contextmanager
    def view(self, episodes: Sequence[str] = ()) -> Iterator[View]:
        """A recent view. Episodes never change, so to show `episodes` any view that has them will do."""
        view, self._view = self._view, None
        with self._held:  # An error passes through the store, which words it, and leaves nothing kept.
            suffices = view and episodes and all(map(view.tally.row, episodes))
            if view is None or (time.monotonic() >= self._expires and not suffices):
                view = self._build()
            yield view
            self._view, self._held = view, self._held.pop_all()

    def close(self) -> None:
        self._view = None
        self._held.close()

    def _build(self) -> View:
        self.close()
        began = time.thread_time()
        store = self._held.enter_context(read_store(self._folder))
        runs = store.runs()
        if not runs:
            raise BadInput(f"There is no run in {self._folder.parent}. Start one with `coadapt evolve`.")
        view = View(store, runs[-1], live=True)
        self._expires = time.monotonic() + CACHE_FACTOR * (time.thread_time() - began)
        return view

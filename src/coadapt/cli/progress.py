"""Shows a run's progress on standard error: a live bar on a terminal, and otherwise an occasional line."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext

import rich.progress
from rich.console import Console

from coadapt.cli.output import remark
from coadapt.pages.progress import describe
from coadapt.store.progress import Progress

_LINE_EVERY_S = 20.0


@contextmanager
def watching() -> Iterator[Callable[[Progress], None]]:
    if not sys.stderr.isatty():
        yield _Lines()
        return
    with _bar() as show:
        yield lambda now: show(describe(now), now.fraction)


@contextmanager
def counting() -> Iterator[Callable[[str, float], None]]:
    """Show a progress bar on a terminal, and nothing elsewhere. It is for short jobs."""
    with _bar() if sys.stderr.isatty() else nullcontext(lambda text, fraction: None) as show:
        yield show


@contextmanager
def _bar() -> Iterator[Callable[[str, float], None]]:
    columns = (rich.progress.SpinnerColumn(), rich.progress.BarColumn(20), "{task.description}")
    with rich.progress.Progress(
        *columns, console=Console(stderr=True), transient=True, refresh_per_second=4
    ) as bar:
        task = bar.add_task("starting", total=1.0)
        yield lambda text, fraction: bar.update(task, completed=min(fraction, 0.99), description=text)


class _Lines:
    def __init__(self) -> None:
        self._last: Progress | None = None

    def __call__(self, now: Progress) -> None:
        last = self._last
        if last is None or last.phase != now.phase or now.elapsed_s - last.elapsed_s >= _LINE_EVERY_S:
            self._last = now
            remark(describe(now))

"""Look at a run, finished or not, without touching the test or any model."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

from coadapt.app.project import Folder, store_of
from coadapt.core.errors import BadInput
from coadapt.core.history import Born, Selected, Standing
from coadapt.core.record import Record
from coadapt.core.result import Result
from coadapt.pages.html import write_report
from coadapt.store.database import Store, is_being_written, read_store
from coadapt.store.run import Progress, Run


class Status(Record):
    """`lineage` leads from the start to the current agent. `standings` are the latest selection's."""

    state: Literal["running", "stopped", "finished"]
    progress: Progress
    lineage: tuple[Born, ...]
    standings: tuple[Standing, ...]
    result: Result | None


def status(folder: Folder = ".") -> Status:
    """Where the project's latest run stands."""
    with latest_run(folder) as (store, run):
        progress, result = run.progress(), run.result()
        selections = [entry.event for entry in run.history("selected") if isinstance(entry.event, Selected)]
        return Status(
            state="finished" if result else "running" if is_being_written(store.folder) else "stopped",
            progress=progress,
            lineage=lineage(run, progress.current),
            standings=selections[-1].standings if selections else (),
            result=result,
        )


def diff(folder: Folder = ".") -> str:
    """Each edit from the start to the current agent, as a unified diff under its reason."""
    with latest_run(folder) as (_, run):
        pieces = []
        for born in lineage(run, run.progress().current):
            pieces += [f"# {edit.name} ({edit.module}): {edit.reason}\n{edit.diff}" for edit in born.edits]
            if born.method:
                pieces.append(f"# The weights were then trained by {born.method}.\n")
            if born.decoder:
                pieces.append(f"# Replies are then decoded by {born.decoder}.\n")
        return "\n".join(pieces)


def report(folder: Folder = ".") -> Path:
    """Write the latest run's report, and return its path."""
    with latest_run(folder) as (store, run):
        return write_report(store, run)


@contextmanager
def latest_run(folder: Folder) -> Iterator[tuple[Store, Run]]:
    with read_store(store_of(folder)) as store:
        if not (runs := store.runs()):
            raise BadInput(f"There is no run in {folder}. Start one with `coadapt evolve`.")
        yield store, runs[-1]


def lineage(run: Run, candidate: str) -> tuple[Born, ...]:
    """The births that lead from the start, which is left out, to `candidate`."""
    births = {e.event.candidate: e.event for e in reversed(run.history("born")) if isinstance(e.event, Born)}
    line = []
    while (born := births.get(candidate)) and born.parent:
        line.append(born)
        candidate = born.parent
    return tuple(reversed(line))

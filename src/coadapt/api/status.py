"""Look at runs, finished or not, without touching the test or any model."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

from coadapt.core.history import Born, CandidateScore, Selected
from coadapt.core.record import Record
from coadapt.core.result import Result
from coadapt.pages.html import report_path, write_report
from coadapt.project.choosing import choose_agent, choose_run, describe, named_or_latest_run, short
from coadapt.project.settings import FILE_NAME
from coadapt.project.value import PathLike, store_of
from coadapt.store.connection import no_run
from coadapt.store.database import DATABASE, Store, is_being_written, read_store
from coadapt.store.in_use import agent_of, run_in_use
from coadapt.store.run import Progress, Run

RunStage = Literal["running", "stopped", "finished"]

logger = logging.getLogger(__name__)


class Status(Record):
    """Where one run stands. `standings` are its latest selection's.

    `progress.current` is the agent that this run leaves in use, and `lineage` leads to it from the start.
    """

    run: str
    state: RunStage
    progress: Progress
    lineage: tuple[Born, ...]
    standings: tuple[CandidateScore, ...]
    result: Result | None
    agent: str
    """What `run`, `export`, `apply` and `serve` use. It is an earlier run's until this one has finished."""
    origin: str
    """Which run `agent` comes from and what it is to that run, in words."""


class RunSummary(Record):
    """One run. `agent` is what the run leaves in use, and `in_use` marks the run that commands use."""

    id: str
    started: str
    state: RunStage
    in_use: bool
    start: str
    agent: str
    episodes: int
    result: Result | None


def runs(folder: PathLike = ".") -> list[RunSummary]:
    """The project's runs, with the latest last."""
    home = store_of(folder)
    if not (home / DATABASE).exists():
        if (Path(folder) / FILE_NAME).exists():
            return []
        raise no_run(home)
    with read_store(home) as store:
        found = store.runs()
        in_use = run_in_use(found) if found else None
        return [
            RunSummary(
                id=run.header.id,
                started=run.header.started,
                state=_state(store, run),
                in_use=run is in_use,
                start=run.header.start,
                agent=agent_of(run),
                episodes=run.progress().episodes,
                result=result_of(store, run),
            )
            for run in found
        ]


def status(folder: PathLike = ".", *, run: str | None = None) -> Status:
    """Where a run stands, by default the latest."""
    with read_store(store_of(folder)) as store:
        shown, used = named_or_latest_run(store, run), choose_run(store, run)
        progress = shown.progress()
        if (current := agent_of(shown)) != progress.current:
            progress = progress.but(current=current, score=None)
        selections = [entry.event for entry in shown.history("selected") if isinstance(entry.event, Selected)]
        return Status(
            run=shown.header.id,
            state=_state(store, shown),
            progress=progress,
            lineage=lineage(shown, current),
            standings=selections[-1].standings if selections else (),
            result=result_of(store, shown),
            agent=agent_of(used),
            origin=describe(used, agent_of(used)),
        )


def diff(folder: PathLike = ".", *, agent: str | None = None, run: str | None = None) -> str:
    """Each edit from the start to the current agent, or the one named, as a unified diff under its reason."""
    with read_store(store_of(folder)) as store:
        choice = choose_agent(store, agent, run)
        if not (births := lineage(choice.run, choice.candidate.id)):
            # The test also runs agents that have no lineage, such as the new harness on the old weights.
            return store.candidate(choice.run.header.start).harness.diff(choice.candidate.harness)
        pieces = []
        for born in births:
            pieces += [f"# {edit.name} ({edit.module}): {edit.reason}\n{edit.diff}" for edit in born.edits]
            if born.method:
                pieces.append(f"# The weights were then trained by {born.method}.\n")
            if born.decoder:
                pieces.append(f"# Replies are then decoded by {born.decoder}.\n")
        return "\n".join(pieces)


def report(folder: PathLike = ".", *, run: str | None = None) -> Path:
    """Write a run's report and return its path. By default the run is the one whose result is in use."""
    with read_store(store_of(folder)) as store:
        shown, latest = choose_run(store, run), store.runs()[-1]
        if run is None and latest.number != shown.number:
            logger.warning(
                f"This is the report of run {short(shown.header.id)}. A later run has not finished: "
                f"`--run {short(latest.header.id)}` gives its report."
            )
        return write_report(store, shown)


def result_of(store: Store, run: Run) -> Result | None:
    """A run's result, leading to that run's own report even when a later run has finished."""
    result = run.result()
    return result and result.but(report=report_path(store, run).relative_to(store.folder.parent).as_posix())


@contextmanager
def latest_run(folder: PathLike, run: str | None = None) -> Iterator[tuple[Store, Run]]:
    """The store, open for reading, and the run that was opened last unless `run` names another."""
    with read_store(store_of(folder)) as store:
        yield store, named_or_latest_run(store, run)


def lineage(run: Run, candidate: str) -> tuple[Born, ...]:
    """The births that lead from the start, which is left out, to `candidate`."""
    births = {e.event.candidate: e.event for e in reversed(run.history("born")) if isinstance(e.event, Born)}
    line = []
    while (born := births.get(candidate)) and born.parent:
        line.append(born)
        candidate = born.parent
    return tuple(reversed(line))


def _state(store: Store, run: Run) -> RunStage:
    if run.result() is not None:
        return "finished"
    is_latest = run.number == store.runs()[-1].number
    return "running" if is_latest and is_being_written(store.folder) else "stopped"

"""`status`: report a run's progress, whether or not it has finished."""

from coadapt.core.history import Born, CandidateScore, Selected
from coadapt.core.record import Record
from coadapt.core.result import Result
from coadapt.pages.html import report_path
from coadapt.project.choosing import (
    describe_in_use,
    files_in_use,
    named_or_latest_run,
)
from coadapt.project.value import ProjectLike, store_of
from coadapt.store.database import Store, read_store
from coadapt.store.in_use import RunStage, agent_of, stage_of
from coadapt.store.lock import current_job
from coadapt.store.progress import Progress
from coadapt.store.run import Run
from coadapt.traffic.deliveries import InUse, in_use


class Status(Record):
    """A run's progress, and its result if it has finished. `coadapt.status` returns it."""

    run: str
    """The run's id."""
    state: RunStage
    """Whether it is running, has stopped before its verdict, or has finished."""
    continues: str | None = None
    """The id of the run that it goes on from, after `evolve --more`."""
    more: int | None = None
    """The episodes that `--more` gave it. The same number resumes it."""
    progress: Progress
    """Its round, phase and spending so far. `progress.current` is the id of the agent that it provides."""
    lineage: tuple[Born, ...]
    """The changes that lead from the start to that agent."""
    standings: tuple[CandidateScore, ...]
    """The candidates of its latest selection, with their validation scores."""
    result: Result | None
    """Its verdict, once it has finished."""
    agent: str
    """The id of the agent that `run`, `export`, `apply` and `serve` use.

    Until this run has finished, that agent may come from an earlier run.
    """
    origin: str
    """Where `agent` comes from, in words, such as "the winner of run 1a2b3c4d5e6f"."""


def status(folder: ProjectLike = ".", *, run: str | None = None) -> Status:
    """Report a run's progress. This works while the run is under way, and calls no model.

    Args:
        folder: The project's folder, or a `Project`.
        run: The run's id. By default it is the latest.

    Example:
        ```python
        print(coadapt.status("my-project").progress.fraction)
        ```
    """
    with read_store(store_of(folder)) as store:
        shown = named_or_latest_run(store, run)
        used = InUse(shown, agent_of(shown), False) if run else in_use(store.runs(), store.folder)
        progress = shown.progress()
        if (current := agent_of(shown)) != progress.current:
            progress = progress.but(current=current, score=None)
        selections = [entry.event for entry in shown.history("selected") if isinstance(entry.event, Selected)]
        return Status(
            run=shown.header.id,
            state=stage_of(shown, current_job(store.folder)),
            continues=shown.header.continues,
            more=shown.header.more,
            progress=progress,
            lineage=shown.lineage(current),
            standings=selections[-1].standings if selections else (),
            result=result_of(store, shown),
            agent=used.agent,
            origin=describe_in_use(used),
        )


def result_of(store: Store, run: Run) -> Result | None:
    """Return a run's result, with the path of that run's own report even if a later run has finished."""
    result, report = run.result(), report_path(store, run).relative_to(store.folder.parent).as_posix()
    return result and result.but(report=report, files=files_in_use(store, run))

"""`runs`: list a project's runs."""

from pathlib import Path

from coadapt.api.status import result_of
from coadapt.core.record import Record
from coadapt.core.result import Result
from coadapt.project.settings import FILE_NAME
from coadapt.project.value import Project, ProjectLike, store_of
from coadapt.store.connection import no_run
from coadapt.store.database import DATABASE, read_store
from coadapt.store.in_use import RunStage, agent_of, stage_of
from coadapt.store.lock import current_job
from coadapt.traffic.deliveries import in_use


class RunSummary(Record):
    """A summary of one run. `coadapt.runs` returns a list of these."""

    id: str
    """The run's id. Wherever a run is named, the first characters are enough."""
    started: str
    """When it began, in ISO 8601."""
    state: RunStage
    """Whether it is running, has stopped before its verdict, or has finished."""
    in_use: bool
    """Whether commands take their agent from this run."""
    continues: str | None = None
    """The id of the run that it goes on from, after `evolve --more`."""
    start: str
    """The id of its starting agent."""
    agent: str
    """The id of the agent that the run provides: its winner, or its start after `worse` or `invalid`.

    For an unfinished run, it is the best agent so far.
    """
    episodes: int
    """How many episodes it has used, beyond those of a run that it goes on from."""
    result: Result | None
    """Its verdict, once it has finished."""


def runs(folder: ProjectLike = ".") -> list[RunSummary]:
    """List the project's runs, with the latest last.

    Args:
        folder: The project's folder, or a `Project`.

    Example:
        ```python
        for run in coadapt.runs("my-project"):
            print(run.id[:12], run.state, run.in_use)
        ```
    """
    home = store_of(folder)
    if not (home / DATABASE).exists():
        if isinstance(folder, Project) or (Path(folder) / FILE_NAME).exists():
            return []
        raise no_run(home)
    with read_store(home) as store:
        found, job = store.runs(), current_job(home)
        used = in_use(found, home).run if found else None
        return [
            RunSummary(
                id=run.header.id,
                started=run.header.started,
                state=stage_of(run, job),
                in_use=run is used,
                continues=run.header.continues,
                start=run.header.start,
                agent=agent_of(run),
                episodes=run.progress().episodes,
                result=result_of(store, run),
            )
            for run in found
        ]

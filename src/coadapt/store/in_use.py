"""Which run is under way, which run's result is in use, and which agent a run leaves in use."""

from collections.abc import Sequence
from typing import Literal

from coadapt.store.run import Run

RunStage = Literal["running", "stopped", "finished"]


def stage_of(run: Run, job: str) -> RunStage:
    """`job` is the store's `current_job`. Read it before the run, which may finish meanwhile."""
    return "finished" if run.result() else "running" if job == run.header.id else "stopped"


def run_in_use(runs: Sequence[Run]) -> Run:
    """Return the latest finished run, or else the latest that has scored an agent, or else the latest.

    A run that went on from another, and did not better its agent, gives way to that one.
    """
    latest = max(reversed(runs), key=_stage)
    name = (result := latest.result()) and result.continued and result.continued.in_use
    return next((run for run in latest.line if run.header.id == name), latest)


def last_in_line(run: Run, runs: Sequence[Run]) -> Run:
    """Return the last of `runs` that goes on from `run`, directly or not, or else `run` itself."""
    later = (one for one in runs if run.number in (each.number for each in one.line))
    return max(later, key=lambda one: one.number, default=run)


def agent_of(run: Run) -> str:
    """Return a run's winner, its start if `start_stays`, or its best so far if it is unfinished.

    A run on traffic provides no agent without a verdict.
    """
    result = run.result()
    if result is None:
        return run.header.start if run.header.traffic else run.progress().current
    return run.header.start if result.start_stays else result.winner


def kept_agents(run: Run) -> set[str]:
    """Return the agents of a run that are never pruned: its start, and its winner or best so far."""
    return {run.header.start, run.winner()}


def _stage(run: Run) -> int:
    if run.result() is not None:
        return 2
    progress = run.progress()
    return int(progress.score is not None or progress.current != run.header.start)

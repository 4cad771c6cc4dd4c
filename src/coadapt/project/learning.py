"""The next run on a project's traffic: its tasks, its start, and what its winner has to show."""

import random
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from coadapt.core.candidate import Candidate
from coadapt.core.errors import BadInput
from coadapt.core.record import digest
from coadapt.core.task import Task
from coadapt.core.traffic import Window
from coadapt.loop.proof import Proof
from coadapt.project.agents import start_of
from coadapt.project.choosing import runnable_agent, runs_of
from coadapt.project.traffic import Drawn, draw, next_window, runnable
from coadapt.project.value import Project
from coadapt.store.database import Store, store_if_any
from coadapt.store.run import Run
from coadapt.taskset import Splits
from coadapt.taskset.scorers.rules import RULES
from coadapt.taskset.splits import TooFewTasks
from coadapt.traffic.log import has_traffic, open_log

MOST_GUARDS = MOST_CONTROLS = 100


@dataclass(frozen=True)
class TrafficRun:
    window: Window
    splits: Splits
    start: Candidate
    proof: Proof
    unproven: Candidate | None
    """The last run's winner, if that was ahead of the same start on its test."""


class NothingFresh(Exception):
    """Too little has come since `run`, which has finished."""

    def __init__(self, run: str) -> None:
        self.run = run


def next_traffic_run(project: Project) -> TrafficRun | None:
    """The run to start or to resume, or None if the project has only its own tasks to learn from."""
    if project.tasks and not has_traffic(project.store):
        return None
    with store_if_any(project.store) as store:
        runs = runs_of(project, store.runs(), store.folder) if store else []
        start = _start(project, store) if store and runs else start_of(project)
        drawn = _resumed(project, runs, start) or _drawn_anew(project, runs)
        if drawn is None:
            return None
        proof = Proof(next_look(runs), _guards(drawn), _controls(project, drawn), project.settings.traffic)
        unproven = _unproven(project, store, runs, start) if store else None
    return TrafficRun(drawn.window, drawn.splits, start, proof, unproven)


def _start(project: Project, store: Store) -> Candidate:
    """The agent in use, unless it cannot run here any more, or its files were edited by hand since."""
    own = start_of(project)
    with suppress(BadInput):
        agent, run = runnable_agent(project, store)
        if run and (run.header.inputs["harness"] == own.id or agent.harness == own.harness):
            return agent
    return own


def _unproven(project: Project, store: Store, runs: Sequence[Run], start: Candidate) -> Candidate | None:
    last = next((run for run in reversed(runs) if run.result()), None)
    if not (last and last.header.start == start.id and (result := last.result())):
        return None
    if result.on_traffic and result.verdict == "no_evidence" and result.gain > 0:
        with suppress(BadInput):
            return runnable_agent(project, store, result.winner, last.header.id)[0]
    return None


def _resumed(project: Project, runs: Sequence[Run], start: Candidate) -> Drawn | None:
    if not runs or runs[-1].result() or runs[-1].header.start != start.id:
        return None
    if window := runs[-1].header.traffic:
        with suppress(TooFewTasks):
            if (drawn := draw(project, window)).window == window:
                return drawn
    return None


def _drawn_anew(project: Project, runs: Sequence[Run]) -> Drawn | None:
    last = next((run for run in reversed(runs) if run.header.traffic and run.result()), None)
    try:
        drawn = draw(project, next_window(project, runs))
    except TooFewTasks:
        if project.tasks:
            return None
        if last:
            raise NothingFresh(last.header.id) from None
        raise
    before = last and last.header.traffic
    if last and before and not drawn.is_fresh and before.project == drawn.window.project:
        raise NothingFresh(last.header.id)
    return drawn


def next_look(runs: Sequence[Run]) -> int:
    """How many winners have been tested against the agent in use, with the next."""
    looks = 1
    for run in runs:
        if run.header.traffic and (result := run.result()):
            looks = 1 if result.verdict == "improved" else looks + (result.winner != run.header.start)
    return looks


def _guards(drawn: Drawn) -> list[Task]:
    """Tasks from before the agent in use, and those that it solved to a user's satisfaction.

    The old ones are drawn whether it solves them or not. On its successes alone, any other agent that is as
    good would seem to have forgotten.
    """
    splits = drawn.splits
    tasks = [
        task
        for task in (*splits.train, *splits.validation)
        if task.id in drawn.approved or task.id not in splits.new
    ]
    return random.Random(digest(drawn.window)).sample(tasks, min(len(tasks), MOST_GUARDS))


def _controls(project: Project, drawn: Drawn) -> list[Task]:
    """Requests from the time of the test, with feedback or without, if only references decide a score."""
    if not (drawn.is_fresh and project.settings.scorer in RULES):
        return []
    with open_log(project.store) as log:
        first = min(found.exchange.time_s for task in drawn.splits.test if (found := log.find(task.id)))
        return runnable(project, log.since(first, drawn.window, MOST_CONTROLS))

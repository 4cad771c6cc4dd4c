"""What a server reads from the store, which it never locks. These functions block."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from coadapt.core.candidate import Candidate
from coadapt.core.record import JsonObject
from coadapt.project.agents import start_of
from coadapt.project.choosing import runnable_agent, runs_of, short
from coadapt.project.value import Project
from coadapt.store.database import read_store, store_if_any
from coadapt.store.in_use import run_in_use
from coadapt.store.run import Run
from coadapt.tailor.proposers.checks import is_ours
from coadapt.traffic.deliveries import Delivery

_SERVED_WITH = ("model", "models", "tools", "rules")
"""The inputs of a run that a server has loaded, and that its winner was proven with."""


class Agent(NamedTuple):
    candidate: Candidate
    delivery: Delivery


class Winner(NamedTuple):
    """The winner of a run that ended `improved`."""

    agent: Agent
    number: int
    evidence: JsonObject
    obstacle: str
    """Why this server cannot take it up, or an empty string."""


def chosen_agent(project: Project, agent: str | None = None, run: str | None = None) -> Agent:
    with store_if_any(project.store) as store:
        candidate, source = runnable_agent(project, store, agent, run)
    return Agent(candidate, Delivery(agent=candidate.id, run=source and source.header.id))


def delivered_agent(project: Project, name: str) -> Candidate:
    """The agent with this id. If it came from files that were edited since, it is the current one."""
    with store_if_any(project.store) as store:
        if store and name in store.files():
            return store.candidate(name)
    return own if (own := start_of(project)).id == name else chosen_agent(project).candidate


def finished_runs(project: Project) -> frozenset[str]:
    with store_if_any(project.store) as store:
        return store.finished() if store else frozenset()


def last_run_number(project: Project) -> int:
    with store_if_any(project.store) as store:
        return max((run.number for run in store.runs()), default=0) if store else 0


def latest_winner(project: Project, among: Collection[str], versions: Mapping[str, str]) -> Winner | None:
    """That of the latest of these runs that has one. `versions` are the project's when the server started."""
    with read_store(project.store) as store:
        for run in reversed(runs_of(project, store.runs(), store.folder)):
            result = run.result() if run.header.id in among else None
            if result and result.verdict == "improved" and run_in_use([run]) is run:
                candidate = store.candidate(result.winner)
                agent = Agent(candidate, Delivery(agent=candidate.id, run=run.header.id))
                return Winner(agent, run.number, _evidence(run), _obstacle(project, run, candidate, versions))
    return None


def _evidence(run: Run) -> JsonObject:
    """What the kernel needs for its own check, from the test."""
    old, new = (run.attempts("test", agent) for agent in (run.header.start, run.winner()))
    return {
        "winner_of": run.header.id,
        "tasks": len(new),
        "violations": sum(row.violations for row in new),
        "parent_violations": sum(row.violations for row in old),
    }


def _obstacle(project: Project, run: Run, winner: Candidate, versions: Mapping[str, str]) -> str:
    changed = [key for key in _SERVED_WITH if run.header.inputs.get(key) != versions.get(key)]
    if is_ours(winner.harness) == project.has_own_agent:
        changed.append("agent")
    if not changed:
        return ""
    return f"Run {short(run.header.id)} had other {', '.join(changed)} than this server. Restart the server."

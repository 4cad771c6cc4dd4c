"""Decide which run and which agent a command uses."""

import logging
from collections.abc import Collection
from dataclasses import dataclass

from coadapt.core.candidate import Candidate
from coadapt.core.errors import BadInput
from coadapt.core.history import Born
from coadapt.project.value import Project
from coadapt.store.connection import no_run
from coadapt.store.database import Store
from coadapt.store.in_use import agent_of, run_in_use
from coadapt.store.run import Run
from coadapt.tailor.proposers.checks import is_ours

START = "start"

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class ChosenAgent:
    """An agent, and the run that it comes from."""

    run: Run
    candidate: Candidate


def choose_agent(store: Store, agent: str | None = None, run: str | None = None) -> ChosenAgent:
    """The agent that `agent` and `run` name, by default the one in use. Logs any but a plain winner."""
    source = choose_run(store, run)
    if agent is None:
        name = agent_of(source)
    elif agent == START:
        name = source.header.start
    else:
        source, name = _find_agent(agent, [source] if run else [*store.runs(), source])
    result, latest = source.result(), store.runs()[-1]
    passed_over = agent is None and run is None and latest.number != source.number
    if agent or run or passed_over or result is None or name != result.winner:
        later = f" The later run {short(latest.header.id)} has not finished." if passed_over else ""
        logger.warning(f"Using agent {short(name)}, {describe(source, name)}.{later}")
    return ChosenAgent(source, store.candidate(name))


def choose_run(store: Store, run: str | None) -> Run:
    """The run whose id starts with `run`, by default the one whose result is in use."""
    if not (runs := store.runs()):
        raise no_run(store.folder)
    if run is None:
        return run_in_use(runs)
    by_id = {one.header.id: one for one in runs}
    return by_id[_complete(run, by_id, "run", "`coadapt runs` lists them.")]


def named_or_latest_run(store: Store, run: str | None) -> Run:
    """The run whose id starts with `run`, by default the one that was opened last, finished or not."""
    runs = store.runs()
    return runs[-1] if runs and run is None else choose_run(store, run)


def require_adapter(store: Store, choice: ChosenAgent) -> None:
    """Refuse an agent that lost its adapter to `prune`. One that `prune` keeps is checked when it is read."""
    name, weights = choice.candidate.id, choice.candidate.weights
    if weights and name not in kept_agents(choice.run) and not store.blobs.path(weights).exists():
        raise BadInput(
            f"The adapter of agent {short(name)} is gone: `coadapt prune` keeps only each run's start and "
            f"winner. Choose one of those, or restore {store.blobs.path(weights)}."
        )


def require_same_kind(project: Project, choice: ChosenAgent) -> None:
    """Refuse a harness of ours in a project that has its own program, and the reverse."""
    if is_ours(choice.candidate.harness) == bool(project.settings.agent):
        raise BadInput(
            f"[agent] was added or removed since run {short(choice.run.header.id)}. Undo that, or run "
            "`coadapt evolve`."
        )


def kept_agents(run: Run) -> set[str]:
    """The agents of a run that stay usable for good: its start, and its winner or best so far."""
    result = run.result()
    return {run.header.start, result.winner if result else run.progress().current}


def describe(run: Run, agent: str) -> str:
    """What an agent is to a run, as in "the winner of run 1a2b3c4d5e6f, which ended `improved`"."""
    result = run.result()
    if agent == run.header.start:
        role = "the start"
    elif agent in kept_agents(run):
        role = "the winner" if result else "the best so far"
    else:
        role = "a candidate"
    state = f"ended `{result.verdict}`" if result else "has not finished"
    return f"{role} of run {short(run.header.id)}, which {state}"


def short(name: str) -> str:
    return name[:12]


def _find_agent(prefix: str, runs: list[Run]) -> tuple[Run, str]:
    """An agent's id, with a run that it won or else one that it was in. Of equals, the last is taken."""
    agents = [(run, _agents(run)) for run in runs]
    advice = f"Give `{START}`, or an id that `coadapt runs`, `coadapt status` or the run's report shows."
    name = _complete(prefix, {name for _, names in agents for name in names}, "agent", advice)
    holders = [run for run, names in agents if name in names]
    won = [run for run in holders if (result := run.result()) and result.winner == name]
    return (won or holders)[-1], name


def _agents(run: Run) -> set[str]:
    result = run.result()
    born = {entry.event.candidate for entry in run.history("born") if isinstance(entry.event, Born)}
    return born | kept_agents(run) | set(result.candidates.values() if result else ())


def _complete(prefix: object, names: Collection[str], noun: str, advice: str) -> str:
    if not isinstance(prefix, str) or not prefix:
        raise BadInput(f"Name the {noun} by its id, or by the first characters of it. {advice}")
    matches = sorted(name for name in names if name.startswith(prefix.lower()))
    if not matches:
        raise BadInput(f"There is no {noun} {prefix[:80]!r}. {advice}")
    if len(matches) > 1:
        listed = ", ".join(map(short, matches[:5]))
        raise BadInput(
            f"{prefix!r} begins the ids of {len(matches)} {noun}s, such as {listed}. Give more of it."
        )
    return matches[0]

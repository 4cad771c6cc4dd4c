"""Decide which run and which agent a command uses."""

import logging
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

from coadapt.core.candidate import CONTROLLER, Candidate, table_of
from coadapt.core.errors import BadInput
from coadapt.core.history import Born
from coadapt.core.overlay import EDITABLE
from coadapt.project.agents import start_of
from coadapt.project.function_versions import FunctionVersions
from coadapt.project.value import Project, ProjectLike, store_of
from coadapt.store.connection import no_run
from coadapt.store.database import Store, read_store
from coadapt.store.in_use import agent_of, kept_agents, run_in_use
from coadapt.store.run import Run
from coadapt.tailor.proposers.checks import is_ours
from coadapt.traffic.deliveries import InUse, in_use

START, PROJECT = "start", "project"
"""The names of a run's starting agent, and of the agent as the project's files have it now."""

Role = Literal["agent", "baseline"]
"""What messages call the chosen agent."""

_NO_RUN = "There is no run yet, so this is the start, as the project has it."

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class ChosenAgent:
    """An agent, and the run that it comes from."""

    run: Run
    candidate: Candidate


def choose_agent(
    store: Store, agent: str | None = None, run: str | None = None, role: Role = "agent"
) -> ChosenAgent:
    """Return the agent that `agent` and `run` name, by default the one in use.

    The choice is logged, unless it is simply the winner of the latest run.
    """
    source = choose_run(store, run)
    if agent is None and run is None and (used := in_use(store.runs(), store.folder)).is_held:
        logger.warning(f"Using {role} {short(used.agent)}, {describe_in_use(used)}.")
        return ChosenAgent(used.run, store.candidate(used.agent))
    if agent is None:
        name = agent_of(source)
    elif agent == START:
        name = source.header.start
    else:
        source, name = _find_agent(agent, [source] if run else [*store.runs(), source])
    result, latest = source.result(), store.runs()[-1]
    passed_over = agent is None and run is None and latest.number != source.number
    if agent or run or passed_over or result is None or name != result.winner:
        later = f" The later run {short(latest.header.id)} {why_not_in_use(latest)}." if passed_over else ""
        logger.warning(f"Using {role} {short(name)}, {describe(source, name)}.{later}")
    return ChosenAgent(source, store.candidate(name))


class RunnableAgent(NamedTuple):
    candidate: Candidate
    run: Run | None
    """The run that it comes from, or None if it comes from the project's files."""


def runnable_agent(
    project: Project,
    store: Store | None,
    agent: str | None = None,
    run: str | None = None,
    role: Role = "agent",
) -> RunnableAgent:
    """Choose as `choose_agent` does, and check that the agent can run in `project` as it is now.

    If there is no run, the agent comes from the project's files.
    """
    if agent == PROJECT:
        return RunnableAgent(start_of(project), None)
    stored = store.runs() if store else []
    if agent in (None, START) and run is None:
        if not (runs := runs_of(project, stored, store.folder) if store else []):
            if role == "agent":
                logger.log(logging.INFO if project.is_in_memory else logging.WARNING, _NO_RUN)
            return RunnableAgent(start_of(project), None)
        if (own := run_in_use(runs).header.id) != run_in_use(stored).header.id:
            run = own
    if not (store and stored):
        named = f"`run` is {run!r}" if run else f"The {role} is {agent!r}"
        raise BadInput(f"{named}, and this project has no run yet. Leave it out, or run `coadapt evolve`.")
    choice = choose_agent(store, agent, run, role)
    require_same_kind(project, choice)
    require_adapter(store, choice)
    _require_models(project, choice)
    return RunnableAgent(choice.candidate, choice.run)


def files_in_use(store: Store, run: Run) -> dict[str, str]:
    """Return the files of the agent that a run provides, under the names that the user gave them."""
    files = store.candidate(agent_of(run)).harness.files
    return {path.removeprefix(EDITABLE): text for path, text in files.items()}


def choose_run(store: Store, run: str | None) -> Run:
    """The run whose id starts with `run`, by default the one whose result is in use."""
    if not (runs := store.runs()):
        raise no_run(store.folder)
    if run is None:
        return run_in_use(runs)
    by_id = {one.header.id: one for one in runs}
    return by_id[_complete(run, by_id, "run", "`coadapt runs` lists them.")]


@contextmanager
def latest_run(folder: ProjectLike, run: str | None = None) -> Iterator[tuple[Store, Run]]:
    """The store, open for reading, and the run that was opened last unless `run` names another."""
    with read_store(store_of(folder)) as store:
        yield store, named_or_latest_run(store, run)


def named_or_latest_run(store: Store, run: str | None) -> Run:
    """The run whose id starts with `run`, by default the one that was opened last, finished or not."""
    runs = store.runs()
    return runs[-1] if runs and run is None else choose_run(store, run)


def require_adapter(store: Store, choice: ChosenAgent) -> None:
    """Refuse an agent whose adapter was removed as spare. One that is always kept is checked when read."""
    name, weights = choice.candidate.id, choice.candidate.weights
    if weights and name not in kept_agents(choice.run) and not store.blobs.path(weights).exists():
        raise BadInput(
            f"The adapter of agent {short(name)} is gone: a finished run, like `coadapt prune`, keeps only "
            f"its start's and its winner's. Choose one of those, or restore {store.blobs.path(weights)}. "
            "With `keep_adapters = true` in coadapt.toml, a new run keeps them all."
        )


def _require_models(project: Project, choice: ChosenAgent) -> None:
    agent = choice.candidate
    if missing := agent.tables - project.settings.models.keys():
        raise BadInput(
            f"Agent {short(agent.id)} runs on {table_of(min(missing))}, which the project no longer has. Put "
            f"that table back, choose the agent `{START}` or `{PROJECT}`, or run `coadapt evolve`."
        )
    trained = [f"models.{agent.model}" if agent.model else "model"] if agent.weights else []
    trained += [f"models.{CONTROLLER}"] if agent.harness.controller else []
    if any(choice.run.header.inputs.get(key) != project.versions().get(key) for key in trained):
        raise BadInput(
            "This agent's adapter was trained on another model than coadapt.toml now names. Put that "
            "model back, or run `coadapt evolve` for the new one."
        )


def require_same_kind(project: Project, choice: ChosenAgent) -> None:
    """Refuse a coadapt harness in a project that has its own program, and the reverse."""
    if is_ours(choice.candidate.harness) == project.has_own_agent:
        raise BadInput(
            f"[agent] was added or removed since run {short(choice.run.header.id)}. Undo that, or run "
            "`coadapt evolve`."
        )


def describe(run: Run, agent: str) -> str:
    """Describe an agent's role in a run, as in "the winner of run 1a2b3c4d5e6f, which ended `improved`"."""
    result = run.result()
    if agent == run.header.start:
        role = "the start"
    elif agent in kept_agents(run):
        role = "the winner" if result else "the best so far"
    else:
        role = "a candidate"
    state = f"ended `{result.verdict}`" if result else "has not finished"
    return f"{role} of run {short(run.header.id)}, which {state}"


def describe_in_use(used: InUse) -> str:
    later = ". A later winner was rolled back, withdrawn or refused, or is on trial" if used.is_held else ""
    return describe(used.run, used.agent) + later


def why_not_in_use(later: Run) -> str:
    return "did not better it" if later.result() else "has not finished"


def short(name: str) -> str:
    return name[:12]


def runs_of(project: Project, runs: list[Run], store: Path) -> list[Run]:
    """Return those of a store's runs that are this project's.

    In-memory projects may share a folder, so each has the runs that began with its own files and function.
    """
    if not project.is_in_memory:
        return runs
    start = start_of(project).id
    function = FunctionVersions(project.functions, store).versions.get("agent")
    started_here = (run for run in runs if start in (run.header.start, run.header.inputs.get("harness")))
    return [run for run in started_here if function in (None, run.header.inputs.get("agent"))]


def _find_agent(prefix: str, runs: list[Run]) -> tuple[Run, str]:
    """Find the agent with this prefix. Return the last run that it won, or else was in, and its full id."""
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

"""Run the current agent once."""

import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from coadapt.core.candidate import Candidate
from coadapt.core.episode import Episode
from coadapt.core.errors import BadInput
from coadapt.core.lab import Trial
from coadapt.core.task import Task
from coadapt.models.hosted import CostLimit
from coadapt.project.agents import kind_of
from coadapt.project.choosing import START, choose_agent, require_adapter, require_same_kind
from coadapt.project.value import PathLike, Project, store_of
from coadapt.rollout.executor import Executor
from coadapt.rollout.serving import fresh_name
from coadapt.runtime.runtime import open_runtime, wait_for
from coadapt.store.database import Store, write_store

logger = logging.getLogger(__name__)


def run(folder: PathLike, text: str, *, agent: str | None = None, run: str | None = None) -> Episode:
    """An agent's episode on `text`, behind the kernel. `agent` and `run` choose another than the current."""
    if not text.strip():
        raise BadInput("The request is empty. Give the text that the agent is to work on.")
    return wait_for(_run(Project.read(folder), text, agent, run))


@asynccontextmanager
async def open_current(
    project: Project, agent: str | None = None, run: str | None = None
) -> AsyncIterator[tuple[Executor, Candidate]]:
    """The chosen agent, admitted by the kernel, and a runner that does not score."""
    with write_store(store_of(project.root)) as store:
        candidate = _runnable_agent(project, store, agent, run)
        async with open_runtime(project, store, None, CostLimit(project.settings.budget.usd)) as runtime:
            await runtime.runner.kernel.admit(candidate, None)
            yield runtime.runner, candidate


def _runnable_agent(project: Project, store: Store, agent: str | None, run: str | None) -> Candidate:
    if not store.runs() and agent in (None, START) and run is None:
        logger.warning("There is no run yet, so this is the start, as the project has it.")
        return Candidate(harness=kind_of(project).start(), decoding=project.settings.decoding.fixed)
    choice = choose_agent(store, agent, run)
    require_same_kind(project, choice)
    require_adapter(store, choice)
    if choice.candidate.weights and choice.run.header.inputs["model"] != project.versions()["model"]:
        raise BadInput(
            "This agent's adapter was trained on another model than coadapt.toml now names. Put that "
            "model back, or run `coadapt evolve` for the new one."
        )
    return choice.candidate


async def _run(project: Project, text: str, agent: str | None, run: str | None) -> Episode:
    async with open_current(project, agent, run) as (runner, candidate):
        trial = Trial(candidate=candidate, task=Task(id="run", input=text))
        return await runner(trial, fresh_name(), project.settings.seed)

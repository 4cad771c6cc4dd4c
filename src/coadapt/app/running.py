"""Run the current agent once."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from coadapt.app.kinds import kind_of
from coadapt.app.project import Folder, Project, store_of
from coadapt.app.rig import open_rig, wait_for
from coadapt.core.candidate import Candidate
from coadapt.core.episode import Episode
from coadapt.core.errors import BadInput
from coadapt.core.lab import Trial
from coadapt.core.task import Task
from coadapt.models.hosted import Wallet
from coadapt.rollout.runner import Runner
from coadapt.rollout.serving import fresh_name
from coadapt.store.database import Store, write_store


def run(folder: Folder, text: str) -> Episode:
    """The current agent's episode on `text`, behind the kernel. Before any run, the start is current."""
    if not text.strip():
        raise BadInput("The request is empty. Give the text that the agent is to work on.")
    return wait_for(_run(Project.read(folder), text))


def current_agent(project: Project, store: Store) -> Candidate:
    runs = store.runs()
    if not runs:
        return Candidate(harness=kind_of(project).start(), decoding=project.settings.decoding.fixed)
    candidate = store.candidate(runs[-1].progress().current)
    if ("agent" in runs[-1].header.inputs) != bool(project.settings.agent):
        raise BadInput("[agent] was added or removed since the last run. Undo that, or run `coadapt evolve`.")
    if candidate.weights and runs[-1].header.inputs["model"] != project.versions()["model"]:
        raise BadInput(
            "The current agent's adapter was trained on another model than coadapt.toml now names. Put that "
            "model back, or run `coadapt evolve` for the new one."
        )
    return candidate


@asynccontextmanager
async def open_current(project: Project) -> AsyncIterator[tuple[Runner, Candidate]]:
    """The current agent, admitted by the kernel, and a runner that does not score."""
    with write_store(store_of(project.root)) as store:
        candidate = current_agent(project, store)
        async with open_rig(project, store, None, Wallet(project.settings.budget.usd)) as rig:
            await rig.runner.kernel.admit(candidate, None)
            yield rig.runner, candidate


async def _run(project: Project, text: str) -> Episode:
    async with open_current(project) as (runner, candidate):
        trial = Trial(candidate=candidate, task=Task(id="run", input=text))
        return await runner(trial, fresh_name(), project.settings.seed)

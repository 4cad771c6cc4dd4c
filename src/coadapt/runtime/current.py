"""Starts the current agent for `run`."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from coadapt.core.candidate import Candidate
from coadapt.models.hosted import CostLimit
from coadapt.project.choosing import runnable_agent
from coadapt.project.function_versions import FunctionVersions
from coadapt.project.value import Project
from coadapt.runtime.runtime import Runtime, open_runtime
from coadapt.runtime.scoring import Scoring
from coadapt.store.database import write_store


@asynccontextmanager
async def open_current(
    project: Project, agent: str | None = None, run: str | None = None, scoring: Scoring | None = None
) -> AsyncIterator[tuple[Runtime, Candidate]]:
    """Yield the runtime and the chosen agent, which the kernel has admitted."""
    with write_store(project.store) as store, FunctionVersions(project.functions, store.folder).running():
        candidate, _ = runnable_agent(project, store, agent, run)
        async with open_runtime(project, store, scoring, CostLimit(project.settings.budget.usd)) as runtime:
            await runtime.kernel.admit(candidate, None)
            yield runtime, candidate

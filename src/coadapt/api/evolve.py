"""The main job."""

import logging
import time
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Literal

from coadapt.core.candidate import Candidate
from coadapt.core.record import digest
from coadapt.core.result import Result
from coadapt.evaluation.verdict import final_test
from coadapt.loop.budget import Meter
from coadapt.loop.reserve import Reserve
from coadapt.loop.search import Search
from coadapt.loop.state import RunState
from coadapt.models.hosted import CostLimit
from coadapt.pages.html import write_report
from coadapt.project.agents import kind_of
from coadapt.project.fingerprint import Fingerprint, changes
from coadapt.project.inventory import Inventory
from coadapt.project.sealing import seal
from coadapt.project.value import PathLike, Project, store_of
from coadapt.runtime.cluster import check_cluster, conditions_of, on_cluster
from coadapt.runtime.plan import SearchPlan, plan_phases
from coadapt.runtime.runtime import EPISODES_AT_ONCE, Runtime, open_runtime, wait_for
from coadapt.runtime.scoring import open_scoring
from coadapt.store.database import Store, write_store
from coadapt.store.run import Header, Progress, Run
from coadapt.taskset import Splits

logger = logging.getLogger(__name__)

Only = Literal["harness", "weights"]
OnProgress = Callable[[Progress], None]


def evolve(
    folder: PathLike = ".",
    *,
    only: Only | None = None,
    ray: str | None = None,
    on_progress: OnProgress | None = None,
) -> Result:
    """Improve the project's agent, and judge the winner on the sealed test.

    Called again, it resumes an unfinished run, or returns a finished one's result without calling any model.
    `ray` is a cluster's address, "auto" for the one that this machine is part of, or "local" to start one.
    """
    project = Project.read(folder)
    if ray is not None:
        check_cluster(project, ray)
    return wait_for(_evolve(project, only, ray, on_progress or (lambda progress: None)))


@dataclass(frozen=True)
class _Job:
    """All that is settled before anything is spent. `conditions` hashes what shapes an episode."""

    project: Project
    splits: Splits
    start: Candidate
    plan: SearchPlan
    conditions: str
    began: float


async def _evolve(project: Project, only: Only | None, ray: str | None, watch: OnProgress) -> Result:
    began = time.monotonic()
    project, splits = seal(project)
    kind, plan = kind_of(project), plan_phases(project, only)
    start = Candidate(harness=kind.start(), decoding=project.settings.decoding.fixed)
    splits = splits.but(notes=(*splits.notes, *kind.remarks(splits.tasks)))
    async with open_scoring(project, splits.tasks) as scoring:
        with write_store(store_of(project.root)) as store:
            files = Fingerprint(Inventory(project))
            conditions = conditions_of(project, scoring) | files.versions
            header = _header(project, splits, start, conditions | plan.versions)
            if (result := _finished(store, header)) is not None:
                return result
            job = _Job(project, splits, start, plan, digest(conditions), began)
            spent_usd = sum(run.progress().usd for run in store.runs() if run.header.id == header.id)
            cost_limit = CostLimit(project.settings.budget.usd, spent_usd)
            with files.running():
                async with (
                    open_runtime(project, store, scoring, cost_limit) as own,
                    on_cluster(ray, project, own, scoring) if ray else nullcontext(own) as runtime,
                ):
                    store.put_candidate(start)
                    run = _open_run(store, header, splits)
                    result = await _search_and_test(job, runtime, _rollouts(job, runtime, store, run, watch))
            run.finish(result)
            write_report(store, run)
            return result


def _rollouts(job: _Job, runtime: Runtime, store: Store, run: Run, watch: OnProgress) -> RunState:
    settings, cost_limit, earlier_usd = job.project.settings, runtime.cost_limit, runtime.cost_limit.spent_usd

    def gauges() -> tuple[float, int, float]:
        return time.monotonic() - job.began, runtime.requests, cost_limit.committed_usd - earlier_usd

    meter = Meter(run, settings.budget, gauges, watch)
    reserve = (
        Reserve(run, meter, cost_limit, settings.budget.usd, job.plan.cells) if settings.budget.usd else None
    )
    at_once = runtime.pool.at_once if runtime.pool else EPISODES_AT_ONCE
    return RunState(
        store, run, meter, runtime.pool or runtime.runner, job.conditions, settings.seed, at_once, reserve
    )


async def _search_and_test(job: _Job, runtime: Runtime, rollouts: RunState) -> Result:
    try:
        with runtime.cost_limit.recorded_by(rollouts.meter.update):
            search = await _prepare(job, runtime, rollouts)
            return await final_test(search.lab, job.start, await search.run(job.plan.phases(runtime)))
    finally:
        rollouts.meter.update()


def _header(project: Project, splits: Splits, start: Candidate, versions: dict[str, str]) -> Header:
    settings = project.settings
    return Header(
        inputs=versions
        | {
            "tasks": digest(splits.but(notes=())),
            "harness": start.id,
            # Dollars only stop a run, so raising them lets the same run go on.
            "budget": digest(settings.budget.but(usd=None)),
        },
        settings=settings.model_dump(
            mode="json", exclude={"model": {"url"}, "judge": {"model": {"url"}}, "decoding": {"corrector"}}
        ),
        model=project.model_name,
        start=start.id,
        tasks={"train": len(splits.train), "validation": len(splits.validation), "test": len(splits.test)},
        started=datetime.now(UTC).isoformat(timespec="seconds"),
        score_range=settings.score_range,
    )


def _finished(store: Store, header: Header) -> Result | None:
    result = next((run.result() for run in store.runs() if run.header.id == header.id), None)
    if result is not None:
        logger.warning("This run has already finished, so here is its result. Nothing was spent.")
        write_report(store, store.open_run(header))
    return result


def _open_run(store: Store, header: Header, splits: Splits) -> Run:
    earlier = store.runs()
    if any(run.header.id == header.id for run in earlier):
        logger.warning("Resuming. What was finished is not run again.")
    elif earlier:
        old = earlier[-1].header.inputs
        changed = ", ".join(changes(old, header.inputs))
        logger.warning(
            f"Changed since the last run: {changed}. This is a new run. The last one is kept, and undoing "
            "the change goes back to it."
        )
    run = store.open_run(header)
    run.add_tasks("train", splits.train)
    run.add_tasks("validation", splits.validation)
    return run


async def _prepare(job: _Job, runtime: Runtime, rollouts: RunState) -> Search:
    """Seal the test, and say what lies ahead."""
    splits, kernel = job.splits, runtime.runner.kernel
    await kernel.seal(splits.test)
    rollouts.meter.update(isolation=runtime.isolation, score_range=rollouts.score_range)
    for note in splits.notes:
        rollouts.note(note)
    logger.info(
        f"{len(splits.train)} training, {len(splits.validation)} validation and {len(splits.test)} sealed "
        f"test tasks. The final test adds up to {len(splits.test) * job.plan.cells} episodes."
    )
    logger.info(runtime.isolation)
    return job.plan.search(runtime, rollouts, splits, job.start)

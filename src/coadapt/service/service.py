"""Starts all the parts of a server, and stops them in the order that loses nothing."""

import asyncio
import logging
import os
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, aclosing, asynccontextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import cast

from coadapt.core.concurrency import alongside
from coadapt.core.errors import BadInput, CoadaptError
from coadapt.guard.server_kernel import ServerKernel
from coadapt.models.hosted import CostLimit
from coadapt.models.http import Defaults, ModelServer, Standing, serve_models
from coadapt.project.agents import kind_of
from coadapt.project.erasing import expire
from coadapt.project.value import Project
from coadapt.rollout.serving import bare
from coadapt.runtime.runtime import open_runtime
from coadapt.service.delivery import Deliverer
from coadapt.service.dispatcher import Dispatcher
from coadapt.service.learner import Learner
from coadapt.service.metrics import Metrics
from coadapt.service.options import KEY_VARIABLE, Options
from coadapt.service.recorder import Recorder
from coadapt.service.router import Router, Served
from coadapt.service.routes import Routes
from coadapt.service.winners import chosen_agent, finished_runs
from coadapt.store.blobs import Blobs
from coadapt.traffic.log import DAY_S

_SHARED_LOG = (
    "The operator's key is not on this machine, so the server writes to the project's own log, and no run "
    "can start beside it. Run `coadapt kernel setup --key FILE` once, to give it a log of its own."
)

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Files:
    """All of the store that episodes need. It takes no lock."""

    folder: Path

    @property
    def blobs(self) -> Blobs:
        return Blobs(self.folder / "blobs")


@asynccontextmanager
async def open_service(project: Project, options: Options) -> AsyncIterator[ModelServer]:
    options.check(project)
    settings, finished = project.settings, finished_runs(project)
    first = chosen_agent(project, options.agent, options.run)
    async with AsyncExitStack() as stack:
        enter, cost_limit = stack.enter_async_context, CostLimit(settings.budget.usd)
        runtime = await enter(open_runtime(project, _Files(project.store), None, cost_limit, is_server=True))
        kernel, executor = cast(ServerKernel, runtime.kernel), runtime.executor
        if kernel.folder == project.layout().folder and not settings.kernel.socket:
            if options.learn:
                raise BadInput(_SHARED_LOG)
            logger.warning(_SHARED_LOG)
        model_of = partial(bare if options.bare else kind_of(project).served, executor)
        metrics = Metrics(Router(Served(first.candidate.id, model_of(first.candidate))))
        recorder = await enter(aclosing(Recorder(project, metrics))) if options.records else None
        if recorder:
            await recorder.with_log(lambda log: None)
        await enter(alongside(_keep_expiring(project)))
        if options.is_pinned:
            await kernel.admit(first.candidate, None)
        else:
            deliverer = Deliverer(project, kernel, model_of, metrics)
            await deliverer.start(first, finished, options.canary)
            await enter(alongside(deliverer.keep_delivering()))
            if options.learn:
                await enter(alongside(Learner(project, metrics, deliverer.step).keep_learning()))
        standing = Standing(
            metrics.router,
            os.environ.get(KEY_VARIABLE, "").strip() or None,
            _defaults(project),
            Dispatcher(metrics.router, metrics, recorder, options.bare or project.has_own_agent),
            tuple(Routes(project, metrics, recorder, lambda: kernel.trouble)),
        )
        yield await enter(serve_models(options.host, options.port, standing=standing))


def _defaults(project: Project) -> Defaults:
    """As in the test: greedy, unless the client asks otherwise."""
    settings = project.settings
    defaults = Defaults(temperature=0, max_tokens=settings.limits.reply_tokens, seed=settings.seed)
    return defaults.but(drop_fields=settings.agent.drop_fields) if settings.agent else defaults


async def _keep_expiring(project: Project) -> None:
    """Nothing outlasts the retention period by more than a tenth of it, or by more than an hour."""
    settings = project.settings.traffic
    while True:
        try:
            await asyncio.to_thread(expire, project.store, settings)
        except (CoadaptError, OSError) as error:
            logger.warning(f"Old traffic could not be deleted. {error}")
        await asyncio.sleep(min(max(settings.keep_days * DAY_S / 10, 1), 3600))

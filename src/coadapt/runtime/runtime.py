"""Start, and later stop, all that an episode needs: the models, the kernel and the agent."""

import asyncio
import os
from collections.abc import AsyncIterator, Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

from coadapt.core.chat import Backend
from coadapt.core.episode import Scorer
from coadapt.decode import Decoders
from coadapt.guard.client import DriverKernel, KernelClient
from coadapt.guard.launch import open_kernel
from coadapt.guard.layout import Layout
from coadapt.guard.reward import rule_scorer
from coadapt.models.hosted import CostLimit, HostedModel
from coadapt.project.agents import kind_of
from coadapt.project.settings import Train
from coadapt.project.value import Project
from coadapt.rollout.executor import Executor
from coadapt.runtime.backends import open_backend
from coadapt.runtime.proposers import OpenProposer, RequestCounter, open_proposer
from coadapt.runtime.scoring import Rubric
from coadapt.store.blobs import Blobs
from coadapt.taskset.ranges import InRange
from coadapt.taskset.scorers.judge import Judge
from coadapt_kernel.files import Folder
from coadapt_kernel.redaction import Secrets

if TYPE_CHECKING:
    from coadapt.cluster.pool import WorkerPool
    from coadapt.models.local.network import Network
    from coadapt.training.improver import Learns

T = TypeVar("T")

EPISODES_AT_ONCE = 64


class Storage(Protocol):
    @property
    def folder(self) -> Path: ...

    @property
    def blobs(self) -> Blobs: ...


@dataclass(frozen=True)
class Runtime:
    runner: Executor
    network: "Network | None"
    """The local model, which alone can be trained."""
    kernel: KernelClient
    backends: dict[str, Backend]
    """By the project file's table that names each."""
    cost_limit: CostLimit
    """Every hosted model pays from it."""
    decoders: Decoders
    hired: OpenProposer | None
    pool: "WorkerPool | None" = None
    """On a cluster, it runs the episodes in place of `runner`."""
    learners: "Callable[[Train], Callable[..., Learns] | None]" = lambda train: None
    """On a cluster, it makes the learners of a `[train]` table."""

    @property
    def isolation(self) -> str:
        return self.kernel.isolation

    @property
    def requests(self) -> int:
        senders: list[RequestCounter] = [*self.backends.values(), *(self.hired.senders if self.hired else ())]
        return sum(sender.requests for sender in senders) + (self.pool.requests if self.pool else 0)


@asynccontextmanager
async def open_runtime(
    project: Project,
    store: Storage,
    scorer: Scorer | Rubric | None,
    cost_limit: CostLimit,
    head: DriverKernel | None = None,
) -> AsyncIterator[Runtime]:
    """With a `head`, this is the rig of a cluster's worker."""
    settings, rules = project.settings, project.rules
    async with AsyncExitStack() as stack:
        enter = stack.enter_async_context
        at_once = settings.cluster.episodes_at_once if head else EPISODES_AT_ONCE
        agent = await enter(kind_of(project).open(at_once))
        backend, network = await enter(open_backend(project, cost_limit))
        backends = {"model": backend}
        if settings.judge.model:
            backends["judge"] = await enter(HostedModel(settings.judge.model, cost_limit))
        judge = backends.get("judge", backend)
        decoders = await enter(Decoders.open(backend, settings.decoding, project.root, judge, cost_limit))
        backends |= decoders.backends
        folder = Folder((store.folder / "kernel").resolve())
        layout = Layout(folder, project.tools, rules, store.blobs.folder, settings.kernel)
        hidden = tuple(path.resolve() for path in (*project.task_files(), *project.withheld))
        layout = replace(layout, hidden=hidden, secret_names=project.key_variables())
        kernel = await enter(open_kernel(layout, judge.model(), head))
        if isinstance(scorer, Rubric):
            scorer = Judge(judge.model(), scorer.text, "grammar" in judge.abilities)
        elif scorer and settings.has_own_scorer:
            scorer = InRange(scorer, settings.score_range)
        shaping = settings.kernel.reward
        reward = rule_scorer(scorer, rules, shaping, judge.model()) if scorer and shaping else None
        # With no scorer nothing evolves, so the proposer is left alone.
        hired = await enter(open_proposer(project, backend, cost_limit)) if scorer else None
        secrets = Secrets.of(os.environ, project.key_variables())
        runner = Executor(
            agent, backend, kernel, scorer, store.blobs, settings.limits, reward, decoders, secrets
        )
        yield Runtime(runner, network, kernel, backends, cost_limit, decoders, hired)


def wait_for(work: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine to its end, even from a notebook, whose own event loop is already running."""
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        pass
    else:
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(asyncio.run, work).result()
    return asyncio.run(work)

"""Start, and later stop, all that an episode needs: the models, the kernel and the agent."""

from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from coadapt.core.account import Account
from coadapt.core.chat import Backend
from coadapt.core.episode import Episode, Grade
from coadapt.core.lab import Trial
from coadapt.decode import Decoders
from coadapt.environments.combined import Environments
from coadapt.environments.workspace import Verifier
from coadapt.evaluation.grader import Grader
from coadapt.guard.client import DriverKernel, KernelClient
from coadapt.guard.launch import open_kernel
from coadapt.guard.server_kernel import open_server_kernel
from coadapt.models.hosted import CostLimit, HostedModel
from coadapt.project.agents import EPISODES_AT_ONCE, kind_of
from coadapt.project.settings import Train
from coadapt.project.team import check_roles
from coadapt.project.value import Project
from coadapt.rollout.executor import Executor
from coadapt.runtime.backends import open_backend, open_named
from coadapt.runtime.proposers import OpenProposer, RequestCounter, open_proposer
from coadapt.runtime.scoring import Scoring, grader_of
from coadapt.store.blobs import Blobs

if TYPE_CHECKING:
    from coadapt.cluster.pool import WorkerPool
    from coadapt.models.local.network import Network
    from coadapt.training.improver import Learns


_SERVED_AT_ONCE = 256
"""The most episodes that `serve` runs at once. Each takes a process only while it runs."""


class Storage(Protocol):
    @property
    def folder(self) -> Path: ...

    @property
    def blobs(self) -> Blobs: ...


@dataclass(frozen=True)
class Runtime:
    executor: Executor
    grader: Grader | None
    """The grader, or None if nothing is scored, as in `serve`."""
    network: "Network | None"
    """That of `[model]`, if it is local. Only a local model can be trained."""
    kernel: KernelClient
    backends: dict[str, Backend]
    """Each back end, by the name of its table in the project file."""
    cost_limit: CostLimit
    """The limit in dollars that all hosted models share."""
    account: Account
    decoders: Decoders
    proposer: OpenProposer | None
    networks: "dict[str, Network]" = field(default_factory=dict)
    """Those of the local models in `[models]`."""
    pool: "WorkerPool | None" = None
    """On a cluster, it runs the episodes in place of `executor`."""
    learners: "Callable[[Train], Callable[..., Learns] | None]" = lambda train: None
    """On a cluster, it makes the learners of a `[train]` table."""

    @property
    def judge(self) -> Backend:
        return self.backends.get("judge", self.executor.backend)

    @property
    def requests(self) -> int:
        """The number of requests that its models have sent."""
        return sum(sender.requests for sender in self._senders)

    @property
    def retrying(self) -> tuple[str, ...]:
        """What each model answered to the requests that are being retried. A cluster's workers do not say."""
        notices = (line for sender in self._senders for line in getattr(sender, "retrying", ()))
        return tuple(dict.fromkeys(notices))

    @property
    def _senders(self) -> list[RequestCounter]:
        others = [*filter(None, [self.pool]), *(self.proposer.senders if self.proposer else ())]
        return [*self.backends.values(), *others]

    async def grade(self, trial: Trial, episode: Episode) -> Grade:
        return await self.grader(trial, episode) if self.grader else Grade()

    @asynccontextmanager
    async def with_agent_of(self, project: Project) -> AsyncIterator["Runtime"]:
        """Run another project's agent and model behind this kernel.

        The result counts only its own requests.
        """
        settings, ours = project.settings, self.executor
        async with (
            kind_of(project).open(EPISODES_AT_ONCE) as agent,
            open_backend(project, self.cost_limit, ours.blobs) as (backend, network),
            open_named(project, self.cost_limit, ours.blobs) as (named, networks),
            Decoders.open(backend, settings.decoding, project.root, self.judge, self.cost_limit) as decoders,
        ):
            decoders.context.encoder = project.named_encoder
            executor = replace(
                ours,
                agent=agent,
                backend=backend,
                limits=settings.episode_limits,
                decoders=decoders,
                secrets=project.redactor(),
                named=named,
                encoder=project.encoder,
                team=settings.roles,
            )
            backends = {"model": backend} | _by_table(named) | decoders.backends
            yield replace(
                self,
                executor=executor,
                network=network,
                networks=networks,
                backends=backends,
                decoders=decoders,
            )


@asynccontextmanager
async def open_runtime(
    project: Project,
    store: Storage,
    scoring: Scoring | None,
    cost_limit: CostLimit,
    head: DriverKernel | None = None,
    *,
    is_server: bool = False,
) -> AsyncIterator[Runtime]:
    """Start the models, kernel and agent. On a cluster's worker, `head` is the driver's kernel."""
    settings, secrets, account = project.settings, project.redactor(), Account()
    at_once = EPISODES_AT_ONCE if scoring else _SERVED_AT_ONCE
    async with AsyncExitStack() as stack:
        enter = stack.enter_async_context
        if encoder := project.named_encoder:
            await encoder.embed([""])  # One that cannot be loaded fails now, and not in some episode.
        agent = await enter(kind_of(project).open(settings.cluster.episodes_at_once if head else at_once))
        backend, network = await enter(open_backend(project, cost_limit, store.blobs))
        backends = {"model": backend} if settings.model else {}
        named, networks = await enter(open_named(project, cost_limit, store.blobs))
        backends |= _by_table(named)
        if settings.judge.model:
            backends["judge"] = hosted = await enter(HostedModel(settings.judge.model, cost_limit))
            hosted.preload()
        if settings.user and settings.user.model:
            backends["user"] = hosted = await enter(HostedModel(settings.user.model, cost_limit))
            hosted.preload()
        judge = backends.get("judge", backend)
        environments = _environments(project, backends.get("user", backend))
        decoders = await enter(Decoders.open(backend, settings.decoding, project.root, judge, cost_limit))
        decoders.context.encoder = project.named_encoder
        reviewer = account.metered("reviewer", judge.model())
        layout = project.layout(store.folder)
        kernel = await enter(
            open_server_kernel(layout, reviewer) if is_server else open_kernel(layout, reviewer, head)
        )
        check_roles(project, [tool.name for tool in kernel.tools])
        yield Runtime(
            Executor(
                agent,
                backend,
                kernel,
                store.blobs,
                settings.episode_limits,
                decoders,
                secrets,
                named,
                environments,
                encoder=project.encoder,
                team=settings.roles,
            ),
            grader_of(project, scoring, judge, account) if scoring else None,
            network,
            kernel,
            backends | decoders.backends,
            cost_limit,
            account,
            decoders,
            # With no scorer there is no search, so the proposer is not started.
            await enter(open_proposer(project, backend, cost_limit)) if scoring else None,
            networks,
        )


def _environments(project: Project, users: Backend) -> Environments:
    settings, user, table = project.settings, project.settings.user, project.settings.workspace
    return Environments(
        workspace=Verifier(table, project.sandbox(), project.root, project.redactor()) if table else None,
        is_stepped=bool(settings.environment),
        user=user,
        user_model=users.model() if user and not user.function else None,
    )


def _by_table(named: dict[str, Backend]) -> dict[str, Backend]:
    return {f"models.{name}": model for name, model in named.items()}

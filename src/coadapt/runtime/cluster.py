"""Runs a project on a Ray cluster: what the driver sends, and how workers and trainers start from it."""

import json
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, aclosing, asynccontextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, cast

from coadapt.cluster.connection import check_address, connected
from coadapt.core.errors import BadInput
from coadapt.guard.client import DriverKernel
from coadapt.guard.spreading import check_spreads
from coadapt.models.hosted import CostLimit
from coadapt.project.agents import agent_versions
from coadapt.project.settings import FILE_NAME, LocalModel, Settings, Train
from coadapt.project.value import Project, store_of
from coadapt.runtime.backends import load_network
from coadapt.runtime.runtime import Runtime, open_runtime
from coadapt.runtime.scoring import Scoring, open_scoring, scorer_version
from coadapt.store.blobs import Blobs
from coadapt.store.listing import LeaveOut, matches
from coadapt.taskset.scorers.pool import ScorerPool

if TYPE_CHECKING:
    from coadapt.training.compute.team import Team
    from coadapt.training.learner import Learner


def check_cluster(project: Project, address: str) -> None:
    if project.functions:
        role = min(project.functions)
        raise BadInput(
            f"`{role}` is a function, which runs only in this process. Put it in a file, or drop `ray`."
        )
    if project.settings.local_models:
        raise BadInput("A local model in [models] runs only on this machine. Remove it, or drop `ray`.")
    check_address(address)
    check_spreads(project.layout())


@asynccontextmanager
async def on_cluster(
    address: str, project: Project, runtime: Runtime, scoring: Scoring
) -> AsyncIterator[Runtime]:
    """Yield a copy of `runtime` that runs its episodes and weight updates on the cluster."""
    on_gpus = runtime.network is not None and _may_use_gpus(project.settings)
    with connected(address, _own_gpus() if on_gpus else 0):
        from coadapt.cluster.bundle import FileBundle
        from coadapt.cluster.driver import DriverState
        from coadapt.cluster.pool import WorkerPool
        from coadapt.cluster.resources import ClusterResources
        from coadapt.cluster.teams import RemoteLearner, Teams
        from coadapt.cluster.worker import WorkerConfig

        settings, resources, kernel = project.settings.cluster, ClusterResources.now(on_gpus), runtime.kernel
        bundle, copy = FileBundle.pack(project.root, _left_behind(project)), _Copy.of(project, scoring)
        config = WorkerConfig(bundle, copy.open, kernel.key, kernel.added, runtime.cost_limit.limit_usd)
        blobs = runtime.executor.blobs
        driver = DriverState(kernel, runtime.cost_limit, runtime.account, blobs)
        pool = WorkerPool(driver, config, settings, resources)
        teams = Teams(bundle, copy.learners, settings.trainers, resources)
        async with aclosing(teams), pool.at_work():
            yield replace(
                runtime, pool=pool, learners=lambda train: partial(RemoteLearner, teams, train, blobs)
            )


@dataclass(frozen=True)
class _Site:
    """A worker's storage: a folder and files by hash, with no database."""

    folder: Path
    blobs: Blobs


@dataclass(frozen=True)
class _Copy:
    """The project as it is sent to workers. Its settings stay in memory, since a URL may hold a key.

    A built-in scorer is sent as `scoring`, because it was fitted to all the tasks, which are not sent. The
    user's own scorer is started again on the worker.
    """

    settings: Settings
    protected: tuple[str, ...]
    scoring: Scoring | None
    versions: dict[str, str]

    @classmethod
    def of(cls, project: Project, scoring: Scoring) -> "_Copy":
        root = project.root.resolve()
        core = project.layout().protected()
        protected = tuple(str(path.relative_to(root) if path.is_relative_to(root) else path) for path in core)
        fitted = None if isinstance(scoring, ScorerPool) else scoring
        settings = project.settings
        if (agent := settings.agent) and agent.env_file and not agent.env_file.startswith("~"):
            # It is not sent, so each node reads its own at the path where the driver has it.
            settings = settings.but(agent=agent.but(env_file=str(root / agent.env_file)))
        return cls(settings, protected, fitted, _versions(project, scoring))

    @asynccontextmanager
    async def open(self, root: Path, cost_limit: CostLimit, head: DriverKernel) -> AsyncIterator[Runtime]:
        protected = json.dumps(self.protected, ensure_ascii=False)
        (root / FILE_NAME).write_text(f"format = 1\n[kernel]\nprotected = {protected}\n", encoding="utf-8")
        project = Project.of(root, self.settings)
        async with AsyncExitStack() as stack:
            scoring = self.scoring or await stack.enter_async_context(open_scoring(project, ()))
            found = _versions(project, scoring)
            if other := [name for name, version in self.versions.items() if found.get(name) != version]:
                raise BadInput(
                    f"`{other[0]}` is not the same as on the driver. Keep its files in the project's folder, "
                    "or at the same path on every node."
                )
            kernel = self.settings.kernel.but(protected=self.protected, operator_key=None)
            project = Project.of(root, self.settings.but(kernel=kernel, proposer=None))
            site = _Site(store_of(root), Blobs(store_of(root) / "blobs"))
            yield await stack.enter_async_context(open_runtime(project, site, scoring, cost_limit, head))

    def learners(self, root: Path, team: "Team", blobs: Blobs) -> Callable[..., "Learner"]:
        from coadapt.training.learner import Learner
        from coadapt.training.recipe import load_recipe

        model = cast(LocalModel, self.settings.model)  # No other kind is trained.
        network = load_network(Project.of(root, self.settings).model_name, model, blobs)

        def learner(train: Train, seed: int, weights: Path | None, state: Path | None) -> Learner:
            recipe = load_recipe(train.method, train.model_extra or {}, root)
            return Learner(network, recipe, seed=seed, weights=weights, state=state, team=team)

        return learner


def _versions(project: Project, scoring: Scoring) -> dict[str, str]:
    """Return the hashes that must be the same on a worker as on the driver."""
    return agent_versions(project) | {"scorer": scorer_version(project, scoring)}


def _left_behind(project: Project) -> LeaveOut:
    """Choose the files that workers do not get. Tasks are sent one at a time, and keys are never sent."""
    kernel = project.settings.kernel
    names = (FILE_NAME, kernel.credentials, kernel.operator_key)
    keys = [project.root / Path(name).expanduser() for name in names if name]
    paths = {path.resolve() for path in (*project.task_files(), *keys, project.env_file) if path}
    paths |= {path for path in project.withheld if path.is_dir()}
    return lambda name, path: path.resolve() in paths or matches(name, project.settings.ignore)


def _may_use_gpus(settings: Settings) -> bool:
    return isinstance(settings.model, LocalModel) and (settings.model.device or "cuda").startswith("cuda")


def _own_gpus() -> int:
    import torch

    return torch.cuda.device_count()

"""A project that is open for work: its scorer is loaded, its store is locked, and its inputs are hashed."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, nullcontext

from coadapt.core.errors import BadInput
from coadapt.core.overlay import editable_files
from coadapt.core.record import digest
from coadapt.core.task import Task
from coadapt.environments.tools import require_known
from coadapt.evaluation.runner import Runner
from coadapt.models.hosted import CostLimit
from coadapt.project.agents import EPISODES_AT_ONCE, agent_versions
from coadapt.project.fingerprint import PREFIX, Fingerprint, changes
from coadapt.project.function_versions import FunctionVersions
from coadapt.project.inventory import Inventory
from coadapt.project.task_fields import unused_field
from coadapt.project.value import Project
from coadapt.runtime.cluster import on_cluster
from coadapt.runtime.runtime import Runtime, open_runtime
from coadapt.runtime.scoring import Scoring, open_scoring, scorer_version
from coadapt.runtime.sight import require_sight
from coadapt.store.database import Store, write_store
from coadapt.store.run import Header


class Session:
    """All that is known before a model is loaded or anything is spent.

    Attributes:
        conditions: By name, a hash of each thing that can change an episode.
        inputs: The same, and each thing that can change a score.
        scorer: One hash of all that can change a score.
        proposer: A hash of the proposer, if it is a function.
    """

    def __init__(
        self, project: Project, store: Store, scoring: Scoring | None, tasks: Sequence[Task] = ()
    ) -> None:
        self.project, self.store, self._scoring, self._tasks = project, store, scoring, tasks
        self._files = Fingerprint(Inventory(project))
        self._functions = FunctionVersions(project.functions, store.folder)
        functions = self._functions.versions
        agent = agent_versions(project) | {role: functions[role] for role in functions.keys() & {"agent"}}
        scorer = {"scorer": digest([scoring and scorer_version(project, scoring), functions.get("scorer")])}
        self.conditions = agent | self._files.episode_versions
        self.inputs = agent | scorer | self._files.versions
        self.scorer = digest(scorer | self._files.versions)
        self.proposer = functions.get("proposer")

    @asynccontextmanager
    async def start(self, cost_limit: CostLimit, ray: str | None = None) -> AsyncIterator[Runtime]:
        """Start the models, the kernel and the agent, here or on the cluster at the address `ray`."""
        project, scoring = self.project, self._scoring
        with self._files.running(), self._functions.running():
            async with (
                open_runtime(project, self.store, scoring, cost_limit) as own,
                on_cluster(ray, project, own, scoring) if ray and scoring else nullcontext(own) as runtime,
            ):
                await self._require_sight(runtime, self._tasks)
                for task in self._tasks:
                    require_known(task, runtime.kernel)
                    if task.setup is not None and not (project.has_own_agent or runtime.kernel.takes_setup):
                        raise unused_field(task, "setup", "Give the tools file a new_state(setup)")
                yield runtime

    @asynccontextmanager
    async def join(self, other: "Session", runtime: Runtime) -> AsyncIterator[Runtime]:
        """Start this project's agent beside that of `other`, whose store and kernel it shares."""
        for key in ("tools", "corpus", "rules", "kernel", "environment"):
            if self.conditions.get(key) != other.conditions.get(key):
                raise BadInput(f"The two projects differ in `{key}`, so each needs a `folder` of its own.")
        with self._files.running(), self._functions.running():
            async with runtime.with_agent_of(self.project) as joined:
                await self._require_sight(joined, other._tasks)
                yield joined

    def changed_since(self, header: Header) -> list[str]:
        """The names of what has changed since a run, and can make its agents' episodes go differently."""
        shaping = {name.removeprefix(PREFIX) for name in self.conditions}
        shaping -= editable_files(self.store.candidate(header.start).harness).keys()
        return [name for name in changes(header.inputs, self.inputs) if name in shaping]

    def runner(self, runtime: Runtime) -> Runner:
        pool, seed = runtime.pool, self.project.settings.seed
        execute, at_once = (pool, pool.at_once) if pool else (runtime.executor, EPISODES_AT_ONCE)
        versions = digest(self.conditions), self.scorer
        return Runner(self.store, execute, runtime.grade, *versions, seed, at_once, runtime.account)

    async def _require_sight(self, runtime: Runtime, tasks: Sequence[Task]) -> None:
        """A harness sends a task's media to the model. A program may do something else with it."""
        if not self.project.settings.agent:
            for network in filter(None, (runtime.network, *runtime.networks.values())):
                await require_sight(network, tasks)


@asynccontextmanager
async def open_session(project: Project, tasks: Sequence[Task]) -> AsyncIterator[Session]:
    """`tasks` are all that may be scored: a built-in scorer checks their references first."""
    async with open_scoring(project, tasks) as scoring:
        with write_store(project.store) as store:
            yield Session(project, store, scoring, tasks)

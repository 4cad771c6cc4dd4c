"""The workers of a run, in place of one executor. Ray places them, and the successor of a lost one."""

import asyncio
import logging
from collections import OrderedDict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

import ray
from ray.util.placement_group import placement_group, remove_placement_group
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from coadapt.cluster.driver import DriverState
from coadapt.cluster.handle import WorkerHandle, WorkerLost
from coadapt.cluster.resources import CPU, REPLICA_GPU, ClusterResources
from coadapt.cluster.settings import ClusterSettings
from coadapt.cluster.worker import Worker, WorkerConfig
from coadapt.core.episode import Episode
from coadapt.core.errors import BadInput, KernelLost, Outage
from coadapt.core.lab import Trial

PATIENCE_S = 900.0
"""How long a run waits for workers. A first start may have a model to download."""
LEAVE_S = 30.0
MOST_MOVES = 10
"""Of one episode to another worker. A node takes all its workers with it, and an episode may meet each."""
MOST_FALSE_STARTS = 3
GROUPS_REMEMBERED = 65_536
SHIPMENTS_A_SECOND = 20
"""Of logs, from all workers together. Each costs the driver more than an episode does."""

logger = logging.getLogger(__name__)


class WorkerPool:
    """The samples of one candidate on one task stay on one worker, whose cache has their prefix."""

    def __init__(
        self,
        driver: DriverState,
        config: WorkerConfig,
        settings: ClusterSettings,
        resources: ClusterResources,
    ) -> None:
        self.size = settings.workers or len(resources)
        if resources.gpus and self.size > resources.gpus:
            raise BadInput(
                f"[cluster] asks for {self.size} workers, and has {resources.gpus} GPUs. Lower it."
            )
        self.at_once = self.size * settings.episodes_at_once
        self._driver, self._settings, self._resources = driver, settings, resources
        self._config = ray.put(config)
        self._ready: list[WorkerHandle] = []
        self._homes: OrderedDict[tuple[str, str], WorkerHandle] = OrderedDict()
        self._changed = asyncio.Event()
        self._failure: Exception | None = None
        self._leaving = False

    @property
    def requests(self) -> int:
        return self._driver.requests

    async def __call__(self, trial: Trial, name: str, seed: int) -> Episode:
        candidate = trial.candidate.id
        self._driver.candidates[candidate] = trial.candidate
        for _ in range(MOST_MOVES + 1):
            await self._wait_for(1)
            handle = self._home((candidate, trial.task.id))
            try:
                return await handle.run(trial, candidate, name, seed)
            except WorkerLost as loss:
                self._lose(handle, loss)
        raise Outage(f"Task {trial.task.id!r} has outlived {MOST_MOVES + 1} workers. Check their memory.")

    @asynccontextmanager
    async def at_work(self) -> AsyncIterator[None]:
        apart = "STRICT_SPREAD" if self.size <= self._resources.nodes else "SPREAD"
        posts = placement_group([self._resources.resources(REPLICA_GPU)] * self.size, apart)
        keepers = [
            asyncio.create_task(self._keep(PlacementGroupSchedulingStrategy(posts, index)))
            for index in range(self.size)
        ]
        relay = asyncio.create_task(self._relay_stop())
        try:
            await self._wait_for(self.size)
            yield
        finally:
            # A stopped kernel cancels its client's work, and that must not cut off the workers' logs.
            leaving = asyncio.create_task(self._leave([relay, *keepers]))
            try:
                await asyncio.shield(leaving)
            finally:
                await leaving
                remove_placement_group(posts)

    async def _leave(self, tasks: list[asyncio.Task[None]]) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(LEAVE_S):
                if not self._leaving:
                    await self._dismiss(None)
                while self._ready:
                    await self._changed.wait()
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)

    async def _keep(self, post: PlacementGroupSchedulingStrategy) -> None:
        """Keep one post filled. A successor has a new name and a new log."""
        at_once, false_starts = self._settings.episodes_at_once, 0
        actor = ray.remote(Worker).options(
            num_cpus=CPU,
            num_gpus=REPLICA_GPU if self._resources.gpus else 0,
            max_concurrency=at_once + 16,
            scheduling_strategy=post,
        )
        while not (self._leaving or self._failure):
            worker = actor.remote(
                self._resources.threads(self.size), max(self.size / SHIPMENTS_A_SECOND, 1.0)
            )
            handle = WorkerHandle(worker, self._driver, at_once, self._welcome)
            try:
                await handle.attend(self._config)
            except WorkerLost as loss:
                false_starts = 0 if handle.started else false_starts + 1
                if false_starts == MOST_FALSE_STARTS:
                    self._failure = Outage(f"A worker does not start: {loss} Is coadapt on every node?")
                self._lose(handle, loss)
            except Exception as error:  # It is raised in whoever waits for a worker.
                self._failure = error
            finally:
                self._drop(handle)

    async def _relay_stop(self) -> None:
        reason = await self._driver.kernel.halted()
        self._failure = KernelLost(reason)
        await self._dismiss("The driver's kernel has stopped.")

    async def _dismiss(self, stop: str | None) -> None:
        self._leaving = True
        self._announce()
        await asyncio.gather(*(handle.dismiss(stop) for handle in self._ready))

    async def _wait_for(self, workers: int) -> None:
        try:
            async with asyncio.timeout(PATIENCE_S):
                while len(self._ready) < workers and not self._failure:
                    await self._changed.wait()
        except TimeoutError:
            raise Outage(
                f"After {PATIENCE_S:g} s, {len(self._ready)} of {self.size} workers are running. See what "
                "`ray status` says, and run the same command again."
            ) from None
        if self._failure:
            raise self._failure

    def _home(self, group: tuple[str, str]) -> WorkerHandle:
        handle = self._homes.get(group)
        if handle is None or handle.gone:
            handle = self._homes[group] = min(self._ready, key=lambda handle: handle.load)
        if len(self._homes) > GROUPS_REMEMBERED:
            self._homes.popitem(last=False)
        return handle

    def _welcome(self, handle: WorkerHandle) -> None:
        handle.started = True
        if not self._leaving:
            self._ready.append(handle)
            self._announce()

    def _lose(self, handle: WorkerHandle, loss: WorkerLost) -> None:
        """After a stop, a worker refuses its episodes and still has a log to send."""
        if handle in self._ready and not self._leaving:
            logger.warning(f"Worker {handle.name} is lost, and its unfinished episodes run elsewhere. {loss}")
            handle.kill()
            self._drop(handle)

    def _drop(self, handle: WorkerHandle) -> None:
        if handle in self._ready:
            self._ready.remove(handle)
        self._announce()

    def _announce(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()

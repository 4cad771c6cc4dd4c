"""A pool of workers that runs episodes in place of one executor. Ray places them and their replacements."""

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

START_TIMEOUT_S = 900.0
"""How long a run waits for workers. A first start may have a model to download."""
LEAVE_S = 30.0
MAX_MOVES = 10
"""How often one episode may move to another worker. A lost node takes several, and it may try each."""
MAX_FAILED_STARTS = 3
GROUPS_REMEMBERED = 65_536
SHIPMENTS_A_SECOND = 20
"""The most log shipments a second from all workers together. Each costs the driver more than an episode."""

logger = logging.getLogger(__name__)


class WorkerPool:
    """Runs trials on workers.

    A candidate's samples of one task go to one worker, which caches their prefix.
    """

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
        self._assigned: OrderedDict[tuple[str, str], WorkerHandle] = OrderedDict()
        self._changed = asyncio.Event()
        self._failure: Exception | None = None
        self._leaving = False

    @property
    def requests(self) -> int:
        return self._driver.requests

    async def __call__(self, trial: Trial, name: str, seed: int) -> Episode:
        candidate = trial.candidate.id
        self._driver.candidates[candidate] = trial.candidate
        for _ in range(MAX_MOVES + 1):
            await self._wait_for(1)
            handle = self._worker_for((candidate, trial.task.id))
            try:
                return await handle.run(trial, candidate, name, seed)
            except WorkerLost as loss:
                self._lose(handle, loss)
        raise Outage(f"Task {trial.task.id!r} has outlived {MAX_MOVES + 1} workers. Check their memory.")

    @asynccontextmanager
    async def at_work(self) -> AsyncIterator[None]:
        apart = "STRICT_SPREAD" if self.size <= self._resources.nodes else "SPREAD"
        slots = placement_group([self._resources.resources(REPLICA_GPU)] * self.size, apart)
        supervisors = [
            asyncio.create_task(self._supervise(PlacementGroupSchedulingStrategy(slots, index)))
            for index in range(self.size)
        ]
        relay = asyncio.create_task(self._relay_stop())
        try:
            await self._wait_for(self.size)
            yield
        finally:
            # A stopped kernel cancels its client's work, but the workers must still send their logs.
            leaving = asyncio.create_task(self._leave([relay, *supervisors]))
            try:
                await asyncio.shield(leaving)
            finally:
                await leaving
                remove_placement_group(slots)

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

    async def _supervise(self, placement: PlacementGroupSchedulingStrategy) -> None:
        """Keep one worker running in this slot. A replacement has a new name and a new log."""
        at_once, failed_starts = self._settings.episodes_at_once, 0
        actor = ray.remote(Worker).options(
            num_cpus=CPU,
            num_gpus=REPLICA_GPU if self._resources.gpus else 0,
            max_concurrency=at_once + 16,
            scheduling_strategy=placement,
        )
        while not (self._leaving or self._failure):
            worker = actor.remote(
                self._resources.threads(self.size), max(self.size / SHIPMENTS_A_SECOND, 1.0)
            )
            handle = WorkerHandle(worker, self._driver, at_once, self._on_ready)
            try:
                await handle.attend(self._config)
            except WorkerLost as loss:
                failed_starts = 0 if handle.started else failed_starts + 1
                if failed_starts == MAX_FAILED_STARTS:
                    self._failure = Outage(f"A worker does not start: {loss} Is coadapt on every node?")
                self._lose(handle, loss)
            except Exception as error:  # `_wait_for` raises it.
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
            async with asyncio.timeout(START_TIMEOUT_S):
                while len(self._ready) < workers and not self._failure:
                    await self._changed.wait()
        except TimeoutError:
            raise Outage(
                f"After {START_TIMEOUT_S:g} s, {len(self._ready)} of {self.size} workers are running. See "
                "what `ray status` says, and run the same command again."
            ) from None
        if self._failure:
            raise self._failure

    def _worker_for(self, group: tuple[str, str]) -> WorkerHandle:
        handle = self._assigned.get(group)
        if handle is None or handle.gone:
            handle = self._assigned[group] = min(self._ready, key=lambda handle: handle.load)
        if len(self._assigned) > GROUPS_REMEMBERED:
            self._assigned.popitem(last=False)
        return handle

    def _on_ready(self, handle: WorkerHandle) -> None:
        handle.started = True
        if not self._leaving:
            self._ready.append(handle)
            self._announce()

    def _lose(self, handle: WorkerHandle, loss: WorkerLost) -> None:
        """Drop a lost worker, unless the pool is stopping: then it still has its log to send."""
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

"""One worker, as the driver sees it."""

import asyncio
import secrets
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import ray
from ray.exceptions import RayError, RayTaskError

from coadapt.cluster.channel import DriverRequest
from coadapt.cluster.driver import DriverService, DriverState
from coadapt.cluster.worker import Done
from coadapt.core.episode import Episode
from coadapt.core.errors import CoadaptError, KernelLost
from coadapt.core.lab import Trial
from coadapt.core.task import Task
from coadapt.store.episodes import hashes_in


class WorkerLost(Exception):
    """A process on the cluster, its node or its kernel has died. Another worker can take over its work."""


async def outcome(call: "ray.ObjectRef[Any]") -> Any:
    """Await a remote call. A coadapt error that it raised is raised here as the same error."""
    try:
        return await call
    except RayTaskError as error:
        if isinstance(error.cause, KernelLost | RayError):
            raise WorkerLost(error.cause) from None
        raise error.cause if isinstance(error.cause, CoadaptError) else error from None
    except RayError as error:
        raise WorkerLost(str(error).strip().partition("\n")[0]) from None


class WorkerHandle:
    """The driver's handle on one worker. `load` counts its running and queued episodes."""

    def __init__(
        self, actor: Any, driver: DriverState, at_once: int, on_ready: Callable[["WorkerHandle"], None]
    ) -> None:
        self.name, self.load = secrets.token_hex(8), 0
        self.started = self.gone = False
        self._actor, self._turns = actor, asyncio.Semaphore(at_once)
        self._blobs, self._folders, self._sending = driver.blobs, set[str](), asyncio.Lock()
        self._account = driver.account
        self._service = DriverService(driver, self.name, lambda: on_ready(self))

    async def attend(self, config: object) -> None:
        """Start the worker, and answer its requests until it exits. Raises `WorkerLost`."""
        try:
            async with asyncio.TaskGroup() as group:
                listening = group.create_task(self._listen())
                await outcome(self._actor.work.remote(config))
                listening.cancel()
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None
        finally:
            self.kill()
            await self._service.close()

    async def run(self, trial: Trial, candidate: str, name: str, seed: int) -> Episode:
        how = {key: value for key, value in trial if key != "candidate"}
        self.load += 1
        try:
            async with self._turns:
                how["task"] = await self._send_folders(trial.task)
                call = self._actor.run.remote(candidate, how, name, seed)
                try:
                    done: Done = await outcome(call)
                except asyncio.CancelledError:
                    ray.cancel(call, recursive=False)
                    raise
        finally:
            self.load -= 1
        self._service.count(done.requests)
        self._account.add_all(done.spent)
        await self._fetch_media(trial, done.episode)
        return done.episode

    async def dismiss(self, stop: str | None) -> None:
        with suppress(WorkerLost):
            await outcome(self._actor.dismiss.remote(stop))

    def kill(self) -> None:
        self.gone = True
        ray.kill(self._actor)

    async def _send_folders(self, task: Task) -> Task:
        """Send each of the task's folders once, and return the task with only their hashes."""
        for folder in task.folders:
            async with self._sending:
                if folder.sha256 not in self._folders:
                    await outcome(self._actor.keep.remote(folder))
                    self._folders.add(folder.sha256)
        return task.with_folders(lambda folder: folder.but(entries={}))

    async def _fetch_media(self, trial: Trial, episode: Episode) -> None:
        """Store the media of an episode and its task on the driver, since a worker's files are temporary."""
        for name in hashes_in(episode).union(item.sha256 for item in trial.task.all_media if item.data):
            is_missing = not self._blobs.path(name).exists()
            if is_missing and (content := await outcome(self._actor.blob.remote(name))):
                await asyncio.to_thread(self._blobs.put, content)

    async def _listen(self) -> None:
        try:
            async with asyncio.TaskGroup() as group:
                while True:
                    for request in await outcome(self._actor.collect.remote()):
                        group.create_task(self._answer(request))
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None

    async def _answer(self, request: DriverRequest) -> None:
        try:
            value = await getattr(self._service, request.method)(*request.arguments)
        except CoadaptError as error:
            value = error
        self._actor.answer.remote(request.number, value)

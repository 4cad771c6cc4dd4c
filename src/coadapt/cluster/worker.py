"""The Ray actor that runs episodes, with a gateway, a kernel, a log and a model replica of its own."""

import asyncio
import logging
import os
import socket
import tempfile
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from coadapt.cluster.bundle import Blob, FileBundle
from coadapt.cluster.channel import DriverChannel, DriverRequest, RemoteCostLimit, RemoteHead, Warnings
from coadapt.core.account import Account, Role
from coadapt.core.candidate import Candidate
from coadapt.core.chat import Usage
from coadapt.core.episode import Episode, Grade
from coadapt.core.errors import BadInput, KernelLost
from coadapt.core.files import FileTree
from coadapt.core.lab import Trial
from coadapt.guard.client import DriverKernel, KernelClient
from coadapt.guard.shipping import Shipper
from coadapt.models.hosted import CostLimit
from coadapt.rollout.executor import Executor
from coadapt_kernel import operator


class WorkerRuntime(Protocol):
    @property
    def executor(self) -> Executor: ...

    @property
    def kernel(self) -> KernelClient: ...

    @property
    def requests(self) -> int: ...

    @property
    def account(self) -> Account: ...

    async def grade(self, trial: Trial, episode: Episode) -> Grade: ...


@dataclass(frozen=True)
class WorkerConfig:
    """What every worker starts from. `open` is given the folder in which `bundle` has been unpacked."""

    bundle: FileBundle
    open: Callable[[Path, CostLimit, DriverKernel], AbstractAsyncContextManager[WorkerRuntime]]
    head_key: str
    added_rules: tuple[str, ...]
    limit_usd: float | None


class Done(NamedTuple):
    episode: Episode
    requests: int
    """How many the worker has sent so far."""
    spent: dict[Role, Usage]
    """What its judge and its reviewer have used since its last episode."""


class Worker:
    _runtime: WorkerRuntime

    def __init__(self, threads: int, ship_every_s: float) -> None:
        os.environ["OMP_NUM_THREADS"] = str(threads)
        self._channel, self._dismissed = DriverChannel(), asyncio.Event()
        self._ship_every_s, self._stopped = ship_every_s, False
        self._candidates: dict[str, asyncio.Task[Candidate]] = {}
        self._folders: dict[str, FileTree] = {}

    async def work(self, config: WorkerConfig) -> None:
        """Start up, and serve `run` calls until dismissed. No files are left on this node."""
        channel = self._channel
        logging.getLogger("coadapt").addHandler(Warnings(channel))
        cost_limit, head = RemoteCostLimit(channel, config.limit_usd), RemoteHead(channel, config.head_key)
        with tempfile.TemporaryDirectory(prefix="coadapt-") as folder:
            await asyncio.to_thread(config.bundle.unpack, Path(folder))
            try:
                async with config.open(Path(folder).resolve(), cost_limit, head) as self._runtime:
                    for rules in config.added_rules:
                        await self._runtime.kernel.tighten(rules)
                    await self._serve(shipper := Shipper(self._runtime.kernel.folder))
            except BadInput as error:
                raise BadInput(f"On {socket.gethostname()}, in its copy of the project: {error}") from None
            except KernelLost:
                if not self._stopped:
                    raise
            # The kernel signed its last entries as it shut down.
            await channel.ask("leave", shipper.next(), self._runtime.requests)

    async def run(self, candidate: str, how: dict[str, Any], name: str, seed: int) -> Done:
        """Run and score a trial."""
        if candidate not in self._candidates:
            self._candidates[candidate] = asyncio.create_task(self._fetch(candidate))
        how["task"] = how["task"].with_folders(lambda folder: self._folders[folder.sha256])
        trial = Trial(candidate=await asyncio.shield(self._candidates[candidate]), **how)
        episode = await self._runtime.executor(trial, name, seed)
        # If the scorer fails here, the driver scores the episode itself and gets the error.
        episode = episode.but(score=(await self._runtime.grade(trial, episode)).score)
        return Done(episode, self._runtime.requests, self._runtime.account.take())

    async def keep(self, folder: FileTree) -> None:
        """Hold a folder that tasks name, which many may share."""
        self._folders[folder.sha256] = folder

    async def blob(self, name: str) -> bytes | None:
        """The content of media that an episode named, if this worker stored it."""
        blobs = self._runtime.executor.blobs
        return await asyncio.to_thread(blobs.get, name) if blobs.path(name).exists() else None

    async def collect(self) -> list[DriverRequest]:
        return await self._channel.collect()

    async def answer(self, number: int, value: object) -> None:
        self._channel.answer(number, value)

    async def dismiss(self, stop: str | None) -> None:
        """Tell the worker to exit. If `stop` gives a reason, its kernel's kill switch is used first."""
        if stop is not None:
            self._stopped = True
            await asyncio.to_thread(operator.stop, self._runtime.kernel.folder, stop)
        self._dismissed.set()

    async def _serve(self, shipper: Shipper) -> None:
        channel, key = self._channel, self._runtime.kernel.folder.operator.read_text(encoding="utf-8").strip()
        await channel.ask("enrol", key, shipper.next())
        while not self._dismissed.is_set():
            with suppress(TimeoutError):
                await asyncio.wait_for(self._dismissed.wait(), self._ship_every_s)
            if (shipment := shipper.next()).entries:
                await channel.ask("ship", shipment, self._runtime.requests)

    async def _fetch(self, name: str) -> Candidate:
        sent: tuple[Candidate, Blob | None] = await self._channel.ask("candidate", name)
        candidate, adapter = sent
        blobs = self._runtime.executor.blobs
        if adapter and not blobs.path(adapter.name).exists():
            await asyncio.to_thread(lambda: blobs.put(adapter.read()))
        await self._runtime.kernel.admit(candidate, None)
        return candidate

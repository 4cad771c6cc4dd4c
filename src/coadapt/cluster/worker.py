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
from typing import Any, Protocol

from coadapt.cluster.line import Line, RemoteHead, RemoteWallet, Request, Warnings
from coadapt.cluster.parcel import Blob, Parcel
from coadapt.core.candidate import Candidate
from coadapt.core.episode import Episode
from coadapt.core.errors import BadInput, KernelLost
from coadapt.core.lab import Trial
from coadapt.guard.client import Head, KernelClient
from coadapt.guard.shipping import Shipper
from coadapt.models.hosted import Wallet
from coadapt.rollout.runner import Runner
from coadapt_kernel import operator


class Station(Protocol):
    @property
    def runner(self) -> Runner: ...

    @property
    def kernel(self) -> KernelClient: ...

    @property
    def requests(self) -> int: ...


@dataclass(frozen=True)
class Posting:
    """What every worker starts from. `open` is given the folder in which `parcel` has been unpacked."""

    parcel: Parcel
    open: Callable[[Path, Wallet, Head], AbstractAsyncContextManager[Station]]
    head_key: str
    added_rules: tuple[str, ...]
    limit_usd: float | None


class Worker:
    _station: Station

    def __init__(self, threads: int, ship_every_s: float) -> None:
        os.environ["OMP_NUM_THREADS"] = str(threads)
        self._line, self._dismissed = Line(), asyncio.Event()
        self._ship_every_s, self._stopped = ship_every_s, False
        self._candidates: dict[str, asyncio.Task[Candidate]] = {}

    async def work(self, posting: Posting) -> None:
        """Be ready for `run` until dismissed. Nothing stays on this node's disk."""
        line = self._line
        logging.getLogger("coadapt").addHandler(Warnings(line))
        wallet, head = RemoteWallet(line, posting.limit_usd), RemoteHead(line, posting.head_key)
        with tempfile.TemporaryDirectory(prefix="coadapt-") as folder:
            await asyncio.to_thread(posting.parcel.unpack, Path(folder))
            try:
                async with posting.open(Path(folder).resolve(), wallet, head) as self._station:
                    for rules in posting.added_rules:
                        await self._station.kernel.tighten(rules)
                    await self._serve(shipper := Shipper(self._station.kernel.folder))
            except BadInput as error:
                raise BadInput(f"On {socket.gethostname()}, in its copy of the project: {error}") from None
            except KernelLost:
                if not self._stopped:
                    raise
            # The kernel has signed its last entries on its way out.
            await line.ask("leave", shipper.next(), self._station.requests)

    async def run(self, candidate: str, how: dict[str, Any], name: str, seed: int) -> tuple[Episode, int]:
        """The episode of a trial, and how many requests this worker has sent so far."""
        if candidate not in self._candidates:
            self._candidates[candidate] = asyncio.create_task(self._fetch(candidate))
        trial = Trial(candidate=await asyncio.shield(self._candidates[candidate]), **how)
        return await self._station.runner(trial, name, seed), self._station.requests

    async def collect(self) -> list[Request]:
        return await self._line.collect()

    async def answer(self, number: int, value: object) -> None:
        self._line.answer(number, value)

    async def dismiss(self, stop: str | None) -> None:
        """With a reason to `stop`, throw this kernel's kill switch first."""
        if stop is not None:
            self._stopped = True
            await asyncio.to_thread(operator.stop, self._station.kernel.folder, stop)
        self._dismissed.set()

    async def _serve(self, shipper: Shipper) -> None:
        line, key = self._line, self._station.kernel.folder.operator.read_text(encoding="utf-8").strip()
        await line.ask("enrol", key, shipper.next())
        while not self._dismissed.is_set():
            with suppress(TimeoutError):
                await asyncio.wait_for(self._dismissed.wait(), self._ship_every_s)
            if (shipment := shipper.next()).entries:
                await line.ask("ship", shipment, self._station.requests)

    async def _fetch(self, name: str) -> Candidate:
        sent: tuple[Candidate, Blob | None] = await self._line.ask("candidate", name)
        candidate, adapter = sent
        blobs = self._station.runner.blobs
        if adapter and not blobs.path(adapter.name).exists():
            await asyncio.to_thread(lambda: blobs.put(adapter.read()))
        await self._station.kernel.admit(candidate, None)
        return candidate

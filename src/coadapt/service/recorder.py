"""Writes to the traffic log from a thread of its own, so that no reply waits for the disk."""

import asyncio
import logging
import sqlite3
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from typing import TypeVar

from coadapt.core.errors import CoadaptError
from coadapt.core.traffic import Exchange
from coadapt.project.value import Project
from coadapt.service.metrics import Metrics
from coadapt.traffic.intake import storable
from coadapt.traffic.log import TrafficLog, open_log

BATCH_S = 0.05
"""How long an exchange waits for others to be written with it."""
MOST_WAITING = 10_000

T = TypeVar("T")
logger = logging.getLogger(__name__)


class Recorder:
    """`trouble` says why the latest exchanges were not recorded, or is empty."""

    def __init__(self, project: Project, metrics: Metrics) -> None:
        self.secrets, self.trouble = project.redactor(), ""
        self._project, self._metrics = project, metrics
        self._thread = ThreadPoolExecutor(1, "recorder")
        self._batch: list[Exchange] = []
        self._waiting = 0
        self._log: TrafficLog | None = None
        self._connection = ExitStack()

    def record(self, exchange: Exchange) -> None:
        if self._waiting >= MOST_WAITING:
            self._metrics.unrecorded.inc()
            return
        if not self._batch:
            asyncio.get_running_loop().call_later(BATCH_S, self._flush)
        self._batch.append(exchange)
        self._waiting += 1

    async def with_log(self, work: Callable[[TrafficLog], T]) -> T:
        """Do `work` on the log, which by then has every exchange so far."""
        self._flush()
        return await asyncio.get_running_loop().run_in_executor(self._thread, self._use, work)

    async def aclose(self) -> None:
        self._flush()
        await asyncio.get_running_loop().run_in_executor(self._thread, self._connection.close)
        self._thread.shutdown()

    def _flush(self) -> None:
        def written(_: object) -> None:
            self._waiting -= len(batch)

        if batch := self._batch:
            self._batch = []
            asyncio.get_running_loop().run_in_executor(self._thread, self._write, batch).add_done_callback(
                written
            )

    def _write(self, batch: list[Exchange]) -> None:
        kept, count, trouble = [one for its in batch if (one := storable(its, self.secrets))], 0, ""
        try:
            count = self._use(lambda log: log.add(kept))
            self._use(lambda log: log.fit(self._project.settings.traffic.max_mb))
        except CoadaptError as error:
            if (trouble := str(error)) != self.trouble:
                logger.warning(f"Requests are still served, and not recorded. {error}")
        self._metrics.unrecorded.inc(len(batch) - count)
        self.trouble = trouble

    def _use(self, work: Callable[[TrafficLog], T]) -> T:
        self._log = self._log or self._connection.enter_context(open_log(self._project.store))
        try:
            return work(self._log)
        except sqlite3.Error:
            self._log = None
            with self._connection:  # Closing it words the error.
                raise

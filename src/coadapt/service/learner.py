"""`serve --learn`: starts a run whenever enough feedback has come, within the daily budget.

Each run has a process of its own, so nothing that befalls it reaches the server.
"""

import asyncio
import logging
import math
import signal
import sys
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from coadapt.core.errors import BadInput
from coadapt.project.learning import next_look
from coadapt.project.value import Project
from coadapt.service.metrics import Metrics
from coadapt.service.repeating import repeat
from coadapt.stats.sequential import growth_of_test
from coadapt.store.database import store_if_any
from coadapt.store.lock import is_being_written
from coadapt.traffic.deliveries import Attempt, Deliveries, change_deliveries, read_deliveries
from coadapt.traffic.log import DAY_S, open_log

COMMAND = (sys.executable, "-P", "-m", "coadapt.cli.learner")
LOOK_EVERY_S, RETRY_AFTER_S, EXIT_DEADLINE_S = 1.0, 600.0, 10.0

logger = logging.getLogger(__name__)


class Stored(NamedTuple):
    """What the store says of the runs so far."""

    usd: float = 0.0
    unfinished_usd: float = 0.0
    """What the latest has spent, if it is still to finish."""
    feedback: int = 0
    """The number of the last feedback that a finished one used."""
    look: int = 1
    """How many winners will have been tested against the agent in use, with the next."""


@dataclass(frozen=True)
class Learner:
    project: Project
    metrics: Metrics
    deliver: Callable[[], Awaitable[None]]
    """Takes up the winner of a run that has just ended."""

    async def keep_learning(self) -> None:
        await repeat(self._learn_if_due, LOOK_EVERY_S, "The server cannot learn just now.")

    async def _learn_if_due(self) -> None:
        if attempt := await asyncio.to_thread(self.due, time.time()):
            with self.metrics.learning.track_inprogress():
                await self._make(attempt)

    def due(self, now_s: float) -> Attempt | None:
        """The run to start now, if any. Its `usd` is the most that it may spend, or 0 for no limit."""
        folder, settings = self.project.store, self.project.settings.traffic
        journal = read_deliveries(folder)
        today = [one for one in journal.attempts if one.time_s > now_s - DAY_S]
        left_usd = (settings.daily_usd or math.inf) - sum(one.usd for one in today)
        if journal.canary or len(today) >= settings.daily_runs or left_usd <= 0 or is_being_written(folder):
            return None
        last = (
            journal.attempts[-1] if journal.attempts else Attempt(time_s=0, feedback=0, usd=0, failed=False)
        )
        with open_log(folder) as log:
            is_retry = last.failed and now_s >= last.time_s + RETRY_AFTER_S
            if not is_retry and log.count_rated_after(last.feedback) < settings.learn_after:
                return None
            stored = self._stored()
            if log.count_rated_after(stored.feedback) < settings.learn_after * growth_of_test(stored.look):
                return None
            return Attempt(
                time_s=now_s, feedback=log.end().feedback, usd=left_usd if settings.daily_usd else 0
            )

    async def _make(self, attempt: Attempt) -> None:
        """The attempt is in the journal before it starts, so a crash cannot get round the budget."""
        before = await asyncio.to_thread(self._stored)
        await self._write(attempt)
        logger.info("Enough feedback has come, so a run starts.")
        status = await self._run(attempt.usd and attempt.usd + before.unfinished_usd)
        self.metrics.runs.labels("failed" if status else "finished").inc()
        if status:
            logger.warning(f"The run ended with status {status}. The server keeps its agent.")
        spent_usd = (await asyncio.to_thread(self._stored)).usd - before.usd
        # Bad input would only be bad again, so then the next run waits for more feedback.
        await self._write(attempt.but(usd=max(spent_usd, 0), failed=status not in (0, BadInput.exit_status)))
        await self.deliver()

    async def _run(self, most_usd: float) -> int:
        """The run ends when its standard input closes, as that does when the server dies."""
        process = await asyncio.create_subprocess_exec(
            *COMMAND, self.project.root, str(most_usd), stdin=asyncio.subprocess.PIPE, start_new_session=True
        )
        try:
            return await process.wait()
        finally:
            with suppress(ProcessLookupError):
                process.send_signal(signal.SIGINT)
                with suppress(TimeoutError):
                    await asyncio.wait_for(process.wait(), EXIT_DEADLINE_S)
                process.kill()

    async def _write(self, attempt: Attempt) -> None:
        def change(journal: Deliveries) -> Deliveries:
            others = (
                one for one in journal.attempts if attempt.time_s - DAY_S < one.time_s != attempt.time_s
            )
            return journal.but(attempts=(*others, attempt))

        await asyncio.to_thread(change_deliveries, self.project.store, change)

    def _stored(self) -> Stored:
        with store_if_any(self.project.store) as store:
            if not (runs := store.runs() if store else []):
                return Stored()
            windows = [run.header.traffic for run in runs if run.result()]
            return Stored(
                sum(run.progress().usd for run in runs),
                0.0 if runs[-1].result() else runs[-1].progress().usd,
                max((window.feedback for window in windows if window), default=0),
                next_look(runs),
            )

"""One run of a program, as the gateway sees it: whose time is passing, and whose fault a failure is."""

import asyncio
import re
import time

from coadapt.core.chat import Reply, Request
from coadapt.core.errors import BadRequest, ContextOverflow
from coadapt.guard import Finished
from coadapt.rollout.gateway import Ended, Gateway

_TICK_S = 0.1
_TIMED_OUT = re.compile(r"(?i)timed out|timeout\w*(error|exception)")


class Visit:
    """The model behind one episode's key. A failure of ours ends the run before the program can see it."""

    def __init__(self, gateway: Gateway) -> None:
        self.overflowed = False
        """Whether the latest request was too long. The program is told, since it may shorten its history."""
        self._gateway = gateway
        self._waiting: set[asyncio.Task[object]] = set()
        self._failure: Exception | None = None

    async def __call__(self, request: Request, /) -> Reply:
        asking = asyncio.ensure_future(self._ask(request))
        self._waiting.add(asking)
        asking.add_done_callback(self._waiting.discard)
        return await asking

    async def watch(self, running: asyncio.Task[Finished], deadline_s: float) -> Finished:
        """The program's end. Its clock stands still while any of its requests waits for the model."""
        spent_s = 0.0
        try:
            while not running.done() and self._failure is None:
                if spent_s > deadline_s:
                    raise Ended("time_limit", f"It ran for over {deadline_s:g} s, not counting the model.")
                before = time.monotonic()
                await asyncio.wait([running], timeout=_TICK_S)
                # A tick that came late measures a stall of ours.
                spent_s += 0 if self._waiting else min(time.monotonic() - before, 3 * _TICK_S)
        finally:
            running.cancel()
            await asyncio.wait([running])
        self._raise_failure()
        return running.result()

    async def gave_up(self, finished: Finished) -> bool:
        """Whether the program left because we kept it waiting. If that was an outage, it is raised."""
        if not self._waiting:
            return False
        answered = len(self._gateway.steps)
        await asyncio.wait(self._waiting)
        self._raise_failure()
        late = [step for step in self._gateway.steps[answered:] if step.kind == "model"]
        retried = any(step.reply.usage.requests > 1 for step in late)
        return retried or bool(_TIMED_OUT.search(finished.stderr + finished.stdout))

    async def _ask(self, request: Request) -> Reply:
        self.overflowed = False
        try:
            return await self._gateway.ask(request)
        except BadRequest as refusal:
            self.overflowed = isinstance(refusal, ContextOverflow)
            raise
        except Exception as error:  # `watch` raises it in the episode's own task.
            self._failure = self._failure or error
            raise BadRequest("The episode is over.") from None

    def _raise_failure(self) -> None:
        if self._failure is not None:
            raise self._failure

"""Watches one run of a program: times it, and tells its own failures from those of the model or coadapt."""

import asyncio
import re
from collections.abc import Awaitable
from typing import TypeVar

from coadapt.core.chat import Reply, Request
from coadapt.core.errors import BadRequest, ContextOverflow
from coadapt.guard import Finished
from coadapt.models.relay import SideReply, SideRequest
from coadapt.rollout.gateway import Ended, Gateway
from coadapt_kernel.stopwatch import Stopwatch

T = TypeVar("T")

_TIMED_OUT = re.compile(r"(?i)timed out|timeout\w*(error|exception)")


class ProgramAttempt:
    """The model that answers one episode's requests.

    A failure that is not the agent's stops the run before the program can see it.
    """

    def __init__(self, gateway: Gateway) -> None:
        self.overflowed = False
        """Whether the latest request was too long. The program is told, since it may shorten its history."""
        self.stopwatch = Stopwatch()
        """Times the program. It is paused until the launcher gives it a process to watch."""
        self._gateway = gateway
        self._waiting: set[asyncio.Task[object]] = set()
        self._failure: Exception | None = None
        self._over = asyncio.Event()

    async def __call__(self, request: Request, /) -> Reply:
        return await self._waited_for(self._gateway.ask(request))

    async def relay(self, request: SideRequest, /) -> SideReply:
        return await self._waited_for(self._gateway.relay(request))

    async def watch(self, running: asyncio.Task[Finished], deadline_s: float) -> Finished:
        """Wait for the program to end.

        Time spent waiting for the model does not count toward the deadline.
        """
        running.add_done_callback(lambda _: self._over.set())
        over = asyncio.create_task(self._over.wait())
        try:
            if not await self.stopwatch.wait(over, deadline_s, self._is_held_up):
                raise Ended("time_limit", f"It ran for over {deadline_s:g} s, not counting the model.")
        finally:
            running.cancel()
            await asyncio.wait([running, over])
        self._raise_failure()
        return running.result()

    async def gave_up(self, finished: Finished) -> bool:
        """Whether the program exited because the model kept it waiting. An outage is raised instead."""
        if not self._waiting:
            return False
        answered = len(self._gateway.steps)
        await asyncio.wait(self._waiting)
        self._raise_failure()
        late = [step for step in self._gateway.steps[answered:] if step.kind == "model"]
        retried = any(step.reply.usage.requests > 1 for step in late)
        return retried or bool(_TIMED_OUT.search(finished.stderr + finished.stdout))

    async def _waited_for(self, work: Awaitable[T]) -> T:
        asking = asyncio.ensure_future(self._guarded(work))
        self._waiting.add(asking)
        asking.add_done_callback(self._waiting.discard)
        return await asking

    async def _guarded(self, work: Awaitable[T]) -> T:
        self.overflowed = False
        try:
            return await work
        except BadRequest as refusal:
            self.overflowed = isinstance(refusal, ContextOverflow)
            raise
        except Exception as error:  # `watch` raises it in the episode's own task.
            self._failure = self._failure or error
            self._over.set()
            raise BadRequest("The episode is over.") from None

    def _is_held_up(self) -> bool:
        return self.stopwatch.pid is None or bool(self._waiting)

    def _raise_failure(self) -> None:
        if self._failure is not None:
            raise self._failure

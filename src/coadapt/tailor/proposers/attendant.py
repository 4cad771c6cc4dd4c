"""Serves a command while it works on one request: its calls to its model, and its runs of the harness."""

import asyncio
import math
from collections.abc import Awaitable, Callable, Coroutine
from functools import partial
from typing import TypeVar

from pydantic import Field, ValidationError

from coadapt.core.chat import Reply, Request, ToolCall, Usage
from coadapt.core.errors import BadRequest, StreamBroken
from coadapt.core.lab import Trying, Tryout
from coadapt.core.record import Record
from coadapt.guard import Finished
from coadapt.models.hosted import CostLimitReached, HostedModel
from coadapt.models.relay import SideReply, SideRequest

T = TypeVar("T")
R = TypeVar("R", Reply, SideReply)

USD_SHARE = 0.5
"""The share of the search's remaining dollars that one request may spend. The rest can test its edit."""

_OVER = "This request is over."


class _Try(Record):
    files: dict[str, str]
    tasks: tuple[str, ...]
    others: int = Field(ge=0)


class Attendant:
    """A failure that is not the command's own, such as a provider's, ends the command.

    Attributes:
        episodes: How many more episodes the command may run.
        tried: The ids of the tasks that it has run.
        was_answered: Whether its model has answered it.
        usage: What those answers cost.
    """

    def __init__(self, model: HostedModel | None, tryout: Tryout | None, episodes: int) -> None:
        self.episodes = min(episodes, tryout.allowance()) if tryout and episodes else 0
        self.tried: list[str] = []
        self.was_answered, self.usage = False, Usage()
        self._model, self._tryout, self._usd_limit = model, tryout, math.inf
        if model and (limit := model.cost_limit).limit_usd is not None:
            left_usd = limit.limit_usd - limit.kept_usd - limit.spent_usd
            self._usd_limit = limit.spent_usd + USD_SHARE * left_usd
        self._failure: Exception | None = None
        self._over = asyncio.Event()
        self._runs: list[asyncio.Task[Trying]] = []
        self._one_run = asyncio.Lock()

    async def __call__(self, request: Request, /) -> Reply:
        return await self._paid(lambda model: model(request))

    async def relay(self, request: SideRequest, /) -> SideReply:
        return await self._paid(lambda model: model.relay(request))

    async def act(self, call: ToolCall) -> Trying:
        """Run the harness. That goes on if the client gives up, so asking again costs nothing."""
        self._runs.append(run := asyncio.create_task(self._guarded(partial(self._try, call))))
        return await asyncio.shield(run)

    async def watch(self, command: Coroutine[None, None, Finished]) -> Finished:
        """Wait for the command and for its episodes. When this raises, the command has been killed."""
        running = asyncio.create_task(command)
        try:
            running.add_done_callback(lambda _: self._over.set())
            await self._over.wait()
            running.cancel()
            self.episodes = 0
            await asyncio.wait([running, *self._runs])
        finally:
            for task in (running, *self._runs):
                task.cancel()
            await asyncio.gather(running, *self._runs, return_exceptions=True)
        if self._failure:
            raise self._failure
        return running.result()

    async def _paid(self, call: Callable[[HostedModel], Awaitable[R]]) -> R:
        async def work() -> R:
            if not self._model:
                raise BadRequest("[proposer] names no model.")
            if self._usd_limit < self._model.cost_limit.spent_usd:
                raise CostLimitReached("The proposer has spent its part of `usd` under [budget]. Raise that.")
            reply = await call(self._model)
            self.was_answered, self.usage = True, self.usage + reply.usage
            return reply

        return await self._guarded(work, passed_on=(BadRequest, StreamBroken))

    async def _guarded(
        self, work: Callable[[], Awaitable[T]], passed_on: tuple[type[Exception], ...] = ()
    ) -> T:
        try:
            return await work()
        except passed_on:
            raise
        except Exception as error:  # `watch` raises it in the search's own task.
            self._failure = self._failure or error
            self._over.set()
            raise BadRequest(_OVER) from None

    async def _try(self, call: ToolCall) -> Trying:
        try:
            asked = _Try.model_validate(call.arguments)
        except ValidationError:
            asked = None
        if not (asked and self._tryout):
            return Trying("Nothing was run. See ./try --help.")
        async with self._one_run:
            files = dict(sorted(asked.files.items()))
            trying = await self._tryout(files, asked.tasks, asked.others, self.episodes)
            self.episodes = max(self.episodes - trying.episodes, 0)
            self.tried += trying.tasks
        return trying

"""The kernel for an agent that coadapt does not run."""

import asyncio
import contextlib
import dataclasses
import os
import uuid
from collections.abc import AsyncIterator, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from pathlib import Path

from coadapt.core.candidate import Candidate, Harness
from coadapt.core.chat import Model, ToolCall
from coadapt.core.kernel import Outcome, Ticket
from coadapt.core.record import JsonObject
from coadapt.guard.client import KernelClient
from coadapt.guard.launch import open_kernel
from coadapt.guard.layout import Layout

OUTSIDER = Candidate(harness=Harness(files={}))
"""Stands in the log for any agent whose code the kernel has not been shown."""


@contextlib.asynccontextmanager
async def one_episode(
    layout: Layout, request: str, reviewer: Model | None = None
) -> AsyncIterator[tuple[KernelClient, str]]:
    async with open_kernel(layout, reviewer) as kernel:
        await kernel.admit(OUTSIDER, None)
        await kernel.begin(
            Ticket(episode=(episode := uuid.uuid4().hex), candidate=OUTSIDER.id, request=request)
        )
        yield kernel, episode


class Guarded:
    """One episode's tools. `call` blocks, and may be used from any thread."""

    def __init__(self, kernel: KernelClient, episode: str) -> None:
        self.tools, self.isolation = kernel.tools, kernel.isolation
        self._kernel, self._episode, self._loop = kernel, episode, asyncio.get_running_loop()
        self._turn = asyncio.Lock()

    def call(self, name: str, arguments: JsonObject | str | None = None) -> Outcome:
        """Have the kernel run a tool. `arguments` may be the JSON text that a model wrote."""
        call = ToolCall(name=name, arguments={} if arguments is None else arguments)
        return asyncio.run_coroutine_threadsafe(self._act(call), self._loop).result()

    async def _act(self, call: ToolCall) -> Outcome:
        async with self._turn:
            return await self._kernel.act(self._episode, call)


@contextlib.contextmanager
def guarded(
    tools: str | os.PathLike[str],
    *,
    rules: str | os.PathLike[str] | None = None,
    request: str = "",
    reviewer: Model | None = None,
) -> Iterator[Guarded]:
    """The tools of a file, behind a kernel that logs beside it. `request` is what the user asked for.

    Rules default to a rules.cedar in the same folder, and settings come from a coadapt.toml there.
    """
    layout = Layout.of_project(Path(tools).parent)
    layout = dataclasses.replace(layout, tools=Path(tools), rules=Path(rules) if rules else layout.rules)
    ready: Future[Guarded] = Future()
    leaving: Future[None] = Future()

    async def keep() -> None:
        try:
            async with one_episode(layout, request, reviewer) as (kernel, episode):
                ready.set_result(Guarded(kernel, episode))
                await asyncio.shield(asyncio.wrap_future(leaving))
        finally:
            if ready.done():  # The loop outlives a lost kernel, so that later calls raise `KernelLost`.
                await asyncio.wrap_future(leaving)

    with ThreadPoolExecutor(1) as thread:
        keeper = thread.submit(asyncio.run, keep())
        try:
            wait([ready, keeper], return_when=FIRST_COMPLETED)  # type: ignore[arg-type]
            if ready.done():
                yield ready.result()
        finally:
            leaving.set_result(None)
        if not ready.done():
            keeper.result()

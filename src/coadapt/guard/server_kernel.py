"""The kernel of `serve`. It has a log of its own, so a run and a server never hold each other up.

A full disk halts it, as it does any kernel. No tool can run then, but a request that needs none is still
answered, and the kernel is started again once there is room.
"""

import asyncio
import contextlib
from collections.abc import AsyncIterator

from pydantic import JsonValue

from coadapt.core.chat import Model, ToolCall
from coadapt.core.concurrency import alongside
from coadapt.core.errors import CoadaptError, KernelLost
from coadapt.core.kernel import Begun, Outcome, Ticket
from coadapt.guard.checks import Checks
from coadapt.guard.client import Hello, KernelClient
from coadapt.guard.control import Operator
from coadapt.guard.launch import GRACE_S, connect
from coadapt.guard.layout import Layout
from coadapt.guard.link import Link
from coadapt_kernel.log import CANNOT_WRITE
from coadapt_kernel.operator import added_rules

LOOK_EVERY_S, RESTART_EVERY_S = 0.5, 2.0
STOPPED = "The kernel is stopped. The operator can lift that with `coadapt kernel resume`."


class ServerKernel(KernelClient):
    def __init__(self, link: Link, hello: Hello, layout: Layout, checks: Checks) -> None:
        super().__init__(link, hello, layout, checks, None)
        self._unbegun: dict[str, str] = {}
        """For each episode that the kernel could not log, why."""

    @property
    def trouble(self) -> str:
        """Why no tool can run just now, or an empty string."""
        return self._link.halted

    async def begin(self, ticket: Ticket) -> Begun:
        try:
            return await super().begin(ticket)
        except KernelLost as error:
            if CANNOT_WRITE not in str(error) or self._layout.workspace_mb:
                raise
            self._unbegun[ticket.episode] = str(error)
            return Begun()

    async def act(self, episode: str, call: ToolCall, role: str = "") -> Outcome:
        if episode in self._unbegun:
            raise KernelLost(self._unbegun[episode])
        return await super().act(episode, call, role)

    async def end(self, episode: str) -> JsonValue:
        self._unbegun.pop(episode, None)
        try:
            return await super().end(episode)
        except KernelLost as error:
            if CANNOT_WRITE not in str(error):
                raise
            return None

    async def outlast_full_disk(self, connection: contextlib.AsyncExitStack) -> None:
        """Replace the kernel whenever it cannot write. Raise `KernelLost` if it halts for another reason."""
        while CANNOT_WRITE in (reason := await self.halted()):
            await connection.aclose()
            while self._link.halted:
                if self.folder.stop.exists():
                    raise KernelLost(STOPPED)
                await asyncio.sleep(RESTART_EVERY_S)
                with contextlib.suppress(CoadaptError, OSError):
                    self._link, _ = await connection.enter_async_context(connect(self._layout))
        await asyncio.sleep(GRACE_S)
        raise KernelLost(reason)

    async def take_added_rules(self, project: Layout) -> None:
        """Enforce what `tighten` has added to the project's own log."""
        enforced = added_rules(self.folder)
        for rules in await asyncio.to_thread(added_rules, project.folder):
            if rules not in enforced:
                await self.tighten(rules)

    async def follow_added_rules(self, project: Layout, offset: int) -> None:
        """Do so again whenever that log gets such an entry after `offset`."""
        while True:
            await asyncio.sleep(LOOK_EVERY_S)
            with contextlib.suppress(KernelLost, OSError), project.folder.log.open("rb") as log:
                log.seek(offset)
                if b'"kind":"tighten"' in (lines := log.read().rpartition(b"\n")[0]):
                    await self.take_added_rules(project)
                offset += len(lines)


@contextlib.asynccontextmanager
async def open_server_kernel(project: Layout, reviewer: Model | None) -> AsyncIterator[KernelClient]:
    """If the server can have no log of its own, it takes the project's, and no run can start beside it."""
    operator = Operator(project)
    layout = project.for_server() if not project.settings.socket and operator.set_up_server() else project
    if layout is not project and operator.is_stopped():
        raise KernelLost(STOPPED)
    async with contextlib.AsyncExitStack() as connection:
        link, hello = await connection.enter_async_context(connect(layout))
        kernel = ServerKernel(link, hello, layout, Checks(layout.settings.checks, reviewer, layout.project))
        offset = project.folder.log.stat().st_size
        await kernel.take_added_rules(project)
        async with alongside(
            kernel.outlast_full_disk(connection), kernel.follow_added_rules(project, offset)
        ):
            yield kernel

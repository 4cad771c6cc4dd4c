"""Put the current agent behind the OpenAI and Anthropic protocols."""

import asyncio
import os
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from coadapt.api.run import open_current
from coadapt.models.http import Defaults, Standing, serve_models
from coadapt.project.agents import kind_of
from coadapt.project.value import PathLike, Project
from coadapt.runtime.runtime import wait_for

KEY_VARIABLE = "COADAPT_API_KEY"


def serve(
    folder: PathLike = ".",
    *,
    port: int = 8000,
    host: str = "127.0.0.1",
    bare: bool = False,
    agent: str | None = None,
    run: str | None = None,
    on_ready: Callable[[str], None] = print,
) -> None:
    """Serve until interrupted. `on_ready` gets the address. With `bare` there is no harness or overlay.

    `agent` and `run` choose another agent than the current one.
    """

    async def stay() -> None:
        async with serving(folder, port=port, host=host, bare=bare, agent=agent, run=run) as url:
            on_ready(url)
            await asyncio.Event().wait()

    wait_for(stay())


@asynccontextmanager
async def serving(
    folder: PathLike = ".",
    *,
    port: int = 0,
    host: str = "127.0.0.1",
    bare: bool = False,
    agent: str | None = None,
    run: str | None = None,
) -> AsyncIterator[str]:
    """Serve for the length of an `async with`, and give the address. Clients need COADAPT_API_KEY, if set."""
    project = Project.read(folder)
    settings = project.settings
    async with open_current(project, agent, run) as (runner, candidate):
        model = runner.model_of(candidate) if bare else kind_of(project).served(runner, candidate)
        # As in the test: greedy, unless the client asks otherwise.
        defaults = Defaults(temperature=0, max_tokens=settings.limits.reply_tokens, seed=settings.seed)
        standing = Standing(model, os.environ.get(KEY_VARIABLE, "").strip() or None, defaults)
        async with serve_models(host, port, standing=standing) as server:
            yield server.url

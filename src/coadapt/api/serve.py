"""`serve`: put the current agent behind the OpenAI and Anthropic protocols."""

import asyncio
import os
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from coadapt.models.http import Defaults, Standing, serve_models
from coadapt.project.agents import kind_of
from coadapt.project.value import ProjectLike, as_project
from coadapt.runtime.current import open_current
from coadapt.runtime.waiting import wait_for

KEY_VARIABLE = "COADAPT_API_KEY"


def serve(
    folder: ProjectLike = ".",
    *,
    port: int = 8000,
    host: str = "127.0.0.1",
    bare: bool = False,
    agent: str | None = None,
    run: str | None = None,
    on_ready: Callable[[str], None] = print,
) -> None:
    """Serve the current agent in the OpenAI and Anthropic protocols, until interrupted.

    If the variable `COADAPT_API_KEY` is set, clients must send it as their key.

    Args:
        folder: The project's folder, or a `Project`.
        port: The TCP port. 0 picks a free one.
        host: The address to listen on. Any but the loopback needs `COADAPT_API_KEY`.
        bare: Serve the model and its adapter alone, with no harness or overlay.
        agent: "start", an agent's id or "project", in place of the result of the latest finished run.
        run: The id of the run that the agent is taken from.
        on_ready: Called with the server's address once it is listening.

    Example:
        ```python
        coadapt.serve("my-project", port=8100)
        ```
    """

    async def stay() -> None:
        async with serving(folder, port=port, host=host, bare=bare, agent=agent, run=run) as url:
            on_ready(url)
            await asyncio.Event().wait()

    wait_for(stay())


@asynccontextmanager
async def serving(
    folder: ProjectLike = ".",
    *,
    port: int = 0,
    host: str = "127.0.0.1",
    bare: bool = False,
    agent: str | None = None,
    run: str | None = None,
) -> AsyncIterator[str]:
    """Serve the current agent for the length of an `async with` block, and yield the server's address.

    Args:
        folder: The project's folder, or a `Project`.
        port: The TCP port. 0 picks a free one.
        host: The address to listen on. Any but the loopback needs `COADAPT_API_KEY`.
        bare: Serve the model and its adapter alone, with no harness or overlay.
        agent: "start", an agent's id or "project". By default it is the result of the latest finished run.
        run: The id of the run that the agent is taken from.

    Example:
        ```python
        import asyncio

        async def main():
            async with coadapt.serving("my-project") as url:
                print(f"Set OPENAI_BASE_URL to {url}/v1")

        asyncio.run(main())
        ```
    """
    project = as_project(folder)
    settings = project.settings
    async with open_current(project, agent, run) as (runtime, candidate):
        executor = runtime.executor
        model = executor.model_of(candidate) if bare else kind_of(project).served(executor, candidate)
        # As in the test: greedy, unless the client asks otherwise.
        defaults = Defaults(temperature=0, max_tokens=settings.limits.reply_tokens, seed=settings.seed)
        if settings.agent:
            defaults = defaults.but(drop_fields=settings.agent.drop_fields)
        standing = Standing(model, os.environ.get(KEY_VARIABLE, "").strip() or None, defaults)
        async with serve_models(host, port, standing=standing) as server:
            yield server.url

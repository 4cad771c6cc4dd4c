"""`serve`: put the current agent behind the OpenAI and Anthropic protocols."""

import asyncio
import signal
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress

from coadapt.project.value import ProjectLike, as_project
from coadapt.runtime.waiting import wait_for
from coadapt.service.options import Options
from coadapt.service.service import open_service

GRACE_S = 30.0
"""How long the requests that are under way may take after SIGTERM."""


def serve(
    folder: ProjectLike = ".",
    *,
    port: int = 8000,
    host: str = "127.0.0.1",
    bare: bool = False,
    agent: str | None = None,
    run: str | None = None,
    record: bool = False,
    learn: bool = False,
    canary: float | None = None,
    on_ready: Callable[[str], None] = print,
) -> None:
    """Serve the current agent in the OpenAI and Anthropic protocols, until interrupted.

    The server moves to the winner of each run that ends `improved`. If the variable `COADAPT_API_KEY` is set,
    clients must send it as their key. On SIGTERM it finishes the requests that are under way, and returns.

    Args:
        folder: The project's folder, or a `Project`.
        port: The TCP port. 0 picks a free one.
        host: The address to listen on. Any but the loopback needs `COADAPT_API_KEY`.
        bare: Serve the model and its adapter alone, with no harness or overlay.
        agent: "start", an agent's id or "project", to be served for good in place of the current agent.
        run: The id of the run that the agent is taken from. The server then keeps that agent too.
        record: Keep the requests and replies, and take feedback on them.
        learn: Record, and start a run whenever enough feedback has come. `[traffic]` has the budget.
        canary: The share of the users that a winner gets first, until their feedback keeps or withdraws it.
        on_ready: Called with the server's address once it is listening.

    Example:
        ```python
        coadapt.serve("my-project", port=8100)
        ```
    """
    project, options = as_project(folder), Options(host, port, bare, agent, run, record, learn, canary)

    async def stay() -> None:
        async with open_service(project, options) as server:
            terminated = asyncio.Event()
            with suppress(RuntimeError):  # Only the main thread gets signals.
                asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, terminated.set)
            on_ready(server.url)
            await terminated.wait()
            server.grace_s = GRACE_S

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
    record: bool = False,
    learn: bool = False,
    canary: float | None = None,
) -> AsyncIterator[str]:
    """As `serve`, for the length of an `async with` block. It yields the server's address.

    Args:
        folder: The project's folder, or a `Project`.
        port: The TCP port. 0 picks a free one.
        host: The address to listen on. Any but the loopback needs `COADAPT_API_KEY`.
        bare: Serve the model and its adapter alone, with no harness or overlay.
        agent: "start", an agent's id or "project", to be served for good in place of the current agent.
        run: The id of the run that the agent is taken from.
        record: Keep the requests and replies, and take feedback on them.
        learn: Record, and start a run whenever enough feedback has come.
        canary: The share of the users that a winner gets first.

    Example:
        ```python
        import asyncio

        async def main():
            async with coadapt.serving("my-project") as url:
                print(f"Set OPENAI_BASE_URL to {url}/v1")

        asyncio.run(main())
        ```
    """
    project, options = as_project(folder), Options(host, port, bare, agent, run, record, learn, canary)
    async with open_service(project, options) as server:
        yield server.url

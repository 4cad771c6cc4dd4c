"""`coadapt ui`: the live page."""

from pathlib import Path
from typing import Annotated

import typer

from coadapt.cli.output import Dir


def ui(
    folder: Dir = Path(),
    port: Annotated[
        int, typer.Option(min=0, max=65535, help="The TCP port on 127.0.0.1. 0 picks a free one.")
    ] = 8765,
) -> None:
    """Watch runs and decide on tool calls in the browser. This does not open the test."""
    import asyncio

    from coadapt.pages.live import serve

    async def show() -> None:
        async with serve(folder / ".coadapt", port) as address:
            typer.echo(f"Open {address}")
            typer.echo("Ctrl-C ends the page, and leaves the run alone.", err=True)
            await asyncio.Event().wait()

    asyncio.run(show())

"""Records what a run cannot show through its episodes: that it waits for a model, or why it stopped."""

import asyncio
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from coadapt.core.errors import CoadaptError
from coadapt.loop.budget import Meter
from coadapt.runtime.runtime import Runtime
from coadapt.store.database import Store
from coadapt_kernel.redaction import Secrets

LOOK_EVERY_S = 0.5
MAX_REASON = 2000


@contextmanager
def reporting_retries(runtime: Runtime, meter: Meter) -> Iterator[None]:
    """Keep `Progress.retrying` up to date. While requests fail, nothing else updates the progress."""

    async def look() -> None:
        while True:
            await asyncio.sleep(LOOK_EVERY_S)
            if (retrying := runtime.retrying) or meter.progress.retrying:
                with suppress(sqlite3.Error):  # The run's own next write will meet it, and word it.
                    meter.save(retrying=retrying)

    # In a task group, the run's own errors would come out wrapped.
    looking = asyncio.create_task(look())
    try:
        yield
    finally:
        looking.cancel()


@contextmanager
def recording_stop(store: Store, name: str, secrets: Secrets) -> Iterator[None]:
    """If the block fails, store why with the run of this name, provided that it has begun."""

    def record(reason: str) -> None:
        if run := store.run(name):
            run.set_progress(run.progress().but(stopped=reason, retrying=()))

    record("")
    try:
        yield
    except BaseException as error:
        with suppress(sqlite3.Error):  # The store itself may be what failed.
            record(secrets.redact(_reason(error))[:MAX_REASON])
        raise


def _reason(error: BaseException) -> str:
    """Only coadapt's own messages are known to quote nothing of the test."""
    if isinstance(error, CoadaptError):
        return str(error).encode(errors="replace").decode()
    if isinstance(error, asyncio.CancelledError | KeyboardInterrupt):
        return "It was interrupted."
    return f"It failed with {type(error).__name__}. Its terminal says more."

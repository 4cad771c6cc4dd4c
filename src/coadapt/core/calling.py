"""Call a user's function, sync or async, in this process without holding up our own event loop."""

import asyncio
import contextvars
import inspect
import threading
import traceback
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from functools import cache
from pathlib import Path
from typing import NamedTuple

from coadapt.core.errors import Outage

DEADLINE_S = 1800.0
"""A thread cannot be stopped, so a call that takes longer stops the run."""


class Called(NamedTuple):
    """What a function returned, or else what it raised."""

    result: object = None
    error: BaseException | None = None


class Caller:
    """Makes up to `at_once` calls at a time. An interruption is raised, and any other error is returned."""

    def __init__(self, at_once: int) -> None:
        self._turns = asyncio.Semaphore(at_once)

    async def __call__(self, function: Callable[..., object], *arguments: object) -> Called:
        async with self._turns:
            try:
                async with asyncio.timeout(DEADLINE_S):
                    called = await asyncio.wrap_future(_in_thread(function, arguments))
                    if inspect.isawaitable(called.result):
                        waiting = asyncio.run_coroutine_threadsafe(_awaited(called.result), _users_loop())
                        called = await asyncio.wrap_future(waiting)
            except TimeoutError:
                name = getattr(function, "__name__", type(function).__name__)
                raise Outage(
                    f"{name} did not return in {DEADLINE_S:g} s. Give its calls a timeout."
                ) from None
        if called.error and not isinstance(called.error, Exception | SystemExit):
            raise called.error
        return called


def describe_error(error: BaseException) -> str:
    """The error on one line, with the last line of the user's own code that led to it."""
    said = f"{type(error).__name__}: {' '.join(str(error).split())[:500]}".removesuffix(": ")
    frames = traceback.extract_tb(error.__traceback__)[1:]
    own = [frame for frame in frames if "/lib/python" not in frame.filename] or frames
    return f"{said} ({Path(own[-1].filename).name}, line {own[-1].lineno}: {own[-1].line})" if own else said


def _in_thread(function: Callable[..., object], arguments: tuple[object, ...]) -> Future[Called]:
    """Not a pool's thread, for which Python would wait at exit even after Ctrl-C."""
    future: Future[Called] = Future()
    future.set_running_or_notify_cancel()

    def call() -> None:
        try:
            future.set_result(Called(function(*arguments)))
        except BaseException as error:
            future.set_result(Called(error=error))

    threading.Thread(target=contextvars.copy_context().run, args=[call], daemon=True).start()
    return future


async def _awaited(result: Awaitable[object]) -> Called:
    try:
        return Called(await result)
    except asyncio.CancelledError:
        raise
    except BaseException as error:
        return Called(error=error)


@cache
def _users_loop() -> asyncio.AbstractEventLoop:
    """One loop for the whole process, since an async client works only in the first loop that used it."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True).start()
    return loop

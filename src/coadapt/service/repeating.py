"""The work that a server does beside answering. No fault in it may end the server."""

import asyncio
import logging
from collections.abc import Awaitable, Callable

from coadapt.core.errors import CoadaptError

logger = logging.getLogger(__name__)


async def repeat(work: Callable[[], Awaitable[None]], every_s: float, on_failure: str) -> None:
    """Do `work` after each pause. An error is logged after `on_failure`, unless it is the last one again."""
    last_error = ""
    while True:
        await asyncio.sleep(every_s)
        try:
            await work()
        except (CoadaptError, OSError) as error:
            if str(error) != last_error:
                logger.warning(f"{on_failure} {error}")
            last_error = str(error)

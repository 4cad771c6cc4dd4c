"""Replaces the model's first replies with given ones, so that an episode can be replayed and then changed."""

from collections.abc import Iterator
from dataclasses import dataclass

from coadapt.core.chat import Message, Model, Reply, Request, Usage


@dataclass(frozen=True)
class Scripted:
    """Gives the script's replies, and then the model's.

    A scripted reply costs nothing and has no tokens. Its calls go through the kernel like any others.
    """

    script: Iterator[Message]
    model: Model

    async def __call__(self, request: Request, /) -> Reply:
        if (message := next(self.script, None)) is None:
            return await self.model(request)
        return Reply(message=message, finish="calls" if message.calls else "end", usage=Usage())

"""Requests that are not turns of a chat: embeddings, counts of tokens, and compaction."""

from dataclasses import dataclass
from typing import Literal, Protocol, runtime_checkable

from coadapt.core.chat import Request, Usage
from coadapt.core.errors import Unsupported
from coadapt.core.original import Body, Original

Route = Literal["/embeddings", "/messages/count_tokens", "/responses/input_tokens", "/responses/compact"]
COUNTING_ROUTES = ("/messages/count_tokens", "/responses/input_tokens")


@dataclass(frozen=True)
class SideRequest:
    route: Route
    original: Original
    counted: Request | None = None
    """On a route that counts tokens, the chat to count. The reply's body then has `input_tokens`."""


@dataclass(frozen=True)
class SideReply:
    body: Body
    usage: Usage


@runtime_checkable
class Relaying(Protocol):
    """A model or a back end that may have a provider behind it.

    It answers side requests. A model of this kind is also handed requests that cannot be translated, and
    refuses them itself if they cannot go through as they came.
    """

    async def relay(self, request: SideRequest, /) -> SideReply:
        """Raises `Unsupported` if it has no such route."""
        ...


async def relay_to(target: object, request: SideRequest) -> SideReply:
    if not isinstance(target, Relaying):
        raise Unsupported(f"This model has no {request.route}.")
    return await target.relay(request)

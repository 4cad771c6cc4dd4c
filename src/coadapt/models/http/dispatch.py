"""What a server that stands for long may add: a choice of model for each request, and routes of its own."""

from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager
from typing import NamedTuple

from aiohttp import web

from coadapt.core.chat import Model, Reply
from coadapt.models.http.wire import WireRequest


class Turn(NamedTuple):
    """How one request is answered."""

    model: Model
    answered: Callable[[str, Reply], None] = lambda name, reply: None
    """Called with the reply and the id that the client knows it by, before the client has it whole."""
    own_id: bool = False
    """Whether a provider's id for the reply is replaced. Some servers use the same one again."""


Dispatch = Callable[[WireRequest], AbstractContextManager[Turn]]


class Route(NamedTuple):
    """`path` is given without `/v1`. The handler may raise `HttpError`."""

    method: str
    path: str
    handler: Callable[[web.Request], Awaitable[web.Response]]
    needs_key: bool = True

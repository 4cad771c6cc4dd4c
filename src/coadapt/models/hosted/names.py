"""Rewrites tool names and call ids into the forms that hosted APIs accept."""

import re

from coadapt.core.chat import Request
from coadapt.core.record import digest
from coadapt.models.history import pair_calls

_FORBIDDEN = re.compile(r"[^a-zA-Z0-9_-]")
_MAX_LENGTH = 64


def with_legal_names(request: Request) -> Request:
    """Return the request with legal tool names and paired call ids."""
    names = _legal_names(request)
    messages = [
        message.but(calls=tuple(call.but(name=names[call.name]) for call in message.calls))
        for message in pair_calls(request.messages)
    ]
    tools = tuple(tool.but(name=names[tool.name]) for tool in request.tools)
    return request.but(messages=tuple(messages), tools=tools)


def own_names(request: Request) -> dict[str, str]:
    """Each tool's own name, by the name that `with_legal_names` gives it."""
    return {new: old for old, new in _legal_names(request).items()}


def _legal_names(request: Request) -> dict[str, str]:
    called = (call.name for message in request.messages for call in message.calls)
    names = [*(tool.name for tool in request.tools), *called]
    legal: dict[str, str] = {}
    taken = set(names)
    for name in dict.fromkeys(names):
        new = _FORBIDDEN.sub("_", name)
        if not 0 < len(new) <= _MAX_LENGTH or (new != name and new in taken):
            new = f"{new[: _MAX_LENGTH - 9]}_{digest(name)[:8]}"
        taken.add(new)
        legal[name] = new
    return legal

"""Rewrites tool names and call ids into the forms that hosted APIs accept."""

import re

from coadapt.core.chat import Request
from coadapt.core.record import digest
from coadapt.models.history import pair_calls

_FORBIDDEN = re.compile(r"[^a-zA-Z0-9_-]")
_MAX_LENGTH = 64


def with_legal_names(request: Request) -> tuple[Request, dict[str, str]]:
    """Return the request with legal tool names and paired call ids, and a map back to the original names."""
    called = (call.name for message in request.messages for call in message.calls)
    names = _legal_names([*(tool.name for tool in request.tools), *called])
    messages = [
        message.but(calls=tuple(call.but(name=names[call.name]) for call in message.calls))
        for message in pair_calls(request.messages)
    ]
    tools = tuple(tool.but(name=names[tool.name]) for tool in request.tools)
    return request.but(messages=tuple(messages), tools=tools), {new: old for old, new in names.items()}


def _legal_names(names: list[str]) -> dict[str, str]:
    legal: dict[str, str] = {}
    taken = set(names)
    for name in dict.fromkeys(names):
        new = _FORBIDDEN.sub("_", name)
        if not 0 < len(new) <= _MAX_LENGTH or (new != name and new in taken):
            new = f"{new[: _MAX_LENGTH - 9]}_{digest(name)[:8]}"
        taken.add(new)
        legal[name] = new
    return legal

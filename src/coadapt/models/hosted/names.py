"""Hosted APIs are strict about tool names and call ids. These are mended on the way out and back."""

import re

from coadapt.core.chat import Request
from coadapt.core.record import digest
from coadapt.models.history import pair_calls

_FORBIDDEN = re.compile(r"[^a-zA-Z0-9_-]")
_LONGEST = 64


def for_the_wire(request: Request) -> tuple[Request, dict[str, str]]:
    """The request with legal names and paired ids, and the original of each name in it."""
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
        if not 0 < len(new) <= _LONGEST or (new != name and new in taken):
            new = f"{new[: _LONGEST - 9]}_{digest(name)[:8]}"
        taken.add(new)
        legal[name] = new
    return legal

"""What the three protocols' modules share."""

from collections.abc import Mapping, Sequence
from itertools import takewhile
from typing import Any, Protocol

from coadapt.core.chat import Piece
from coadapt.core.original import Body


class Assembler(Protocol):
    """Joins the events of a stream into the response that would have come without streaming."""

    response: Body
    is_whole: bool
    """Whether the reply has ended, so that a stream which closes now has lost none of it."""

    def add(self, event: Body, /) -> str:
        """Take one event, and return the text that it adds to the answer."""
        ...


def opening(turns: Sequence[Body]) -> int:
    """How many system messages the turns start with."""
    return len(list(takewhile(lambda turn: turn.get("role") in ("system", "developer"), turns)))


def appended(content: str | list[Body] | None, text: str) -> str | list[Body]:
    """Add a paragraph to content that is a string or a list of blocks."""
    if isinstance(content, list):
        return [*content, {"type": "text", "text": text}]
    return f"{(content or '').rstrip()}\n\n{text}".lstrip()


def with_descriptions(request: Body, descriptions: Mapping[str, str]) -> Body:
    """Replace the descriptions of tools, in any of the protocols."""

    def described(tool: Body) -> Body:
        if isinstance(inner := tool.get(tool.get("type", "")), dict):
            return tool | {tool["type"]: described(inner)}
        if tool.get("type") in ("namespace", "additional_tools"):
            return tool | {"tools": list(map(described, tool.get("tools") or ()))}
        is_own = tool.get("type") in (None, "function", "custom") and tool.get("name") in descriptions
        return tool | {"description": descriptions[tool["name"]]} if is_own else tool

    # Responses also takes tools as an item of `input`.
    lists = {
        key: request[key] for key in ("tools", "functions", "input") if isinstance(request.get(key), list)
    }
    return request | {key: list(map(described, tools)) for key, tools in lists.items()}


def merged(under: Any, over: Any) -> Any:
    """Merge nested objects. Where both have a value that is no object, `over` wins unless it is null."""
    if isinstance(under, dict) and isinstance(over, dict):
        return under | {key: merged(under.get(key), value) for key, value in over.items()}
    return under if over is None else over


def placed(options: Mapping[str, Any], paths: Mapping[str, tuple[str, ...]]) -> Body:
    """Return a body with each option at its path in a protocol, or else under its own name."""
    body: Body = {}
    for name, value in options.items():
        for key in reversed(paths.get(name, (name,))):
            value = {key: value}
        body = merged(body, value)
    return body


def without(body: Body, path: Sequence[str]) -> Body:
    """Return the body without the field at `path`."""
    first, *rest = path
    if not rest:
        return {key: value for key, value in body.items() if key != first}
    return body | {first: without(body[first], rest)} if isinstance(body.get(first), dict) else body


def piece(entry: Body) -> Piece:
    return Piece(
        utf8=tuple(entry.get("bytes") or entry["token"].encode()),
        logp=entry["logprob"],
        alternatives=tuple(map(piece, entry.get("top_logprobs") or ())),
    )

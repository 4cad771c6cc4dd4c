"""Writes an MCP tool's result as the text that the model reads."""

import json
from typing import Any

from coadapt_guest.toolhost.signature import Json

_WRAPPERS = (["result"], ["content"])
"""Servers put a value that is not an object under one such key."""


def result_text(result: Json) -> str:
    """Each part of the content, and then the structured content unless the parts already say the same."""
    parts, structured = result.get("content") or [], result.get("structuredContent")
    texts = [_part_text(part) for part in parts]
    if not parts or (structured is not None and not _repeats(parts, structured)):
        texts.append(json.dumps(structured, ensure_ascii=False))
    return "\n".join(texts)


def _part_text(part: Json) -> str:
    kind = part.get("type", "text")
    if kind == "text":
        return str(part.get("text", ""))
    if kind == "resource_link":
        return _label("resource link", part)
    if kind != "resource":
        return _label(f"{kind} left out", part)
    if "text" in (resource := part.get("resource") or {}):
        return f"{_label('resource', resource)}\n{resource['text']}"
    return _label("binary resource left out", resource)


def _label(kind: str, part: Json) -> str:
    about = {key: part[key] for key in ("uri", "name", "title", "description", "mimeType") if part.get(key)}
    return f"[{kind}: {json.dumps(about, ensure_ascii=False)}]" if about else f"[{kind}]"


def _repeats(parts: list[Json], value: Any) -> bool:
    """Whether one part holds the whole value, or the value is a list with one part for each item."""
    if any(_holds(part, value) for part in parts):
        return True
    if isinstance(value, dict) and list(value) in _WRAPPERS:
        return _repeats(parts, *value.values())
    return isinstance(value, list) and len(value) == len(parts) and all(map(_holds, parts, value))


def _holds(part: Json, value: Any) -> bool:
    if "text" not in part:
        return bool(_without_nulls(part) == _without_nulls(value))
    try:
        return bool(part["text"] == value or json.loads(part["text"]) == value)
    except (ValueError, TypeError, RecursionError):
        return False


def _without_nulls(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    return {key: _without_nulls(item) for key, item in value.items() if item is not None}

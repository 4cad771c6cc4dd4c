"""The headers in which MCP 2026-07-28 repeats parts of a request, so that proxies can route it."""

import base64
import json
import re
from collections.abc import Iterator
from typing import Any

from coadapt_guest.toolhost.signature import Json

_MARK = "x-mcp-header"
_TOKEN = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_ENCODED = re.compile(r"=\?base64\?.*\?=")


def routing_headers(method: str, parameters: Json, schemas: dict[str, Json]) -> dict[str, str]:
    """`schemas` holds each tool's input schema, which marks the arguments to repeat."""
    values = {"Mcp-Method": method}
    if method == "tools/call":
        values["Mcp-Name"] = parameters["name"]
        for schema, value in _marked(schemas[parameters["name"]], parameters["arguments"]):
            if value is not None:
                values[f"Mcp-Param-{schema[_MARK]}"] = value if isinstance(value, str) else json.dumps(value)
    return {name: _encode(value) for name, value in values.items()}


def has_valid_marks(schema: Json) -> bool:
    """Each mark must be a distinct header name, on a string, an integer or a boolean under `properties`."""
    marked = [one for one, _ in _marked(schema, None)]
    names = {
        one[_MARK].lower()
        for one in marked
        if _TOKEN.fullmatch(one[_MARK]) and one.get("type") in ("string", "integer", "boolean")
    }
    return len(names) == json.dumps(schema).count(f'"{_MARK}": "')


def _marked(schema: Json, arguments: Any) -> Iterator[tuple[Json, Any]]:
    """The schema and the value of each marked property."""
    for name, inner in (schema.get("properties") or {}).items():
        if isinstance(inner, dict):
            value = arguments.get(name) if isinstance(arguments, dict) else None
            if isinstance(inner.get(_MARK), str):
                yield inner, value
            yield from _marked(inner, value)


def _encode(value: str) -> str:
    if value.isascii() and value.isprintable() and value == value.strip() and not _ENCODED.fullmatch(value):
        return value
    return f"=?base64?{base64.b64encode(value.encode()).decode()}?="

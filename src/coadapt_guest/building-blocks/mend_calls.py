"""Repair of names and arguments that are nearly right."""

import json
import re
from typing import Any

from host import Json


def mend(call: Json, tools: list[Json]) -> Json:
    """The call with the nearest known names, values of the declared types, and no unknown arguments."""
    by_name = {tool["name"]: tool for tool in tools}
    name = _nearest(call["name"], list(by_name))
    if name is None or not isinstance(call["arguments"], dict):
        return call
    properties = by_name[name]["parameters"].get("properties", {})
    arguments = {key: value for key, value in call["arguments"].items() if key in properties}
    for key, value in call["arguments"].items():
        meant = None if key in properties else _nearest(key, [p for p in properties if p not in arguments])
        if meant is not None:
            arguments[meant] = value
    return call | {"name": name, "arguments": {k: _convert(v, properties[k]) for k, v in arguments.items()}}


def _nearest(name: str, known: list[str]) -> str | None:
    """The known name that shares most of its letter pairs with `name`, if any shares over half."""
    if name in known:
        return name
    pairs = _letter_pairs(name)
    likeness = {k: 2 * len(pairs & _letter_pairs(k)) / (len(pairs) + len(_letter_pairs(k))) for k in known}
    close = [k for k in known if likeness[k] > 0.5]
    return max(close, key=lambda k: likeness[k]) if close else None


def _letter_pairs(name: str) -> set[str]:
    letters = " " + re.sub(r"[\W_]", "", name.lower()) + " "
    return {letters[index : index + 2] for index in range(len(letters) - 1)}


def _convert(value: Any, schema: Json) -> Any:
    kind = schema.get("type")
    if isinstance(value, str) and kind in ("integer", "number", "boolean", "array", "object"):
        value = _parsed(value.lower() if kind == "boolean" else value)
    if kind == "array":
        return [
            _convert(item, schema.get("items", {}))
            for item in (value if isinstance(value, list) else [value])
        ]
    if kind == "integer" and isinstance(value, float) and value == int(value):
        return int(value)
    if kind == "string" and isinstance(value, (int, float)):
        value = str(value)
    if isinstance(value, str) and "enum" in schema:
        return _nearest(value, [option for option in schema["enum"] if isinstance(option, str)]) or value
    return value


def _parsed(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError:
        return text

"""A grammar under which every Python-style call fits its tool."""

import json
from typing import Any

import host
from action import must_call
from host import Json

_VALUES = r"""
STRING: /"([^"\\\x00-\x1f]|\\["\\nt])*"/
INTEGER: /-?(0|[1-9][0-9]{0,17})/
NUMBER: INTEGER /(\.[0-9]{1,12})?(e[-+]?[0-9]{1,3})?/
BOOLEAN: "True" | "False"
anything: STRING | NUMBER | BOOLEAN | "[" (anything (", " anything)*)? "]" | mapping
mapping: "{" (STRING ": " anything (", " STRING ": " anything)*)? "}"
"""
_RULES = {"string": "STRING", "integer": "INTEGER", "number": "NUMBER", "boolean": "BOOLEAN"}


def constraint(tools: list[Json], turns: list[Json]) -> str | None:
    """Calls with the right names and types, or else an answer."""
    if not tools:
        return None
    calls = " | ".join(
        [f'{json.dumps(t["name"] + "(")} {_fields(t["parameters"], "{}=")} ")"' for t in tools]
    )
    start = "call" if host.SETTINGS["calls_per_turn"] == 1 else r'call ("\n" call)*'
    if not must_call(tools, turns):
        start += ' | "Answer:" /(?s:.+)/'
    return f"start: {start}\ncall: {calls}{_VALUES}"


def _fields(schema: Json, label: str) -> str:
    """The required fields in order, then any of the optional ones in order."""
    required = schema.get("required", [])
    rules = {
        name: f"{json.dumps(label.replace('{}', name))} {_rule(inner)}"
        for name, inner in schema.get("properties", {}).items()
    }
    needed = [rule for name, rule in rules.items() if name in required]
    optional = [rule for name, rule in rules.items() if name not in required]
    if needed:
        return _with_any_of(' ", " '.join(needed), optional)
    choices = [_with_any_of(first, optional[index + 1 :]) for index, first in enumerate(optional)]
    return f"({' | '.join(choices)})?" if choices else ""


def _with_any_of(first: str, optional: list[str]) -> str:
    return " ".join([first] + [f'(", " {rule})?' for rule in optional])


def _rule(schema: Json) -> str:
    kind = schema.get("type")
    if "enum" in schema and kind != "array":
        return "(" + " | ".join([_exactly(option) for option in schema["enum"]]) + ")"
    if "anyOf" in schema:
        return "(" + " | ".join([_rule(option) for option in schema["anyOf"]]) + ")"
    if kind == "array":
        item = _rule(schema.get("items", {}))
        return f'("[" ({item} (", " {item})*)? "]")'
    if kind == "object":
        return '("{" ' + _fields(schema, '"{}": ') + ' "}")' if schema.get("properties") else "mapping"
    return '"None"' if kind == "null" else _RULES.get(str(kind), "anything")


def _exactly(value: Any) -> str:
    text = json.dumps(value, ensure_ascii=False) if isinstance(value, str) else repr(value)
    return json.dumps(text, ensure_ascii=False)

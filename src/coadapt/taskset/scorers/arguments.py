"""Whether one argument's value is among those allowed."""

import re
from typing import Any, Literal

from coadapt.taskset.references import is_options

Mismatch = Literal["type", "value"] | None

_KINDS = {"string": str, "integer": int, "number": float, "boolean": bool, "array": list, "object": dict}


def bfcl_fault(value: Any, allowed: list[Any], schema: dict[str, Any]) -> Mismatch:
    """Check a value as BFCL's AST checker for Python does, quirks included, so that scores are comparable.

    If the allowed values are not of the declared type, they stand for a variable's name. Then either type
    passes, and the value must be exactly equal.
    """
    declared = _kind(schema)
    items = _kind(schema["items"]) if declared is list and isinstance(schema.get("items"), dict) else None
    if declared is float and type(value) is int and abs(value) < 1e300:
        value = float(value)
    listed = _listed_kind(allowed)
    if type(value) not in (declared, listed) or (
        type(value) is list and not _items_fit(value, allowed, items)
    ):
        return "type"
    if listed not in (None, declared) or declared not in (str, list, dict):
        matches = value in allowed
    elif declared is dict:
        matches = any(_object_matches(value, option) for option in allowed)
    elif declared is str:
        matches = _loose(value) in map(_loose, allowed)
    else:
        same = _object_matches if items is dict else lambda item, other: _loose(item) == _loose(other)
        lists = (option for option in allowed if isinstance(option, list | str) and len(option) == len(value))
        matches = any(all(map(same, value, option)) for option in lists)
    return None if matches else "value"


def plain_fault(value: Any, right: Any) -> Mismatch:
    """Compare as JSON, in which 1 equals 1.0 but not `true`. Text may differ in case and spacing."""
    if _json_kind(value) is not _json_kind(right):
        return "type"
    if isinstance(value, dict):
        matches = value.keys() == right.keys() and not any(plain_fault(value[k], right[k]) for k in right)
    elif isinstance(value, list):
        matches = len(value) == len(right) and not any(map(plain_fault, value, right))
    elif isinstance(value, str):
        matches = value.casefold().split() == right.casefold().split()
    else:
        matches = value == right
    return None if matches else "value"


def _json_kind(value: object) -> type:
    return float if type(value) is int else type(value)


def _kind(schema: dict[str, Any]) -> type:
    """BFCL checks a parameter of type `any`, which has no type in JSON Schema, as a string."""
    return _KINDS.get(str(schema.get("type")), str)


def _listed_kind(allowed: list[Any]) -> type | None:
    return next((type(option) for option in allowed if option != ""), None)


def _items_fit(value: Any, allowed: list[Any], items: type | None) -> bool:
    return items is None or any(
        not isinstance(option, list) or all(type(item) in (items, _listed_kind(option)) for item in value)
        for option in allowed
    )


def _object_matches(value: Any, allowed: Any) -> bool:
    if not (isinstance(value, dict) and isinstance(allowed, dict)):
        return False
    if not is_options(allowed):
        allowed = {
            key: options if isinstance(options, list) else [options] for key, options in allowed.items()
        }
    given = all(_loose(item) in map(_loose, allowed.get(key, ())) for key, item in value.items())
    return given and all(key in value or "" in options for key, options in allowed.items())


def _loose(value: Any) -> Any:
    """Text without its case, spaces and `,./-_*^`, and with one kind of quote."""
    return re.sub(r"[ ,./\-_*^]", "", value).lower().replace("'", '"') if isinstance(value, str) else value

"""JSON values as Cedar sees them. Cedar has no floats, no null and only 64-bit integers."""

from decimal import ROUND_UP, Decimal
from typing import Any

from coadapt_kernel.tools import options, properties
from coadapt_kernel.wire import Json, compact

LONG: Json = {"type": "Long"}
STRING: Json = {"type": "String"}
BOOLEAN: Json = {"type": "Boolean"}
DECIMAL: Json = {"type": "Extension", "name": "decimal"}
STRINGS: Json = {"type": "Set", "element": STRING}
_SCALARS = {"integer": LONG, "number": DECIMAL, "string": STRING, "boolean": BOOLEAN}
_LARGEST = 2**63 - 1


def record(attributes: Json) -> Json:
    return {"type": "Record", "attributes": attributes}


def type_of(schema: Json) -> Json:
    """The Cedar type for a JSON Schema. What has no single type is seen as its JSON text."""
    given = [option for option in options(schema) if option.get("type") != "null"]
    kinds = {option.get("type") for option in given}
    if kinds == {"integer", "number"}:
        return DECIMAL
    kind = kinds.pop() if len(kinds) == 1 else None
    if kind in _SCALARS:
        return _SCALARS[kind]
    if kind == "array" and len(given) == 1 and isinstance(given[0].get("items"), dict):
        return {"type": "Set", "element": type_of(given[0]["items"])}
    if kind == "object" and len(given) == 1 and given[0].get("properties"):
        return record_of(given[0])
    return STRING


def record_of(schema: Json) -> Json:
    """An attribute that can be null or left out is optional, so that a rule must test it with `has`."""
    attributes = {}
    for name, part in properties(schema).items():
        given = name in schema.get("required", ()) or part.get("default") is not None
        nullable = any(option.get("type", "null") == "null" for option in options(part))
        attributes[name] = type_of(part) | {"required": given and not nullable}
    return record(attributes)


def value_of(value: Any, kind: Json) -> Any:
    """`value` in Cedar's JSON. Only the schema's keys pass, so an agent cannot forge an entity."""
    match kind["type"]:
        case "String":
            return (value if isinstance(value, str) else compact(value)).encode(errors="replace").decode()
        case "Long":
            return clamp(value)
        case "Extension":
            return {"__extn": {"fn": "decimal", "arg": f"{Decimal(scaled(value, 4)).scaleb(-4):f}"}}
        case "Set":
            return [value_of(item, kind["element"]) for item in value if item is not None]
        case "Record":
            parts = kind["attributes"].items()
            return {name: value_of(value[name], part) for name, part in parts if value.get(name) is not None}
    return value


def scaled(number: float, places: int) -> int:
    """`number` times 10^places, rounded away from zero: 100.001 is more than 10,000 cents."""
    return clamp(int(Decimal(repr(number)).scaleb(places).to_integral_value(ROUND_UP)))


def clamp(number: int) -> int:
    return max(-_LARGEST, min(number, _LARGEST))

"""The fields of a settings class as the keys of a TOML table, with their types in TOML's own words."""

import json
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Literal, Union, get_args, get_origin

from pydantic import BaseModel
from pydantic.fields import FieldInfo

from tools.reference.docstrings import describe_field

HEADER = ("Key", "Type", "Default", "Meaning")

_LONGEST_DEFAULT = 80
_BOUNDS = {"gt": "above", "ge": "at least", "lt": "below", "le": "at most"}
_WORDS: dict[type, str] = {
    bool: "boolean",
    int: "integer",
    float: "number",
    str: "string",
    Path: "path",
    re.Pattern: "regular expression",
    Mapping: "table",
    BaseModel: "table",
}


def row(kind: type[BaseModel], name: str, type_text: str = "") -> list[str]:
    """One field's cells under `HEADER`. `type_text` replaces the type that its annotation gives."""
    field = kind.model_fields[name]
    type_text = type_text or _type(field.annotation) + _bounds(field.metadata)
    return [f"`{name}`", type_text, _default(field), describe_field(kind, name)]


def records_in(annotation: object) -> list[type[BaseModel]]:
    """The pydantic classes that an annotation names."""
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return [annotation]
    return [kind for argument in get_args(annotation) for kind in records_in(argument)]


def toml(value: object) -> str:
    """A value as it is written on one line of a TOML file."""
    if isinstance(value, BaseModel):
        return toml(value.model_dump(mode="json", exclude_none=True))
    if isinstance(value, Mapping):
        pairs = [f"{key if key.isidentifier() else toml(key)} = {toml(item)}" for key, item in value.items()]
        return f"{{ {', '.join(pairs)} }}" if pairs else "{}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(toml, value))}]"
    return json.dumps(value.pattern if isinstance(value, re.Pattern) else value, ensure_ascii=False)


def _default(field: FieldInfo) -> str:
    if field.is_required():
        return "required"
    default = field.get_default(call_default_factory=True)
    if default is None or default in ((), {}, ""):
        return ""
    return f"`{text}`" if len(text := toml(default)) <= _LONGEST_DEFAULT else "built in"


def _type(annotation: object) -> str:
    origin, arguments = get_origin(annotation) or annotation, get_args(annotation)
    if origin is Annotated:
        return _type(arguments[0]) + _bounds(arguments[1:])
    if origin is Literal:
        return " or ".join(f"`{toml(value)}`" for value in arguments)
    if origin in (Union, UnionType):
        return " or ".join(dict.fromkeys(_type(option) for option in arguments if option is not NoneType))
    if not isinstance(origin, type):
        return "any value"
    if issubclass(origin, tuple | list):
        items = arguments or tuple(origin.__annotations__.values())
        if origin is list or items[-1] is ...:
            return f"list of ({item})" if " or " in (item := _type(items[0])) else f"list of {item}"
        return f"[{', '.join(map(_type, items))}]"
    return next(word for kind, word in _WORDS.items() if issubclass(origin, kind))


def _bounds(metadata: Iterable[object]) -> str:
    limits = [limit for item in metadata for limit in getattr(item, "metadata", [item])]
    found = [
        f"{words} {value:,}"
        for key, words in _BOUNDS.items()
        for limit in limits
        if (value := getattr(limit, key, None)) is not None
    ]
    return f" ({', '.join(found)})" if found else ""

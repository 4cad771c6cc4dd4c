"""Reads untrusted JSON. Whatever it returns can be validated, hashed and written out again."""

import json
import math
import re
from itertools import chain

from pydantic import JsonValue

from coadapt.core.record import JsonObject

MAX_DEPTH = 64
_NESTS = (dict, list)
_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(f"{text} is not a JSON number")
    return number


# Not strict, because models put raw line breaks in strings.
_DECODER = json.JSONDecoder(parse_float=_finite, parse_constant=_finite, strict=False)


def read_value(text: str, start: int = 0) -> tuple[JsonValue, int]:
    """The value at `start` and the index after it, or `(None, start)` where there is none."""
    try:
        value, end = _DECODER.raw_decode(text, start)
    except (ValueError, RecursionError):
        return None, start
    if too_deep(value):
        return None, start
    if _SURROGATE.search(text, start, end):
        # Half of a surrogate pair is valid JSON, but has no UTF-8 form to store or tokenise.
        value = json.loads(json.dumps(value, ensure_ascii=False).encode(errors="replace"))
    return value, end


def read_object(text: str) -> JsonObject | None:
    """The object that is the whole of `text`, if it is one."""
    value, end = read_value(text := text.strip())
    return value if isinstance(value, dict) and end == len(text) else None


def read_arguments(value: JsonValue) -> JsonObject | str:
    """A call's arguments as an object, whether or not they came encoded; as text if they are no object."""
    if value is None or isinstance(value, dict):
        return value or {}
    if not isinstance(value, str):
        return json.dumps(value, ensure_ascii=False)
    found = read_object(value.strip() or "{}")
    return value if found is None else found


def write_arguments(arguments: JsonObject | str) -> str:
    """A call's arguments as JSON text, encoded once."""
    return arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False)


def as_object(arguments: JsonObject | str) -> JsonObject:
    """A call's arguments where only an object will do. Malformed ones are kept, under a key that says so."""
    read = read_arguments(arguments)
    return {"malformed_arguments": read} if isinstance(read, str) else read


def too_deep(value: object) -> bool:
    """Whether lists and objects nest more than `MAX_DEPTH` deep."""
    level = [value]
    for _ in range(MAX_DEPTH + 1):
        nests = [v.values() if isinstance(v, dict) else v for v in level if isinstance(v, _NESTS)]
        if not nests:
            return False
        level = list(chain.from_iterable(nests))
    return True

"""Reads rows from JSON: a list, one value on each line, or a list inside an object."""

import ast
import base64
import io
import itertools
import json
import math
import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from pydantic import JsonValue

from coadapt.core.errors import BadInput
from coadapt.core.media import Media, type_of
from coadapt.core.record import JsonObject
from coadapt.taskset.limits import MAX_DEPTH, MAX_ROWS, MAX_VALUES, check_size, too_many
from coadapt.taskset.row import Row, plain_name

_MAX_LITERAL = 100_000
"""The longest cell that is parsed as a Python literal. Python's parser takes 1 KB for each value."""

_GAP = re.compile(r"(?:[\s,\x1e]+|(?:#|//)[^\n]*)*+")
_UP_TO_A_LAST_COMMA = re.compile(r'((?:[^",]++|"(?:[^"\\]++|\\.)*+"?|,(?!\s*[\]}]))*+),?', re.DOTALL)
_TO_NEXT_VALUE = r'(?:[^",\[{#/]++|"(?:[^"\\]++|\\.)*+"|[#/][^\n]*+)*+[,\[{]'
_TOO_MANY_VALUES = re.compile(rf"(?:{_TO_NEXT_VALUE}){{{MAX_VALUES + 1}}}+", re.DOTALL)
_SURROGATE = re.compile("[\ud800-\udfff]")
_WRAPPERS = {"data", "tasks", "rows", "examples", "items", "records", "questions", "samples", "instances"}
_PARTS_OF_A_ROW = {"input", "question", "prompt", "instruction", "messages", "conversations", "conversation"}
_PARTS_OF_A_ROW |= {"contents", "chosen", "vars", "traceid"}
_FOR_EVERY_ROW = {"system", "systemprompt", "instructions", "context", "passage", "taskprefix"}


def looks_like_json(text: str, path: Path) -> bool:
    start = _skip(text, 0)
    if path.suffix.lower() in {".json", ".jsonl", ".ndjson"}:
        return text.startswith(("{", "["), start)
    return re.compile(r'\{\s*"|\[\s*[{\[]').match(text, start) is not None


def json_rows(text: str, path: Path) -> list[Row]:
    _check_values(text, path)
    try:
        values = list(itertools.islice(_values(text, path), MAX_ROWS + 1))
    except BadInput:  # A trailing comma is the most common mistake, and is safe to remove.
        text = _UP_TO_A_LAST_COMMA.sub(r"\1 ", text)
        values = list(itertools.islice(_values(text, path), MAX_ROWS + 1))
    check_size(path, rows=len(values))
    if len(values) == 1 and (items := _unwrap(values[0][1])) is not None:
        check_size(path, rows=len(items))
        values = [(f"{path}, item {number}", item) for number, item in enumerate(items, 1)]
    rows = []
    for where, value in values:
        if isinstance(value, list) and value and all(isinstance(v, dict) and "role" in v for v in value):
            value = {"messages": value}
        if not isinstance(value, dict):
            raise BadInput(f'{where}: expected an object such as {{"input": "...", "reference": "..."}}.')
        if value:
            rows.append(Row(where, value))
    return rows


def json_value(value: object, where: str, depth: int = 0) -> JsonValue:
    """Convert `value` to JSON data. NaN becomes None, because pandas uses it for an empty cell.

    An image, a recording or a PDF becomes a data URL.
    """
    if depth > MAX_DEPTH:
        raise _too_deep(where)
    match value:
        case str():
            return value if value.isascii() else _SURROGATE.sub("\ufffd", value)
        case float() if not math.isfinite(value):
            return None if math.isnan(value) else str(value)
        case None | int() | float():
            return value
        case dict():
            return {str(json_value(k, where)): json_value(v, where, depth + 1) for k, v in value.items()}
        case list() | tuple():
            return [json_value(item, where, depth + 1) for item in value]
        case bytes():
            return _data_url(value, kind) if (kind := type_of(value)) else value.decode("utf-8", "replace")
        case Media():
            return value.url or {"bytes": _data_url(value.data, value.type), "path": value.name}
        case set() | frozenset():
            return sorted((json_value(item, where, depth + 1) for item in value), key=str)
    if hasattr(value, "tolist"):  # An array or a scalar of NumPy or torch.
        return json_value(value.tolist(), where, depth + 1)
    if hasattr(value, "getbands"):  # An image of Pillow.
        return _data_url(_png(value), "image/png")
    if " at 0x" in str(value):  # Its text is only its address in memory.
        raise BadInput(f"{where} holds a {type(value).__name__}. Turn it into text, or drop its column.")
    return str(value)


def _data_url(data: bytes, kind: str) -> str:
    return f"data:{kind};base64,{base64.b64encode(data).decode()}"


def _png(image: Any) -> bytes:
    file = io.BytesIO()
    (image if image.mode in ("1", "L", "P", "RGB", "RGBA") else image.convert("RGBA")).save(file, "PNG")
    return file.getvalue()


def embedded(cell: JsonValue, where: str) -> JsonValue:
    """Parse a text cell that holds a list or an object, as JSON or a Python literal. Others are unchanged."""
    if not (isinstance(cell, str) and cell.lstrip().startswith(("[", "{"))):
        return cell
    _check_values(cell, where)
    for parse in (json.loads, ast.literal_eval) if len(cell) <= _MAX_LITERAL else (json.loads,):
        try:
            return json_value(parse(cell.strip()), where)
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            continue
    return cell


def _check_values(text: str, where: Path | str) -> None:
    """Limit the values in JSON text without parsing it. Each one follows a comma or an opening bracket."""
    if len(text) > MAX_VALUES and sum(map(text.count, ",[{")) > MAX_VALUES and _TOO_MANY_VALUES.match(text):
        raise too_many("values", MAX_VALUES, where)


def _values(text: str, path: Path) -> Iterator[tuple[str, JsonValue]]:
    """Yield the location and the value of each top-level value. One may span many lines."""
    decoder = json.JSONDecoder(strict=False, object_pairs_hook=_object)
    line, counted, start = 1, 0, _skip(text, 0)
    while start < len(text):
        line, counted = line + text.count("\n", counted, start), start
        where = f"{path}, line {line}"
        try:
            value, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            # If a row of JSON Lines is cut short, the parser fails only on a later line.
            spot = f"line {error.lineno}, column {error.colno}"
            place = f"{where}: the value that starts here breaks at" if error.lineno > line else f"{path},"
            raise BadInput(f"{place} {spot}: not valid JSON ({error.msg}). Mend or remove it.") from None
        except RecursionError:
            raise _too_deep(where) from None
        except ValueError as error:
            raise BadInput(f"{where}: {error}.") from None
        yield where, json_value(value, where)
        start = _skip(text, end)


def _object(pairs: list[tuple[str, JsonValue]]) -> JsonObject:
    found = dict(pairs)
    if len(found) < len(pairs):
        for key, value in pairs:
            if json.dumps(found[key]) != json.dumps(value):
                raise ValueError(f"an object gives the key {key!r} two values. Keep one")
    return found


def _unwrap(document: JsonValue) -> list[JsonValue] | None:
    """Return the rows inside a single JSON value, or None if the value is itself one row."""
    if not isinstance(document, dict):
        return document if isinstance(document, list) else None
    if (by_column := _from_columns(document)) is not None:
        return by_column
    if any(plain_name(key) in _PARTS_OF_A_ROW for key in document):
        return None
    if any(isinstance(document.get(key), dict) for key in ("inputs", "request")):
        return None
    lists = {key: value for key, value in document.items() if isinstance(value, list) and _all_objects(value)}
    likely = [key for key in lists if plain_name(key) in _WRAPPERS] or list(lists)
    if len(likely) == 1:
        shared = {
            key: value for key, value in document.items() if plain_name(key) in _FOR_EVERY_ROW and value
        }
        return [{**shared, **row} for row in lists[likely[0]] if isinstance(row, dict)]
    if len(document) > 1 and _all_objects(document.values()):
        return [{"id": key, **row} for key, row in document.items() if isinstance(row, dict)]
    return None


def _from_columns(document: dict[str, Any]) -> list[JsonValue] | None:
    """Return the rows of a table stored by column, as equal lists or keyed by row number as in pandas."""
    columns = list(document.values())
    if _all_objects(columns) and all(column.keys() == columns[0].keys() for column in columns):
        if not (columns[0] and all(key.isdigit() for key in columns[0])):
            return None
        columns = [[column[key] for key in columns[0]] for column in columns]
    if not (columns and all(isinstance(c, list) and len(c) == len(columns[0]) for c in columns)):
        return None
    if all(map(_all_objects, columns)):
        return None
    return [dict(zip(document, cells, strict=True)) for cells in zip(*columns, strict=True)]


def _all_objects(values: Collection[object]) -> bool:
    return bool(values) and all(isinstance(value, dict) for value in values)


def _skip(text: str, start: int) -> int:
    gap = _GAP.match(text, start)
    return gap.end() if gap else start


def _too_deep(where: str) -> BadInput:
    return BadInput(f"{where}: values are nested over {MAX_DEPTH} deep, the limit. Flatten them.")

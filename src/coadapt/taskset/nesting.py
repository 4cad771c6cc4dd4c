"""Flattens rows and columns that are nested inside a cell."""

from collections.abc import Iterator
from pathlib import Path

from pydantic import JsonValue

from coadapt.core.record import JsonObject
from coadapt.taskset.chats import is_chat
from coadapt.taskset.columns import Columns, usual_columns
from coadapt.taskset.documents import embedded
from coadapt.taskset.layout import column_names
from coadapt.taskset.limits import check_size
from coadapt.taskset.names import ENVELOPES, USUAL, envelope_of, key
from coadapt.taskset.row import Row, plain_name


def flattened(rows: list[Row], given: Columns, path: Path | str) -> list[Row]:
    """Flatten nested rows.

    In `given`, `a.b` names the key `b` of the object in `a`, and `a` keeps it whole.
    """
    named, whole = given.names, {plain_name(name) for name in given.names}
    while True:
        present = column_names(rows)
        asked_for = (c for c in present if any(n.startswith(f"{c}.") and n not in present for n in named))
        envelopes = (c for c in present if plain_name(c) not in whole and _is_envelope(c, present, rows))
        if column := next((c for c in (*asked_for, *envelopes) if _objects(c, rows)), None):
            rows = [_opened(row, column) for row in rows]
        elif column := _column_of_rows(present, rows, given):
            check_size(path, values=sum(len(row.cells) * len(_items(row, column)) for row in rows))
            rows = [inner for row in rows for inner in _inner_rows(row, column)]
        else:
            return rows
        check_size(path, rows=len(rows), columns=len(column_names(rows)))


def _objects(column: str, rows: list[Row]) -> list[JsonObject]:
    """Return a column's non-empty cells if all are objects or their JSON text, and otherwise nothing."""
    found = []
    for row in rows:
        if isinstance(cell := embedded(row.cells.get(column), row.where), dict):
            found.append(cell)
        elif cell not in (None, ""):
            return []
    return found


def _is_envelope(column: str, present: list[str], rows: list[Row]) -> bool:
    """Whether the input is nested inside this column, instead of being in another column."""
    if column.removeprefix(envelope_of(column)).lower() not in ENVELOPES:
        return False
    if any(key(name) in USUAL["input"][0] for name in present if name != column):
        return False
    if not (objects := _objects(column, rows)) or is_chat([objects[0]]):
        return False
    keys = {plain_name(name) for name in objects[0]}
    if isinstance(rows[0].cells.get(column), str):  # JSON text may itself be the agent's input.
        return bool(keys & (USUAL["input"][0] | USUAL["input"][3]))
    return key(column) in {"inputs", "vars"} or bool(usual_columns("input", list(keys)))


def _opened(row: Row, column: str) -> Row:
    cells = dict(row.cells)
    if isinstance(inner := embedded(cells.pop(column, None), row.where), dict):
        cells |= {f"{column}.{name}": value for name, value in inner.items()}
    return Row(row.where, cells)


def _column_of_rows(present: list[str], rows: list[Row], given: Columns) -> str | None:
    """Find the column with a nested list of questions, as in SQuAD, if the rows have no input themselves."""
    missing = set(map(plain_name, given.inputs)) - set(map(plain_name, present))
    if usual_columns("input", present) or (given.inputs and not missing):
        return None
    return next((name for name in present if _holds_questions(rows[0].cells.get(name))), None)


def _holds_questions(cell: JsonValue) -> bool:
    if not (isinstance(cell, list) and cell and isinstance(cell[0], dict)):
        return False
    return any(key(name) in USUAL["input"][0] or _holds_questions(value) for name, value in cell[0].items())


def _items(row: Row, column: str) -> list[JsonValue]:
    cell = row.cells.get(column)
    return cell if isinstance(cell, list) else [cell]


def _inner_rows(row: Row, column: str) -> Iterator[Row]:
    shared = {name: cell for name, cell in row.cells.items() if name != column}
    for number, item in enumerate(_items(row, column), 1):
        yield Row(f"{row.where}, {column} {number}", shared | item if isinstance(item, dict) else shared)

"""Reads promptfoo's assertions. Those that compare text become references."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from pydantic import JsonValue

from coadapt.core.task import Task
from coadapt.taskset.columns import Columns, UnclearColumns
from coadapt.taskset.row import Row

_CONTAINS = ("contains", "icontains", "contains-any", "icontains-any")
_READ = ("equals", *_CONTAINS)
_COLUMN = re.compile(r"__expected\d*|assert")
_SPELLED = re.compile(
    r"(?P<type>[a-z]+(?:-[a-z0-9]+)*)(?:\([\d.]+\))?:(?<!http:)(?<!https:)(?P<value>.*)"
    r"|(?P<bare>(?:not-)?(?:(?:is|contains|context|answer)-[a-z-]+|moderation|guardrails))",
    re.DOTALL,
)
_UNMISTAKABLE = re.compile(r"(?:not-)?(?:icontains|i?contains-a(?:ny|ll)|llm-rubric):")
_OWN_SCORER = {"To check them with a scorer of your own, from `task.extra`": Columns(reference="")}


class Assertion(NamedTuple):
    type: str
    value: JsonValue


def assertion_columns(present: Iterable[str]) -> list[str]:
    return [name for name in present if _COLUMN.fullmatch(name)]


def holds_assertions(column: str, rows: list[Row]) -> bool:
    cells = (row.cells.get(column) for row in rows)
    is_spelled = any(isinstance(cell, str) and _UNMISTAKABLE.match(cell) for cell in cells)
    return is_spelled or bool(assertion_columns([column]))


def read_assertion(row: Row, column: str) -> Assertion | None:
    """Return the row's one assertion. One that no built-in scorer can check is an error that names it."""
    columns = dict.fromkeys([column, *assertion_columns(row.cells)])
    found = [assertion for name in columns for assertion in _assertions(row.cells.get(name))]
    if unknown := [a.type for a in found if a.type not in _READ]:
        problem = f"the assertion {unknown[0]!r} is not read. Those that are: {', '.join(_READ)}"
    elif len(found) > 1:
        problem = f"a task takes one assertion, and this has {' and '.join(repr(a.type) for a in found)}"
    elif found and re.search(r"\{\{|^file://", str(found[0].value)):
        problem = f"the assertion {found[0].type!r} takes its value from a template or a file"
    else:
        return found[0] if found else None
    raise UnclearColumns(f"{row.where}: {problem}.", _OWN_SCORER)


def check_one_scorer(tasks: Sequence[Task], path: Path | str) -> None:
    kinds = {str(task.extra.get("assertion", "equals")) for task in tasks if task.reference is not None}
    if "equals" in kinds and len(kinds) > 1:
        problem = f"the assertions 'equals' and {min(kinds - {'equals'})!r} need different scorers"
        raise UnclearColumns(f"{path}: {problem}, and a project has one. Use one of them.", _OWN_SCORER)


def asks_for_contains(tasks: Sequence[Task]) -> bool:
    """Whether the references came from `contains` assertions."""
    return any(task.extra.get("assertion") in _CONTAINS for task in tasks)


def _assertions(cell: JsonValue) -> list[Assertion]:
    match cell:
        case list():
            return [assertion for item in cell for assertion in _assertions(item)]
        case dict():
            changed = " with a transform" if cell.get("transform") else ""
            return [Assertion(f"{cell.get('type')}{changed}", cell.get("value"))]
        case str() if found := _SPELLED.fullmatch(cell.strip()):
            kind, value = found["type"] or found["bare"], (found["value"] or "").strip()
            several: list[JsonValue] = [part.strip() for part in value.split(",")]
            return [Assertion(kind, several if kind.endswith("-any") else value)]
        case str():
            return [Assertion("equals", cell.strip())] if cell.strip() else []
    return [] if cell is None else [Assertion("equals", cell)]

"""Langfuse's traces, observations and scores, from its blob storage export, its tables or its API."""

import json
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from coadapt.taskset.documents import embedded
from coadapt.taskset.row import Row, plain_name
from coadapt.taskset.traces.spans import Kind, Mark, Span, fields_of, seconds_of

_KINDS: dict[str, Kind] = {"GENERATION": "model", "TOOL": "tool"}
_OF_A_TRACE = {"projectid", "htmlpath", "bookmarked", "observations"}


def recognises(row: Row) -> bool:
    names = set(map(plain_name, row.cells))
    is_trace = {"id", "timestamp"} <= names and bool(names & _OF_A_TRACE)
    is_download = isinstance(row.cells.get("trace"), dict) and "observations" in names
    return (
        is_trace
        or is_download
        or {"traceid", "type", "starttime"} <= names
        or {"traceid", "datatype"} <= names
    )


def read(row: Row) -> Iterator[Span | Mark]:
    fields = fields_of(row)
    inner = [
        fields.get("trace"),
        *(embedded(fields.get(key), row.where) for key in ("observations", "scores")),
    ]
    for part in (one for its in inner for one in (its if isinstance(its, list) else [its])):
        if isinstance(part, dict):  # A list of traces gives only their parts' ids.
            yield from read(Row(row.where, {"traceId": fields.get("traceid", fields.get("id"))} | part))
    if "datatype" in fields:
        if "traceid" in fields:  # A score may be for a whole session.
            yield _mark(fields, row.where)
    elif "id" in fields:
        yield _span(fields, row.where)


def _span(fields: dict[str, Any], where: str) -> Span:
    is_observation = "starttime" in fields
    kind = _KINDS.get(fields.get("type", "")) or (None if "parentobservationid" in fields else "agent")
    asked = _payload(fields.get("input"), where)
    return Span(
        where,
        str(fields["traceid" if is_observation else "id"]),
        kind,
        seconds_of(fields["starttime" if is_observation else "timestamp"], where),
        name=str(fields.get("name", "")),
        input=asked,
        output=_payload(fields.get("output"), where),
        tools=asked.get("tools") if isinstance(asked, dict) and kind == "model" else None,
        failed=fields.get("level") == "ERROR",
        user=str(fields.get("userid", "")),
        conversation=str(fields.get("sessionid", "")),
    )


def _mark(fields: dict[str, Any], where: str) -> Mark:
    trace, name, comment = (str(fields.get(key, "")) for key in ("traceid", "name", "comment"))
    value = fields.get("value")
    text = fields.get("stringvalue", value)
    if fields["datatype"] == "CORRECTION":
        return Mark(trace, name, comment=comment, correction=_payload(text, where) or None)
    if fields["datatype"] == "TEXT":
        return Mark(trace, name, comment=comment or str(text or ""))
    # A category's value is only its index.
    return Mark(trace, name, text if fields["datatype"] == "CATEGORICAL" else value, comment)


def _payload(cell: Any, where: str) -> Any:
    """An input or an output. An export holds it as JSON, so a text may be in quotes."""
    if isinstance(cell, str) and cell.startswith('"'):
        with suppress(ValueError):
            cell = json.loads(cell).encode(errors="replace").decode()
    return embedded(cell, where)

"""LangSmith's runs and feedback, from its bulk export or its SDK."""

from collections.abc import Iterator
from typing import Any

from coadapt.taskset.row import Row, plain_name
from coadapt.taskset.traces.spans import Kind, Mark, Span, fields_of, nested, seconds_of

_KINDS: dict[str, Kind] = {"llm": "model", "tool": "tool"}
_THREADS = ("thread_id", "session_id", "conversation_id")
"""Keys of a run's metadata. Its own `session_id` names the tracing project."""


def recognises(row: Row) -> bool:
    names = set(map(plain_name, row.cells))
    return {"id", "runtype", "starttime"} <= names or {"runid", "key", "score"} <= names


def read(row: Row) -> Iterator[Span | Mark]:
    fields, where = fields_of(row), row.where
    trace = str(fields.get("traceid") or fields.get("runid") or fields["id"])
    if "key" in fields:
        value, comment = fields.get("score", fields.get("value")), str(fields.get("comment", ""))
        yield Mark(trace, str(fields["key"]), value, comment, nested(fields.get("correction"), where))
        return
    yield _span(fields, trace, where)
    for name, stats in (nested(fields.get("feedbackstats"), where) or {}).items():
        if stats:  # Parquet gives each row the keys of all rows.
            yield Mark(trace, name, stats.get("avg"), "\n".join(filter(None, stats.get("comments") or ())))
    for child in fields.get("childruns") or ():
        yield from read(Row(where, child | {"trace_id": trace}))


def _span(fields: dict[str, Any], trace: str, where: str) -> Span:
    extra, asked = (nested(fields.get(key), where) or {} for key in ("extra", "inputs"))
    metadata = extra.get("metadata") or {}
    return Span(
        where,
        trace,
        _KINDS.get(fields["runtype"]) or (None if "parentrunid" in fields else "agent"),
        seconds_of(fields["starttime"], where),
        name=str(fields.get("name", "")),
        input=asked,
        output=nested(fields.get("outputs"), where),
        tools=(extra.get("invocation_params") or asked).get("tools") if fields["runtype"] == "llm" else None,
        failed="error" in fields,
        user=str(metadata.get("user_id") or ""),
        conversation=next((str(metadata[key]) for key in _THREADS if metadata.get(key)), ""),
    )

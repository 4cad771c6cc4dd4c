"""OpenTelemetry's spans, as OTLP's JSON or as its Python SDK prints them, with the GenAI attributes."""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from coadapt.taskset.row import Row
from coadapt.taskset.traces.spans import Kind, Mark, Span, nested, seconds_of

Json = dict[str, Any]

_KINDS: dict[str, Kind] = {"invoke_agent": "agent", "invoke_workflow": "agent", "execute_tool": "tool"}
_ERRORS = (2, "STATUS_CODE_ERROR", "ERROR")
_NUMBERED = re.compile(r"gen_ai\.(prompt|completion)\.(\d+)\.(?:tool_calls\.(\d+)\.)?(\w+)")


def recognises(row: Row) -> bool:
    cells = row.cells
    is_span = "attributes" in cells and ("traceId" in cells or {"context", "start_time"} <= cells.keys())
    return is_span or "resourceSpans" in cells or "scopeSpans" in cells


def read(row: Row) -> Iterator[Span | Mark]:
    for span in _spans(row.cells):
        trace = str(span.get("traceId") or span["context"]["trace_id"]).removeprefix("0x")
        own, events = _attributes(span), list(map(_attributes, span.get("events") or ()))
        for found in (own, *events):
            if any(key.startswith("gen_ai.evaluation.") for key in found):
                yield _mark(trace, found)
        yield _span(
            row.where, trace, span, {key: its for found in (*events, own) for key, its in found.items()}
        )


def _spans(cells: Json) -> Iterator[Json]:
    if inner := next((key for key in ("resourceSpans", "scopeSpans", "spans") if key in cells), None):
        for part in cells[inner] or ():
            yield from _spans(part)
    elif "attributes" in cells or "traceId" in cells:
        yield cells


def _span(where: str, trace: str, span: Json, found: Json) -> Span:
    asked = nested(found.get("gen_ai.input.messages"), where) or _numbered(found, "prompt")
    if (
        isinstance(asked, list)
        and asked
        and (system := nested(found.get("gen_ai.system_instructions"), where))
    ):
        asked = [{"role": "system", "parts": system}, *asked]
    replied = nested(found.get("gen_ai.output.messages"), where) or _numbered(found, "completion")
    kind, status = _KINDS.get(found.get("gen_ai.operation.name", "")), span.get("status") or {}
    return Span(
        where,
        trace,
        kind or ("model" if asked else None),
        seconds_of(span.get("startTimeUnixNano") or span["start_time"], where),
        name=str(found.get("gen_ai.tool.name", "")),
        input=found.get("gen_ai.tool.call.arguments") if kind == "tool" else asked,
        # Several output messages are alternative choices.
        output=found.get("gen_ai.tool.call.result") if kind == "tool" else replied[:1],
        tools=found.get("gen_ai.tool.definitions"),
        failed=(status.get("code") or status.get("status_code")) in _ERRORS,
        user=str(found.get("user.id") or found.get("enduser.id") or ""),
        conversation=str(found.get("gen_ai.conversation.id") or found.get("session.id") or ""),
    )


def _mark(trace: str, found: Json) -> Mark:
    value = found.get("gen_ai.evaluation.score.value", found.get("gen_ai.evaluation.score.label"))
    name, comment = (str(found.get(f"gen_ai.evaluation.{key}", "")) for key in ("name", "explanation"))
    return Mark(trace, name or "score", value, comment)


def _numbered(found: Json, side: str) -> Any:
    """The messages in attributes such as `gen_ai.prompt.0.content`, which many instrumentations write."""
    messages, calls = defaultdict[int, Json](dict), defaultdict[tuple[int, int], Json](dict)
    for key, value in found.items():
        if (match := _NUMBERED.fullmatch(key)) and match[1] == side:
            (calls[int(match[2]), int(match[3])] if match[3] else messages[int(match[2])])[match[4]] = value
    for (index, _), call in sorted(calls.items()):
        messages[index].setdefault("tool_calls", []).append(call)
    role = "user" if side == "prompt" else "assistant"
    return [{"role": role} | message for _, message in sorted(messages.items())]


def _attributes(holder: Json) -> Json:
    given = holder.get("attributes") or {}
    return given if isinstance(given, dict) else {one["key"]: _value(one.get("value") or {}) for one in given}


def _value(value: Json) -> Any:
    match value:
        case {"arrayValue": array}:
            return list(map(_value, array.get("values", ())))
        case {"kvlistValue": pairs}:
            return _attributes({"attributes": pairs.get("values")})
        case {"intValue": number}:
            return int(number)
    return next(iter(value.values()), None)

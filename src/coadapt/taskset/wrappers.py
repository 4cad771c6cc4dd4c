"""Extracts the answer from a reference that is wrapped in a message, a span or a record of aliases."""

import re

from pydantic import JsonValue

from coadapt.core.errors import BadInput
from coadapt.core.record import JsonObject
from coadapt.taskset.cells import input_text
from coadapt.taskset.chats import is_chat, is_reply
from coadapt.taskset.columns import Columns, UnclearColumns
from coadapt.taskset.documents import embedded
from coadapt.taskset.names import key

_ANSWERS = {"answer", "answers", "output", "response", "completion", "result", "text", "content", "value"}
_ANSWERS |= {"groundtruth", "expected", "expectedoutput", "expectedanswer", "reference", "target", "message"}
_BESIDE = {
    "finishreason",
    "answerstart",
    "answerend",
    "style",
    "sources",
    "metadata",
    "reasoning",
    "explanation",
}
_ALWAYS_WRAPS = {"outputs", "answers", "answersspans", "rewardmodel"}
"""Columns whose object is never itself the answer."""


def unwrapped(cell: JsonValue, column: str, where: str) -> JsonValue:
    """Return the answer, several right answers, or the reply as a list of messages.

    An object that wraps nothing is itself the answer, as in an extraction task. So is JSON text, which a
    model may have to write, unless its column or its shape shows that it is a wrapper.
    """
    name = key(column)
    if isinstance(cell, str) and re.match(r"\{'\w+': array\(", cell):
        raise BadInput(f"{where}: {column!r} holds NumPy's print of an array. Export the file as JSON Lines.")
    value = embedded(cell, where)
    if (inner := _known_shape(value, where)) is not value:
        return inner
    if isinstance(value, list) and is_chat(value) and (value is cell or is_reply(value[-1])):
        return value
    if name in _ALWAYS_WRAPS:
        return _inside(value, column, where, is_wrapper=True)
    return cell if name == "reference" else _inside(cell, column, where, is_wrapper=False)


def _known_shape(value: JsonValue, where: str) -> JsonValue:
    """Unwrap a provider's reply or a known data set's record of answers. Other values are unchanged."""
    match value:
        case dict() if is_reply(value):
            return [value]
        case {"messages": list(turns)} if is_chat(turns):
            return turns
        case {"choices": [{"message": dict(turn)}, *_]} | {"candidates": [{"content": dict(turn)}, *_]}:
            return [turn]
        case {"text": list(texts), "answer_start": _}:  # SQuAD.
            return _alternatives(texts)
        case [{"type": "text", "text": _}, *_]:
            return input_text(value) or value
        case [{"text": _} as span, *_] if isinstance(value, list) and _is_span(span):
            return _alternatives([span.get("text") for span in value if isinstance(span, dict)])
        case {"value": str(text), "aliases": list(aliases)} | {"Value": str(text), "Aliases": list(aliases)}:
            return _alternatives([text, *aliases])  # TriviaQA.
        case {"spans": list(spans)} if isinstance(value, dict) and value.keys() & {"types", "number"}:
            return _drop_answer(value, spans, where)
    return value


def _is_span(item: JsonValue) -> bool:
    return isinstance(item, dict) and {key(name) for name in item} - _BESIDE == {"text"}


def _inside(value: JsonValue, column: str, where: str, is_wrapper: bool) -> JsonValue:
    if not isinstance(value, dict) or "calls" in value:
        return value
    keys = [name for name in value if key(name) not in _BESIDE and value[name] is not None]
    if len(keys) == 1 and (is_wrapper or key(keys[0]) in _ANSWERS):
        return unwrapped(value[keys[0]], keys[0], where)
    if is_wrapper and keys:
        fixes = {f"To use {name!r}": Columns(reference=f"{column}.{name}") for name in keys[:5]}
        raise UnclearColumns(f"{where}: cannot tell which key of {column!r} is the reference.", fixes)
    return value or None if is_wrapper else value


def _alternatives(texts: list[JsonValue]) -> JsonValue:
    distinct: list[JsonValue] = list(dict.fromkeys(str(text).strip() for text in texts if text is not None))
    return distinct[0] if len(distinct) == 1 else distinct or None


def _drop_answer(answer: JsonObject, spans: list[JsonValue], where: str) -> JsonValue:
    """Read an answer of the DROP data set, which is a number, a date or spans."""
    date = answer.get("date")
    day = " ".join(str(part) for part in date.values() if part) if isinstance(date, dict) else ""
    if isinstance(found := answer.get("number") or day or _alternatives(spans), list):
        raise UnclearColumns(
            f"{where}: the answer has several spans, and a reply may need all of them or any one.",
            {"To check them with a scorer of your own, from `task.extra`": Columns(reference="")},
        )
    return found

"""Repair of replies that are nearly right, before a user's program reads them."""

import ast
import difflib
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any

from coadapt.core.chat import Message, Tool, ToolCall
from coadapt.core.overlay import Overlay
from coadapt.models.json_text import read_arguments, read_object, read_value
from coadapt.taskset.scorers.text import mentions, words

_MARKED = re.compile(r"(?i)answer(?: is\b:?|\W{0,2}:)[ \t*]*(.+)")
_NUMBER = re.compile(r"(?<![\w.])-?\d+(?:,\d{3})*(?:\.\d+)?")
_MOST_TRIES = 64
"""How many opening braces of one reply are tried as the start of a call."""


def bare_answer(text: str, overlay: Overlay) -> str:
    """The part of `text` that the overlay takes for the answer, or all of it if there is none."""
    if overlay.extract != "all" and (marked := _MARKED.findall(text)):
        text = marked[-1].strip().removesuffix(".").strip("*`\"' ")
    if overlay.extract == "number" and (numbers := _NUMBER.findall(text)):
        text = numbers[-1].replace(",", "")
    said = words(text)
    named = [answer for answer in overlay.answers if mentions(said, words(answer))]
    longest = max(named, key=len, default=text)
    # "card not working" is part of "virtual card not working", so it does not count as a second answer.
    return longest if all(words(answer) in words(longest) for answer in named) else text


def with_mended_calls(message: Message, tools: Sequence[Tool]) -> Message:
    """Turn calls that were written as text into tool calls, and correct their names and argument types."""
    known = {tool.name: tool for tool in tools}
    if message.calls:
        return message.but(calls=tuple(_mend(call, known) for call in message.calls))
    written = (_mend(call, known) for call in _written_calls(message.content, known))
    call = next((call for call in written if call.name in known), None)
    return message.but(content="", calls=(call,)) if call else message


def _written_calls(text: str, known: dict[str, Tool]) -> Iterator[ToolCall]:
    for brace in list(re.finditer(r"\{", text))[:_MOST_TRIES]:
        match read_value(text, brace.start())[0]:
            case {"name": str(name), "arguments": given} | {"name": str(name), "parameters": given}:
                yield ToolCall(name=name, arguments=read_arguments(given))
    for name, tool in known.items():
        for found in re.findall(rf"\b{re.escape(name)}(\(.*\))", text)[:1]:
            with suppress(SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
                if isinstance(node := ast.parse(f"f{found}", mode="eval").body, ast.Call):
                    values = dict(zip(_properties(tool), node.args, strict=False))
                    values |= {keyword.arg or "": keyword.value for keyword in node.keywords}
                    yield ToolCall(name=name, arguments={k: ast.literal_eval(v) for k, v in values.items()})


def _mend(call: ToolCall, known: dict[str, Tool]) -> ToolCall:
    name, given = _nearest(call.name, known), call.arguments
    if isinstance(given, str):
        given = read_object(re.sub(r",\s*([}\]])", r"\1", given).replace("'", '"')) or given
    if name is None or isinstance(given, str):
        return call
    if not (properties := _properties(known[name])):
        return call.but(name=name, arguments=given)
    arguments = {key: value for key, value in given.items() if key in properties}
    for key in (key for key in given if key not in properties):
        if meant := _nearest(key, properties.keys() - arguments.keys()):
            arguments[meant] = given[key]
    return call.but(name=name, arguments={k: _convert(v, properties[k]) for k, v in arguments.items()})


def _convert(value: Any, schema: Any) -> Any:
    kind = schema.get("type") if isinstance(schema, dict) else None
    if kind == "string" and isinstance(value, str):
        return _nearest(value, map(str, schema.get("enum", ()))) or value
    if kind == "string" and isinstance(value, int | float):
        return str(value)
    if kind in ("integer", "number", "boolean", "array", "object") and isinstance(value, str):
        parsed, end = read_value(value.lower() if kind == "boolean" else value)
        value = parsed if value and end == len(value) else value
    return [value] if kind == "array" and not isinstance(value, list) else value


def _nearest(name: str, known: Iterable[str]) -> str | None:
    by_words = {words(option): option for option in sorted(known, key=lambda option: option == name)}
    close = difflib.get_close_matches(words(name), by_words, n=1, cutoff=0.7)
    return by_words[close[0]] if close else None


def _properties(tool: Tool) -> dict[str, Any]:
    properties = tool.parameters.get("properties")
    return properties if isinstance(properties, dict) else {}

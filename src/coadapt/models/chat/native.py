"""The call syntaxes of other models' templates. Probing picks the one that reads a template's calls back."""

import ast
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from pydantic import JsonValue

from coadapt.core.chat import Tool, ToolCall
from coadapt.models.chat.calls import Spell, Syntax, TaggedJson, body_rules
from coadapt.models.json_text import read_arguments, read_object, read_value

_NAME = r"[\w.\-]+"
_JSON_WORDS = {"true": True, "false": False, "null": None}


class NamedJson:
    """`[TOOL_CALLS]name[ARGS]{...}`, as Mistral's models write it."""

    opener = "[TOOL_CALLS]"
    separator = "[ARGS]"

    def read(self, text: str, tools: Sequence[Tool]) -> tuple[str, list[ToolCall]]:
        content, *bodies = text.split(self.opener)
        calls = []
        for body in bodies:
            name, separator, rest = (part.strip() for part in body.partition(self.separator))
            if not (name and separator):
                content += self.opener + body
                continue
            value, end = read_value(rest)
            calls.append(ToolCall(name=name, arguments=read_arguments(value if end else rest)))
            content += rest[end:] if end else ""
        return content, calls

    def grammar(self, tools: Sequence[Tool], spell: Spell) -> str:
        heads = [spell(self.opener + tool.name + self.separator) for tool in tools]
        return "start: body+\n" + body_rules(tools, heads)


@dataclass(frozen=True)
class Keyed:
    """One element for each argument. Strings are not quoted, so the tool's schema tells them from JSON."""

    opener: ClassVar[str] = "<tool_call>"
    call: str
    """A pattern whose groups are the name, the arguments and the closing tag, which may be missing."""
    argument: str
    """A pattern whose groups are a key and its value."""

    def read(self, text: str, tools: Sequence[Tool]) -> tuple[str, list[ToolCall]]:
        schemas = {tool.name: tool.parameters.get("properties") for tool in tools}
        calls = []
        for name, body, closed in re.findall(self.call, text, re.S):
            pairs = re.findall(self.argument, body, re.S)
            whole = closed and not re.sub(self.argument, "", body, flags=re.S).strip()
            arguments = {key: _typed(value, schemas.get(name), key) for key, value in pairs}
            calls.append(ToolCall(name=name, arguments=arguments if whole else body))
        return re.sub(self.call, "", text, flags=re.S), calls


@dataclass(frozen=True)
class Pythonic:
    """`name(key=value)` between two tags. The calls are parsed, never run."""

    opener: str
    closer: str

    def read(self, text: str, tools: Sequence[Tool]) -> tuple[str, list[ToolCall]]:
        before, _, rest = text.partition(self.opener)
        body, _, after = rest.partition(self.closer)
        try:
            return before + after, _python_calls(body.strip())
        except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
            named = re.match(rf"\s*\[?({_NAME})\(", body)
            if not named:
                return text, []
            return before + after, [ToolCall(name=named[1], arguments=body[named.end() :])]


SYNTAXES: tuple[Syntax, ...] = (
    TaggedJson(pad="\n"),
    NamedJson(),
    Keyed(  # Qwen3-Coder, Qwen3.5 and Nemotron
        call=rf"<tool_call>\s*<function=({_NAME})>(.*?)(?:(</function>)(?:\s*</tool_call>)?|\Z)",
        argument=r"<parameter=([^>\n]+)>\n?(.*?)\n?</parameter>",
    ),
    Keyed(  # GLM and Laguna
        call=rf"<tool_call>({_NAME})(.*?)(?:(</tool_call>)|\Z)",
        argument=r"<arg_key>([^<]+)</arg_key>\s*<arg_value>(.*?)</arg_value>",
    ),
    Pythonic("<|tool_call_start|>", "<|tool_call_end|>"),  # LFM2
    Pythonic("<function_calls>", "</function_calls>"),  # OLMo 3
)


def _typed(text: str, properties: JsonValue, key: str) -> JsonValue:
    schema = properties.get(key) if isinstance(properties, dict) else None
    if _allows_text(schema):
        return text
    value, end = read_value(bare := text.strip())
    if end and end == len(bare):
        return value
    try:  # Some templates print a value as Python does, and their models follow.
        value, end = read_value(json.dumps(ast.literal_eval(bare)))
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
        return text
    return value if end else text


def _allows_text(schema: JsonValue) -> bool:
    if isinstance(schema, list):
        return any(map(_allows_text, schema))
    if isinstance(schema, dict):
        return _allows_text([schema.get("type"), schema.get("anyOf"), schema.get("oneOf")])
    return schema == "string"


def _python_calls(source: str) -> list[ToolCall]:
    calls = []
    for statement in ast.parse(source).body:
        value = getattr(statement, "value", None)
        for node in value.elts if isinstance(value, ast.List) else [value]:
            if not isinstance(node, ast.Call) or node.args or not all(k.arg for k in node.keywords):
                raise ValueError("not a call with named arguments")
            text = json.dumps({keyword.arg: _literal(keyword.value) for keyword in node.keywords})
            arguments = read_object(text)
            calls.append(
                ToolCall(name=ast.unparse(node.func), arguments=text if arguments is None else arguments)
            )
    return calls


def _literal(node: ast.expr | None) -> object:
    """A Python literal in which JSON's three words may stand."""
    match node:
        case ast.Name(id=word) if word in _JSON_WORDS:
            return _JSON_WORDS[word]
        case ast.List(elts=items) | ast.Tuple(elts=items):
            return [_literal(item) for item in items]
        case ast.Dict(keys=keys, values=values):
            return {_literal(key): _literal(value) for key, value in zip(keys, values, strict=True)}
        case None:
            raise ValueError("not a literal")
    return ast.literal_eval(node)

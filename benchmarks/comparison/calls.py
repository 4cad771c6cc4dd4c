"""Tools as one-line signatures and calls as Python, the form that a small model does best with."""

import ast
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from coadapt.core.chat import Tool, ToolCall

_TYPES = {"string": "str", "integer": "int", "number": "float", "boolean": "bool", "array": "list"}
_JSON_WORDS = {"true": True, "false": False, "null": None}


def signature(tool: Tool) -> str:
    schema: Any = tool.parameters
    parameters = []
    for name, declared in schema.get("properties", {}).items():
        kind = " | ".join(map(repr, declared.get("enum", ()))) or _TYPES.get(
            str(declared.get("type")), "dict"
        )
        parameters.append(f"{name}: {kind}" + ("" if name in schema.get("required", ()) else " = None"))
    return f"{tool.name}({', '.join(parameters)})  # {tool.description}"


def write_call(call: ToolCall) -> str:
    arguments: Any = call.arguments
    return f"{call.name}({', '.join(f'{name}={value!r}' for name, value in arguments.items())})"


def read_call(reply: str, tools: Sequence[Tool]) -> ToolCall | None:
    """The first call to one of `tools`, wherever it stands in the reply.

    It forgives arguments by position, JSON's constants, unquoted words, and arguments that are None or that
    the tool does not have.
    """
    found = (
        (match.start(), match.end(), tool)
        for tool in tools
        for match in re.finditer(rf"\b{re.escape(tool.name)}(?=\()", reply)
    )
    for _, start, tool in sorted(found, key=lambda place: place[0]):
        for close in re.finditer(r"\)", reply[start:]):
            with suppress(SyntaxError, ValueError, TypeError):
                return _call(tool, ast.parse("f" + reply[start : start + close.end()], mode="eval").body)
    return None


def _call(tool: Tool, node: ast.expr) -> ToolCall:
    if not isinstance(node, ast.Call):
        raise ValueError("It is no call.")
    names: Any = tool.parameters.get("properties", {})
    given = dict(zip(names, node.args, strict=False)) | {word.arg: word.value for word in node.keywords}
    values = {name: _value(value) for name, value in given.items() if name in names}
    return ToolCall(name=tool.name, arguments={name: v for name, v in values.items() if v is not None})


def _value(node: ast.expr) -> Any:
    if isinstance(node, ast.Name):
        return _JSON_WORDS.get(node.id, node.id)
    if isinstance(node, ast.List | ast.Tuple):
        return [_value(item) for item in node.elts]
    return ast.literal_eval(node)

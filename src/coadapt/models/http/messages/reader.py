"""Reads a request in Anthropic's Messages."""

from collections.abc import Iterator
from itertools import groupby
from typing import Annotated

from pydantic import BeforeValidator, Field

from coadapt.core.chat import Message, ToolCall
from coadapt.core.original import Body, Original
from coadapt.models.http.content import Role, read_message
from coadapt.models.http.reading import Reading, Wire
from coadapt.models.http.tools import Toolset
from coadapt.models.http.wire import StoredChat, WireRequest
from coadapt.models.json_text import read_arguments

_ROLES: dict[str, Role] = {"system": "system", "user": "user", "assistant": "assistant"}
_MODES = {"any": "required", "tool": "required"}


def _as_blocks(content: object) -> object:
    return [{"type": "text", "text": content}] if isinstance(content, str) else content or []


class _Turn(Wire):
    role: str
    content: Annotated[list[Body], BeforeValidator(_as_blocks)] = Field(default=[])
    output_config: Body | None = None


class _ToolChoice(Wire):
    type: str | None = None
    name: str = ""
    disable_parallel_tool_use: bool | None = None


class _Request(Wire):
    messages: list[_Turn] = Field(default=[])
    system: object = None
    tools: list[Body] | None = None
    tool_choice: _ToolChoice | None = None
    max_tokens: int | None = None
    temperature: float | None = Field(default=None, ge=0)
    top_p: float | None = None
    stop_sequences: list[str] | None = None
    thinking: Body | None = None
    output_config: Body | None = None
    output_format: Body | None = None


def read(original: Original, previous: StoredChat) -> WireRequest:
    asked, reading = _Request.model_validate(original.body), Reading(original)
    reading.other_fields(_Request.model_fields)
    choice = asked.tool_choice or _ToolChoice()
    if choice.disable_parallel_tool_use:
        reading.option("parallel_tool_calls", False)
    if asked.thinking and asked.thinking.get("type") not in ("adaptive", "disabled"):
        reading.option("thinking", asked.thinking)
    output = dict(asked.output_config or {})
    for turn in asked.messages:  # A turn may change the effort from there on.
        output |= turn.output_config or {}
    reading.option("reasoning_effort", output.get("effort"))
    reading.other_keys("output_config", output, ["effort", "format"])
    tools = _tools(reading, asked.tools or [])
    request, original = reading.request(
        [read_message(reading, "system", asked.system), *_messages(reading, asked.messages)],
        **tools.choose(_MODES.get(choice.type or "", choice.type), [choice.name] if choice.name else []),
        max_tokens=asked.max_tokens,
        temperature=asked.temperature,
        top_p=asked.top_p,
        stop=[stop for stop in asked.stop_sequences or () if stop] or None,
        json_schema=_schema(reading, output.get("format") or asked.output_format),
    )
    return WireRequest(request, original, one_call=bool(choice.disable_parallel_tool_use))


def _tools(reading: Reading, declared: list[Body]) -> Toolset:
    tools = Toolset(reading)
    for tool in declared:
        if tool.get("type") in (None, "custom"):
            tools.add(tool | {"parameters": tool.get("input_schema")})
        else:
            reading.unknown("tool", tool)
    return tools


def _schema(reading: Reading, reply_format: object) -> object:
    if isinstance(reply_format, dict) and reply_format.get("type") in (None, "json_schema"):
        return reply_format.get("schema")
    if reply_format:
        reading.unknown("reply format", reply_format)
    return None


def _messages(reading: Reading, turns: list[_Turn]) -> Iterator[Message]:
    for role, neighbours in groupby(turns, key=lambda turn: turn.role):
        if role not in _ROLES:
            reading.unknown("role", role, "name")
        yield from _turn(reading, _ROLES.get(role, "user"), [b for turn in neighbours for b in turn.content])


def _turn(reading: Reading, role: Role, blocks: list[Body]) -> list[Message]:
    """The results of tools among the blocks, and then a message with the rest."""
    results, calls, thoughts, parts = [], [], [], []
    for block in blocks:
        match block.get("type"):
            case "tool_result":
                results.append(_result(reading, block))
            case "tool_use":
                name, call_id = str(block.get("name") or ""), str(block.get("id") or "")
                calls.append(ToolCall(name=name, arguments=read_arguments(block.get("input")), id=call_id))
            case "thinking" | "redacted_thinking":
                thoughts.append(str(block.get("thinking") or ""))
            case _:
                parts.append(block)
    message = read_message(reading, role, parts, calls=calls, reasoning="\n".join(filter(None, thoughts)))
    return [*results, message] if message.content or message.media or calls or not results else results


def _result(reading: Reading, block: Body) -> Message:
    result = read_message(reading, "tool", block.get("content"), call_id=str(block.get("tool_use_id") or ""))
    return result.but(content=f"Error: {result.content}") if block.get("is_error") else result

"""Reads a request in Chat Completions."""

from pydantic import Field

from coadapt.core.chat import Message, ToolCall
from coadapt.core.errors import BadRequest
from coadapt.core.original import Body, Original
from coadapt.models.http import openai
from coadapt.models.http.content import Role, read_message
from coadapt.models.http.reading import Reading, Wire
from coadapt.models.http.tools import Toolset
from coadapt.models.http.wire import StoredChat, WireRequest
from coadapt.models.json_text import read_arguments

_MOST_CHOICES = 128
_ROLES: dict[str, Role] = {
    "system": "system",
    "developer": "system",
    "user": "user",
    "assistant": "assistant",
    "tool": "tool",
    "function": "tool",
}


class _Turn(Wire):
    role: str
    content: object = None
    refusal: object = None
    reasoning_content: object = None
    reasoning: object = None
    audio: object = None
    tool_calls: list[Body] | None = None
    function_call: Body | None = None
    tool_call_id: str | None = None


class _StreamOptions(Wire):
    include_usage: bool | None = None


class _Request(Wire):
    messages: list[_Turn] = Field(default=[])
    tools: list[Body] | None = None
    tool_choice: object = None
    functions: list[Body] | None = None
    function_call: object = None
    n: int | None = Field(default=None, ge=1, le=_MOST_CHOICES)
    temperature: float | None = Field(default=None, ge=0)
    top_p: float | None = None
    seed: int | None = None
    max_tokens: int | None = None
    max_completion_tokens: int | None = None
    stop: str | list[str] | None = None
    logprobs: bool | None = None
    top_logprobs: int | None = None
    response_format: Body | None = None
    structured_outputs: Body | None = None
    stream_options: _StreamOptions | None = None
    web_search_options: object = None


def read(original: Original, previous: StoredChat) -> WireRequest:
    asked, reading = _Request.model_validate(original.body), Reading(original)
    if asked.top_logprobs and not asked.logprobs:
        raise BadRequest("top_logprobs needs logprobs to be true.")
    reading.other_fields(_Request.model_fields)
    structured = asked.structured_outputs or {}
    reading.other_keys("structured_outputs", structured, ["grammar"])
    tools = _tools(reading, asked)
    stops = [asked.stop] if isinstance(asked.stop, str) else asked.stop or []
    request, original = reading.request(
        [_message(reading, turn) for turn in asked.messages],
        **openai.choose(reading, tools, asked.tool_choice or asked.function_call),
        temperature=asked.temperature,
        top_p=asked.top_p,
        seed=asked.seed,
        max_tokens=asked.max_tokens if asked.max_completion_tokens is None else asked.max_completion_tokens,
        stop=[stop for stop in stops if stop] or None,
        grammar=structured.get("grammar"),
        json_schema=openai.schema_of(reading, asked.response_format),
        top_logprobs=(asked.top_logprobs or 0) if asked.logprobs else None,
    )
    one_call = request.options.get("parallel_tool_calls") is False or is_legacy(original.body)
    return WireRequest(request, original, asked.n or 1, one_call, tools.declared)


def is_legacy(body: Body) -> bool:
    """Whether the client declares `functions`, and so expects one `function_call`."""
    return bool(body.get("functions")) and not body.get("tools")


def _tools(reading: Reading, asked: _Request) -> Toolset:
    tools = Toolset(reading)
    for function in asked.functions or ():
        tools.add(function)
    for tool in asked.tools or ():
        match tool:
            case {"function": dict(spec)} if tool.get("type") in (None, "function"):
                tools.add(spec)
            case {"type": "custom", "custom": dict(spec)}:
                tools.add(spec, free_text=True)
            case _:
                reading.unknown("tool", tool)
    if asked.web_search_options is not None:
        reading.cannot_translate("`web_search_options`")
    return tools


def _message(reading: Reading, turn: _Turn) -> Message:
    if turn.role not in _ROLES:
        reading.unknown("role", turn.role, "name")
    if turn.audio:
        reading.cannot_translate("an earlier reply's `audio`")
    calls = [{"function": turn.function_call}] if turn.function_call else turn.tool_calls or []
    reasoning = turn.reasoning_content or turn.reasoning
    return read_message(
        reading,
        _ROLES.get(turn.role, "user"),
        turn.content or turn.refusal,
        calls=[read for call in calls if (read := _call(reading, call))],
        call_id=turn.tool_call_id or "",
        reasoning=reasoning if isinstance(reasoning, str) else "",
    )


def _call(reading: Reading, call: Body) -> ToolCall | None:
    call_id = str(call.get("id") or "")
    match call:
        case {"function": {"name": str(name)} as function}:
            return ToolCall(name=name, arguments=read_arguments(function.get("arguments")), id=call_id)
        case {"custom": {"name": str(name), "input": str(text)}}:
            return ToolCall(name=name, arguments={"input": text}, id=call_id)
        case _:
            reading.unknown("tool call", call)
            return None

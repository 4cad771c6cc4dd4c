"""The server's side of OpenAI Chat Completions."""

from collections.abc import Iterator, Sequence
from typing import Literal

from pydantic import Field, JsonValue

from coadapt.core.chat import Message, Reply, ToolCall
from coadapt.core.errors import BadRequest
from coadapt.models.http import openai, wire
from coadapt.models.http.openai import error as error
from coadapt.models.http.wire import Body, HttpError, Text, Wire, WireAnswer, WireFunction, WireRequest
from coadapt.models.json_text import read_arguments, write_arguments

_MOST_CHOICES = 128


class _Invocation(Wire):
    name: str
    arguments: JsonValue = None


class _Call(Wire):
    id: str = ""
    function: _Invocation

    def call(self) -> ToolCall:
        arguments = read_arguments(self.function.arguments)
        return ToolCall(name=self.function.name, arguments=arguments, id=self.id)


class _Turn(Wire):
    role: Literal["system", "developer", "user", "assistant", "tool", "function"]
    content: Text = ""
    tool_calls: list[_Call] | None = None
    function_call: _Invocation | None = None
    tool_call_id: str | None = None

    def message(self) -> Message:
        calls = [_Call(function=self.function_call)] if self.function_call else self.tool_calls or []
        return Message.model_validate(
            {
                "role": {"developer": "system", "function": "tool"}.get(self.role, self.role),
                "content": self.content,
                "calls": [call.call() for call in calls],
                "call_id": self.tool_call_id or "",
            }
        )


class _Tool(Wire):
    type: str = "function"
    function: WireFunction | None = None
    custom: WireFunction | None = None


class _StreamOptions(Wire):
    include_usage: bool | None = None


class _Request(Wire):
    messages: list[_Turn]
    tools: list[_Tool] | None = None
    tool_choice: openai.Choice = None
    functions: list[WireFunction] | None = None
    function_call: openai.Choice = None
    parallel_tool_calls: bool | None = None
    n: int | None = Field(default=None, ge=1, le=_MOST_CHOICES)
    stop: str | list[str] | None = None
    logprobs: bool | None = None
    top_logprobs: int | None = None
    response_format: openai.Format | None = None
    structured_outputs: dict[Literal["grammar"], str] = Field(default={})
    stream_options: _StreamOptions | None = None


def read(body: Body, history: Sequence[Message]) -> WireRequest:
    asked = _Request.model_validate(body)
    tools = [function.tool() for function in asked.functions or ()]
    for tool in asked.tools or ():
        if tool.function is None:
            raise wire.unsupported_tool(tool.type, tool.custom and tool.custom.name)
        tools.append(tool.function.tool())
    if asked.top_logprobs and not asked.logprobs:
        raise BadRequest("top_logprobs needs logprobs to be true.")
    stops = [asked.stop] if isinstance(asked.stop, str) else asked.stop or []
    request = wire.request_of(
        [turn.message() for turn in asked.messages],
        **openai.choose(tools, asked.tool_choice or asked.function_call),
        **{name: body.get(name) for name in ("temperature", "top_p", "seed")},
        max_tokens=body.get("max_completion_tokens") or body.get("max_tokens"),
        stop=[stop for stop in stops if stop],
        grammar=asked.structured_outputs.get("grammar"),
        json_schema=asked.response_format and asked.response_format.schema_of_reply(),
        top_logprobs=(asked.top_logprobs or 0) if asked.logprobs else None,
    )
    return WireRequest(
        request, body, asked.n or 1, one_call=asked.parallel_tool_calls is False or _is_legacy(body)
    )


def write(ask: WireRequest, answer: WireAnswer) -> Body:
    choices = []
    for index, reply in enumerate(answer.replies):
        calls = [_call(call) for call in reply.message.calls]
        message: Body = {"role": "assistant", "content": reply.message.content, "refusal": None}
        if calls:
            message["content"] = reply.message.content or None
            message |= (
                {"function_call": calls[0]["function"]} if _is_legacy(ask.body) else {"tool_calls": calls}
            )
        logprobs = _logprobs(ask, wire.logprobs(reply))
        choices.append(
            {"index": index, "message": message, "logprobs": logprobs, "finish_reason": _finish(ask, reply)}
        )
    return _head(ask, answer, "chat.completion") | {"choices": choices, "usage": _usage(answer)}


def events(ask: WireRequest, answer: WireAnswer) -> Iterator[str]:
    counted = (ask.body.get("stream_options") or {}).get("include_usage")
    head = _head(ask, answer, "chat.completion.chunk") | ({"usage": None} if counted else {})
    for index, reply in enumerate(answer.replies):
        for change in _changes(ask, reply):
            choice = {"index": index, "delta": {}, "logprobs": None, "finish_reason": None, **change}
            yield wire.event(head | {"choices": [choice]}, named=False)
    if counted:
        yield wire.event(head | {"choices": [], "usage": _usage(answer)}, named=False)
    yield "data: [DONE]\n\n"


def error_event(failure: HttpError) -> str:
    return wire.event(error(failure), named=False)


def _changes(ask: WireRequest, reply: Reply) -> Iterator[Body]:
    """Clients join every string that is repeated, so a role, an id and a name are each sent once."""
    message = reply.message
    yield {"delta": {"role": "assistant", "content": None if message.calls and not message.content else ""}}
    for text, logprobs in wire.text_deltas(reply):
        yield {"delta": {"content": text or None}, "logprobs": _logprobs(ask, logprobs)}
    for index, call in enumerate(message.calls):
        parts: list[Body] = [_call(call.but(arguments=""))]
        parts += [{"function": {"arguments": text}} for text in wire.deltas(write_arguments(call.arguments))]
        for part in parts:
            if _is_legacy(ask.body):
                yield {"delta": {"function_call": part["function"]}}
            else:
                yield {"delta": {"tool_calls": [{"index": index, **part}]}}
    yield {"finish_reason": _finish(ask, reply)}


def _is_legacy(body: Body) -> bool:
    return bool(body.get("functions")) and not body.get("tools")


def _head(ask: WireRequest, answer: WireAnswer, kind: str) -> Body:
    return {"id": f"chatcmpl-{answer.id}", "object": kind, "created": answer.created, "model": ask.model}


def _call(call: ToolCall) -> Body:
    function = {"name": call.name, "arguments": write_arguments(call.arguments)}
    return {"id": call.id, "type": "function", "function": function}


def _logprobs(ask: WireRequest, entries: list[Body]) -> Body | None:
    return None if ask.request.top_logprobs is None else {"content": entries, "refusal": None}


def _finish(ask: WireRequest, reply: Reply) -> str:
    if reply.finish == "length":
        return "length"
    if reply.message.calls:
        return "function_call" if _is_legacy(ask.body) else "tool_calls"
    return "stop"


def _usage(answer: WireAnswer) -> Body:
    prompt = answer.replies[0].usage.prompt_tokens
    replies = sum(reply.usage.reply_tokens for reply in answer.replies)
    return {"prompt_tokens": prompt, "completion_tokens": replies, "total_tokens": prompt + replies}

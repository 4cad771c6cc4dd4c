"""The server's side of Anthropic Messages."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from coadapt.core.chat import Message, Reply, Tool, ToolCall
from coadapt.core.record import JsonObject
from coadapt.models.http import wire
from coadapt.models.http.wire import Body, HttpError, Text, Wire, WireAnswer, WireFunction, WireRequest
from coadapt.models.json_text import as_object, write_arguments

_MODES = {"auto": "auto", "none": "none", "any": "required", "tool": "required"}
_ERROR_TYPES = {
    400: "invalid_request_error",
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
}


class _Block(Wire):
    type: Literal["text", "tool_use", "tool_result", "thinking", "redacted_thinking"]
    text: str = ""
    id: str = ""
    name: str = ""
    input: JsonObject = Field(default={})
    tool_use_id: str = ""
    content: Text = ""
    is_error: bool | None = None

    def result(self) -> Message:
        content = f"Error: {self.content}" if self.is_error else self.content
        return Message(role="tool", content=content, call_id=self.tool_use_id)


def _as_blocks(content: object) -> object:
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


class _Turn(Wire):
    role: Literal["user", "assistant", "system"]
    content: Annotated[list[_Block], BeforeValidator(_as_blocks)]


class _Tool(Wire):
    name: str
    type: str | None = None
    description: str | None = None
    input_schema: JsonObject | None = None

    def tool(self) -> Tool:
        if self.type not in (None, "custom"):
            raise wire.unsupported_tool(self.type, self.name)
        return WireFunction(name=self.name, description=self.description, parameters=self.input_schema).tool()


class _ToolChoice(Wire):
    type: Literal["auto", "none", "any", "tool"] = "auto"
    name: str = ""
    disable_parallel_tool_use: bool | None = None


class _OutputConfig(Wire):
    format: JsonObject | None = None


class _Request(Wire):
    messages: list[_Turn]
    max_tokens: int
    system: Text = ""
    tools: list[_Tool] | None = None
    tool_choice: _ToolChoice | None = None
    stop_sequences: list[str] | None = None
    output_config: _OutputConfig | None = None
    output_format: JsonObject | None = None


def read(body: Body, history: Sequence[Message]) -> WireRequest:
    asked = _Request.model_validate(body)
    choice = asked.tool_choice or _ToolChoice()
    tools = [tool.tool() for tool in asked.tools or ()]
    shape = (asked.output_config and asked.output_config.format) or asked.output_format or {}
    request = wire.request_of(
        [Message(role="system", content=asked.system), *_messages(asked.messages)],
        **wire.choose_tools(tools, _MODES[choice.type], [choice.name] if choice.type == "tool" else []),
        **{name: body.get(name) for name in ("temperature", "top_p")},
        max_tokens=asked.max_tokens,
        stop=[stop for stop in asked.stop_sequences or () if stop],
        json_schema=shape.get("schema"),
    )
    return WireRequest(request, body, one_call=bool(choice.disable_parallel_tool_use))


def _messages(turns: list[_Turn]) -> Iterator[Message]:
    for role, neighbours in groupby(turns, key=lambda turn: turn.role):
        blocks = [block for turn in neighbours for block in turn.content]
        results = [block.result() for block in blocks if block.type == "tool_result"]
        text = "\n".join(block.text for block in blocks if block.type == "text")
        calls = tuple(
            ToolCall(name=b.name, arguments=b.input, id=b.id) for b in blocks if b.type == "tool_use"
        )
        yield from results
        if text or calls or not results:
            yield Message(role=role, content=text, calls=calls)


def write(ask: WireRequest, answer: WireAnswer) -> Body:
    reply = answer.replies[0]
    text = [{"type": "text", "text": reply.message.content}]
    uses = [
        {"type": "tool_use", "id": call.id, "name": call.name, "input": as_object(call.arguments)}
        for call in reply.message.calls
    ]
    return {
        "id": f"msg_{answer.id}",
        "type": "message",
        "role": "assistant",
        "model": ask.model,
        "content": [*(text if reply.message.content or not uses else ()), *uses],
        "stop_reason": _stop_reason(reply),
        "stop_sequence": reply.stop_string,
        "usage": {"input_tokens": reply.usage.prompt_tokens, "output_tokens": reply.usage.reply_tokens},
    }


def _stop_reason(reply: Reply) -> str:
    if reply.finish == "length":
        return "max_tokens"
    if reply.message.calls:
        return "tool_use"
    return "stop_sequence" if reply.finish == "stop" else "end_turn"


def events(ask: WireRequest, answer: WireAnswer) -> Iterator[str]:
    done = write(ask, answer)
    ending = {name: done[name] for name in ("stop_reason", "stop_sequence")}
    begun: Body = (
        done | dict.fromkeys(ending) | {"content": [], "usage": done["usage"] | {"output_tokens": 0}}
    )
    yield wire.event({"type": "message_start", "message": begun})
    for index, block in enumerate(done["content"]):
        if block["type"] == "text":
            empty = block | {"text": ""}
            deltas = [{"type": "text_delta", "text": text} for text in wire.deltas(block["text"])]
        else:
            empty, parts = block | {"input": {}}, wire.deltas(write_arguments(block["input"]))
            deltas = [{"type": "input_json_delta", "partial_json": text} for text in parts]
        yield wire.event({"type": "content_block_start", "index": index, "content_block": empty})
        for delta in deltas:
            yield wire.event({"type": "content_block_delta", "index": index, "delta": delta})
        yield wire.event({"type": "content_block_stop", "index": index})
    yield wire.event({"type": "message_delta", "delta": ending, "usage": done["usage"]})
    yield wire.event({"type": "message_stop"})


def error(failure: HttpError) -> Body:
    message = failure.message
    if failure.code == "context_length_exceeded":  # Agents match on these words.
        message = f"prompt is too long: {message}"
    return {
        "type": "error",
        "error": {"type": _ERROR_TYPES.get(failure.status, "api_error"), "message": message},
    }


def error_event(failure: HttpError) -> str:
    return wire.event(error(failure))

"""The server's side of OpenAI Responses."""

from collections.abc import Iterator, Sequence
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, JsonValue

from coadapt.core.chat import Message, Reply, Tool, ToolCall
from coadapt.core.errors import BadRequest
from coadapt.core.record import JsonObject
from coadapt.models.http import openai, wire
from coadapt.models.http.openai import error as error
from coadapt.models.http.wire import Body, HttpError, Text, Wire, WireAnswer, WireFunction, WireRequest
from coadapt.models.json_text import read_arguments, write_arguments

# A custom tool takes free text. The model sees it as a function of one string.
_FREE_TEXT: JsonObject = {
    "type": "object",
    "properties": {"input": {"type": "string"}},
    "required": ["input"],
}
_STATEFUL = ("background", "conversation", "prompt")


class _Item(Wire):
    type: Literal[
        "message",
        "function_call",
        "function_call_output",
        "custom_tool_call",
        "custom_tool_call_output",
        "reasoning",
    ] = "message"
    role: Literal["system", "developer", "user", "assistant"] | None = None
    content: Text = ""
    call_id: str = ""
    name: str | None = None
    arguments: JsonValue = None
    input: str = ""
    output: Text = ""


class _Tool(Wire):
    type: str = "function"
    name: str | None = None
    description: str | None = None
    parameters: JsonObject | None = None

    def tool(self) -> Tool:
        if self.type not in ("function", "custom"):
            raise wire.unsupported_tool(self.type, self.name)
        parameters = _FREE_TEXT if self.type == "custom" else self.parameters
        return WireFunction(name=self.name or "", description=self.description, parameters=parameters).tool()


class _TextOptions(Wire):
    format: openai.Format | None = None


def _as_items(value: object) -> object:
    return [{"role": "user", "content": value}] if isinstance(value, str) else value


class _Request(Wire):
    input: Annotated[list[_Item], BeforeValidator(_as_items)]
    instructions: Text = ""
    tools: list[_Tool] | None = None
    tool_choice: openai.Choice = None
    parallel_tool_calls: bool | None = None
    text: _TextOptions | None = None
    include: list[str] | None = None
    top_logprobs: int | None = None


def read(body: Body, history: Sequence[Message]) -> WireRequest:
    """`history` is the chat of `previous_response_id`. Its instructions are not inherited."""
    asked = _Request.model_validate(body)
    if given := next((name for name in _STATEFUL if body.get(name)), None):
        raise BadRequest(f"`{given}` is not supported. Send the whole input, or previous_response_id.")
    chat = list(history)
    for item in asked.input:
        _add(chat, item)
    wants_logprobs = asked.top_logprobs or "message.output_text.logprobs" in (asked.include or ())
    request = wire.request_of(
        [Message(role="system", content=asked.instructions), *chat],
        **openai.choose([tool.tool() for tool in asked.tools or ()], asked.tool_choice),
        **{name: body.get(name) for name in ("temperature", "top_p")},
        max_tokens=body.get("max_output_tokens"),
        json_schema=asked.text and asked.text.format and asked.text.format.schema_of_reply(),
        top_logprobs=(asked.top_logprobs or 0) if wants_logprobs else None,
    )
    kept = None if body.get("store") is False else tuple(chat)
    return WireRequest(request, body, one_call=asked.parallel_tool_calls is False, kept=kept)


def _add(chat: list[Message], item: _Item) -> None:
    if item.type == "message":
        if item.role is None:
            raise BadRequest("A message in `input` has no role.")
        chat.append(Message(role="system" if item.role == "developer" else item.role, content=item.content))
    elif item.type.endswith("_output"):
        chat.append(Message(role="tool", content=item.output, call_id=item.call_id))
    elif item.type.endswith("_call"):
        arguments = read_arguments(item.arguments if item.type == "function_call" else {"input": item.input})
        call = ToolCall(name=item.name or "", arguments=arguments, id=item.call_id)
        turn = chat.pop() if chat and chat[-1].role == "assistant" else Message(role="assistant")
        chat.append(turn.but(calls=(*turn.calls, call)))


def write(ask: WireRequest, answer: WireAnswer) -> Body:
    reply = answer.replies[0]
    cut = reply.finish == "length"
    echoed = ("instructions", "max_output_tokens", "metadata", "previous_response_id", "temperature", "top_p")
    return {
        "id": f"resp_{answer.id}",
        "object": "response",
        "created_at": answer.created,
        "model": ask.model,
        "status": "incomplete" if cut else "completed",
        "incomplete_details": {"reason": "max_output_tokens"} if cut else None,
        "error": None,
        "output": _output(ask, answer.id, reply),
        "parallel_tool_calls": not ask.one_call,
        "tools": ask.body.get("tools") or [],
        "tool_choice": ask.body.get("tool_choice") or "auto",
        **{name: ask.body.get(name) for name in echoed},
        "usage": {
            "input_tokens": reply.usage.prompt_tokens,
            "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
            "output_tokens": reply.usage.reply_tokens,
            "output_tokens_details": {"reasoning_tokens": 0},
            "total_tokens": reply.usage.tokens,
        },
    }


def _output(ask: WireRequest, answer_id: str, reply: Reply) -> list[Body]:
    custom = {tool["name"] for tool in ask.body.get("tools") or () if tool.get("type") == "custom"}
    status = "incomplete" if reply.finish == "length" else "completed"
    items: list[Body] = []
    if reply.message.content or not reply.message.calls:
        text = reply.message.content
        part = {"type": "output_text", "text": text, "annotations": [], "logprobs": wire.logprobs(reply)}
        items.append({"type": "message", "id": f"msg_{answer_id}", "role": "assistant", "content": [part]})
    for index, call in enumerate(reply.message.calls):
        item = {"id": f"fc_{answer_id}{index}", "call_id": call.id, "name": call.name}
        arguments = write_arguments(call.arguments)
        if call.name in custom:
            given = call.arguments.get("input") if isinstance(call.arguments, dict) else None
            items.append(
                item | {"type": "custom_tool_call", "input": given if isinstance(given, str) else arguments}
            )
        else:
            items.append(item | {"type": "function_call", "arguments": arguments})
    return [item | {"status": status} for item in items]


def events(ask: WireRequest, answer: WireAnswer) -> Iterator[str]:
    done = write(ask, answer)
    begun: Body = done | {"status": "in_progress", "output": [], "usage": None, "incomplete_details": None}
    steps: list[tuple[str, Body]] = [("created", {"response": begun}), ("in_progress", {"response": begun})]
    for index, item in enumerate(done["output"]):
        steps += [(name, {"output_index": index, **data}) for name, data in _steps(item, answer.replies[0])]
    steps.append((done["status"], {"response": done}))
    for number, (name, data) in enumerate(steps):
        yield wire.event({"type": f"response.{name}", "sequence_number": number, **data})


def _steps(item: Body, reply: Reply) -> Iterator[tuple[str, dict[str, Any]]]:
    opened, place = item | {"status": "in_progress"}, {"item_id": item["id"]}
    if item["type"] == "message":
        part, place = item["content"][0], place | {"content_index": 0}
        yield "output_item.added", {"item": opened | {"content": []}}
        yield "content_part.added", place | {"part": part | {"text": "", "logprobs": []}}
        for text, logprobs in wire.text_deltas(reply):
            yield "output_text.delta", place | {"delta": text, "logprobs": logprobs}
        yield "output_text.done", place | {"text": part["text"], "logprobs": part["logprobs"]}
        yield "content_part.done", place | {"part": part}
    else:
        key = "arguments" if item["type"] == "function_call" else "input"
        yield "output_item.added", {"item": opened | {key: ""}}
        for text in wire.deltas(item[key]):
            yield f"{item['type']}_{key}.delta", place | {"delta": text}
        yield f"{item['type']}_{key}.done", place | {key: item[key], "name": item["name"]}
    yield "output_item.done", {"item": item}


def error_event(failure: HttpError) -> str:
    # The protocol has the fields at the top; the official SDK raises only for those under "error".
    body = error(failure)
    return wire.event(body["error"] | body | {"type": "error", "sequence_number": 0})

"""Reads a request in Responses."""

from typing import Annotated

from pydantic import BeforeValidator, Field

from coadapt.core.chat import Message, ToolCall
from coadapt.core.original import Body, Original
from coadapt.models.http import openai
from coadapt.models.http.content import Role, read_message
from coadapt.models.http.reading import Reading, Wire
from coadapt.models.http.tools import Toolset
from coadapt.models.http.wire import StoredChat, WireRequest
from coadapt.models.json_text import read_arguments

_ROLES: dict[str, Role] = {
    "system": "system",
    "developer": "system",
    "user": "user",
    "assistant": "assistant",
}


def _as_items(value: object) -> object:
    return [{"role": "user", "content": value}] if isinstance(value, str) else value or []


class _Request(Wire):
    input: Annotated[list[Body], BeforeValidator(_as_items)] = Field(default=[])
    instructions: object = None
    previous_response_id: str | None = None
    tools: list[Body] | None = None
    tool_choice: object = None
    max_output_tokens: int | None = None
    temperature: float | None = Field(default=None, ge=0)
    top_p: float | None = None
    text: Body | None = None
    reasoning: Body | None = None
    include: list[str] | None = None
    top_logprobs: int | None = None


def read(original: Original, previous: StoredChat) -> WireRequest:
    """`previous` is the chat of `previous_response_id`. Its instructions are not inherited."""
    asked, reading = _Request.model_validate(original.body), Reading(original)
    reading.untranslatable |= dict.fromkeys(previous.untranslatable)
    tools = _tools(reading, asked)
    chat = list(previous.messages)
    for item in asked.input:
        _add(reading, tools, chat, item)
    # Reasoning that no text or call follows would be taken for a reply to continue.
    chat = [turn for turn in chat if turn.content or turn.calls or not turn.reasoning]
    kept = StoredChat(tuple(chat), tuple(reading.untranslatable))
    _options(reading, asked)
    wants_logprobs = asked.top_logprobs or "message.output_text.logprobs" in (asked.include or ())
    request, original = reading.request(
        [read_message(reading, "system", asked.instructions), *chat],
        **openai.choose(reading, tools, asked.tool_choice),
        max_tokens=asked.max_output_tokens,
        temperature=asked.temperature,
        top_p=asked.top_p,
        json_schema=openai.schema_of(reading, (asked.text or {}).get("format")),
        top_logprobs=(asked.top_logprobs or 0) if wants_logprobs else None,
    )
    return WireRequest(
        request,
        original,
        one_call=request.options.get("parallel_tool_calls") is False,
        tools=tools.declared,
        kept=None if original.body.get("store") is False else kept,
    )


def _options(reading: Reading, asked: _Request) -> None:
    text, reasoning = asked.text or {}, asked.reasoning or {}
    reading.other_fields(_Request.model_fields)
    reading.option("verbosity", text.get("verbosity"))
    reading.other_keys("text", text, ["format", "verbosity"])
    reading.option("reasoning_effort", reasoning.get("effort"))
    standard = ["mode"] if reasoning.get("mode") == "standard" else []
    reading.other_keys(
        "reasoning", reasoning, ["effort", "summary", "generate_summary", "context", *standard]
    )


def _tools(reading: Reading, asked: _Request) -> Toolset:
    declared: list[object] = [*(asked.tools or ())]
    for item in asked.input:
        if item.get("type") == "additional_tools" and isinstance(item.get("tools"), list):
            declared += item["tools"]
    plain: list[tuple[object, Body | None]] = []
    grouped: list[tuple[object, Body | None]] = []
    for tool in declared:
        if isinstance(tool, dict) and tool.get("type") == "namespace" and isinstance(tool.get("tools"), list):
            grouped += [(inner, tool) for inner in tool["tools"]]
        else:
            plain.append((tool, None))
    tools = Toolset(reading)
    for tool, namespace in plain + grouped:  # In this order, a tool outside a namespace keeps its name.
        if isinstance(tool, dict) and tool.get("type") in (None, "function", "custom"):
            tools.add(tool, free_text=tool.get("type") == "custom", namespace=namespace)
        else:
            reading.unknown("tool", tool)
    return tools


def _add(reading: Reading, tools: Toolset, chat: list[Message], item: Body) -> None:
    """Add an item to the chat. One reply's reasoning, text and calls are several items, but one message."""
    call_id = str(item.get("call_id") or "")
    match item.get("type") or "message":
        case "message":
            _add_message(reading, chat, item)
        case "function_call_output" | "custom_tool_call_output":
            chat.append(read_message(reading, "tool", item.get("output"), call_id=call_id))
        case "function_call" | "custom_tool_call" as kind:
            name = tools.name_of(str(item.get("name") or ""), item.get("namespace"))
            given = item.get("arguments") if kind == "function_call" else {"input": item.get("input", "")}
            call = ToolCall(name=name, arguments=read_arguments(given), id=call_id)
            turn = _take_reply(chat)
            chat.append(turn.but(calls=(*turn.calls, call)))
        case "reasoning":
            if text := read_message(reading, "assistant", item.get("content") or item.get("summary")).content:
                turn = _take_reply(chat)
                chat.append(turn.but(reasoning=f"{turn.reasoning}\n{text}" if turn.reasoning else text))
        case "additional_tools":
            pass
        case _:
            reading.unknown("item", item)


def _add_message(reading: Reading, chat: list[Message], item: Body) -> None:
    if not (role := _ROLES.get(str(item.get("role")))):
        # An item that has only an id is a reference to one that the provider stored.
        reading.cannot_translate(f"the role {item['role']!r:.80}" if "role" in item else "an item reference")
        return
    message = read_message(reading, role, item.get("content"))
    if role == "assistant" and chat and chat[-1].role == "assistant" and not chat[-1].content:
        message = chat.pop().but(content=message.content, media=message.media)
    chat.append(message)


def _take_reply(chat: list[Message]) -> Message:
    return chat.pop() if chat and chat[-1].role == "assistant" else Message(role="assistant")

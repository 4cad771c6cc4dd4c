"""Writes requests and reads replies in Anthropic's Messages protocol."""

from typing import Any

from coadapt.core.chat import Message, Reply, Request, ToolCall, Usage
from coadapt.core.errors import BadRequest
from coadapt.models.json_text import as_object, read_arguments

_TOOL_CHOICE = {"auto": "auto", "none": "none", "required": "any"}
_FINISH = {
    "tool_use": "calls",
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "stop_sequence": "stop",
}
_PROMPT_COUNTS = ("input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens")


def headers(key: str) -> dict[str, str]:
    return {"anthropic-version": "2023-06-01"} | ({"x-api-key": key} if key else {})


def write(request: Request) -> dict[str, Any]:
    if request.top_logprobs is not None:
        raise BadRequest("A model behind the Anthropic protocol gives no log-probabilities.")
    system, turns = _turns(request.messages)
    body: dict[str, Any] = {
        "messages": turns,
        "max_tokens": request.max_tokens,
        "temperature": min(request.temperature, 1.0),
    }
    if system:
        body["system"] = system
    if request.top_p < 1:
        body["top_p"] = request.top_p
    if request.tools:
        body["tools"] = [
            {"name": tool.name, "description": tool.description, "input_schema": tool.parameters}
            for tool in request.tools
        ]
        body["tool_choice"] = {"type": _TOOL_CHOICE[request.tool_choice]}
    if stops := [stop for stop in request.stop if stop.strip()]:  # Blank ones are refused.
        body["stop_sequences"] = stops
    if request.json_schema is not None:
        body["output_config"] = {"format": {"type": "json_schema", "schema": request.json_schema}}
    return body


def read(body: Any) -> Reply:
    blocks, usage = body["content"], body.get("usage") or {}
    content = "".join(block["text"] for block in blocks if block["type"] == "text")
    calls = tuple(
        ToolCall(name=block["name"], arguments=read_arguments(block["input"]), id=block["id"])
        for block in blocks
        if block["type"] == "tool_use"
    )
    return Reply.model_validate(
        {
            "message": Message(role="assistant", content=content, calls=calls),
            "finish": _FINISH.get(body.get("stop_reason"), "end"),
            "stop_string": body.get("stop_sequence"),
            "usage": Usage(
                prompt_tokens=sum(usage.get(count) or 0 for count in _PROMPT_COUNTS),
                reply_tokens=usage.get("output_tokens") or 0,
            ),
        }
    )


def _turns(messages: tuple[Message, ...]) -> tuple[str, list[dict[str, Any]]]:
    """Return the opening system text, and turns that alternate. A later system message becomes user text."""
    system: list[str] = []
    turns: list[dict[str, Any]] = []
    for message in messages:
        role = "assistant" if message.role == "assistant" else "user"
        if message.role == "system" and not turns:
            system.append(message.content)
        elif turns and turns[-1]["role"] == role:
            turns[-1]["content"] += _blocks(message)
        elif blocks := _blocks(message):
            turns.append({"role": role, "content": blocks})
    return "\n\n".join(system), turns


def _blocks(message: Message) -> list[dict[str, Any]]:
    if message.role == "tool":
        return [{"type": "tool_result", "tool_use_id": message.call_id, "content": message.content}]
    text = [{"type": "text", "text": message.content}] if message.content.strip() else []
    calls = [
        {"type": "tool_use", "id": call.id, "name": call.name, "input": as_object(call.arguments)}
        for call in message.calls
    ]
    return [*text, *calls]

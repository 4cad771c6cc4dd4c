"""Writes requests and reads replies in OpenAI's Chat Completions protocol."""

from typing import Any

from coadapt.core.chat import Message, Piece, Reply, Request, ToolCall, Usage
from coadapt.models.json_text import read_arguments, write_arguments

_MAX_STOPS = 4


def headers(key: str) -> dict[str, str]:
    return {"Authorization": f"Bearer {key}"} if key else {}


def write(request: Request) -> dict[str, Any]:
    body: dict[str, Any] = {
        "messages": [_message(message) for message in request.messages],
        "max_tokens": request.max_tokens,
        "temperature": request.temperature,
        "top_p": request.top_p,
        "seed": request.seed,
    }
    if request.tools:
        body["tools"] = [{"type": "function", "function": dict(tool)} for tool in request.tools]
        if request.tool_choice != "auto":
            body["tool_choice"] = request.tool_choice
    if request.stop:
        body["stop"] = request.stop[:_MAX_STOPS]
    if request.json_schema is not None:
        shape = {"name": "reply", "schema": request.json_schema}
        body["response_format"] = {"type": "json_schema", "json_schema": shape}
    if request.top_logprobs is not None:
        body |= {"logprobs": True, "top_logprobs": request.top_logprobs}
    return body


def read(body: Any) -> Reply:
    choice = body["choices"][0]
    if choice.get("finish_reason") in ("error", "abort"):
        raise ValueError("the server broke off its reply")
    message, usage = choice["message"], body.get("usage") or {}
    content = message.get("content") or message.get("refusal") or ""
    if isinstance(content, list):
        content = "".join(part["text"] for part in content if part["type"] == "text")
    calls = tuple(_call(call) for call in message.get("tool_calls") or ())
    prompt_tokens = usage.get("prompt_tokens") or 0
    # Some servers count hidden reasoning in the total alone, and bill it all the same.
    reply_tokens = max(usage.get("completion_tokens") or 0, (usage.get("total_tokens") or 0) - prompt_tokens)
    return Reply(
        message=Message(role="assistant", content=content, calls=calls),
        finish="length" if choice.get("finish_reason") == "length" else "calls" if calls else "end",
        usage=Usage(prompt_tokens=prompt_tokens, reply_tokens=reply_tokens),
        pieces=tuple(_piece(entry) for entry in (choice.get("logprobs") or {}).get("content") or ()),
    )


def _message(message: Message) -> dict[str, Any]:
    written: dict[str, Any] = {"role": message.role, "content": message.content}
    if message.role == "tool":
        written["tool_call_id"] = message.call_id
    if message.calls:
        written["tool_calls"] = [
            {
                "id": call.id,
                "type": "function",
                "function": {"name": call.name, "arguments": write_arguments(call.arguments)},
            }
            for call in message.calls
        ]
    return written


def _call(call: Any) -> ToolCall:
    function = call["function"]
    arguments = read_arguments(function.get("arguments"))
    return ToolCall(name=function.get("name") or "", arguments=arguments, id=call.get("id") or "")


def _piece(entry: Any) -> Piece:
    return Piece(
        utf8=tuple(entry.get("bytes") or entry["token"].encode()),
        logp=entry["logprob"],
        alternatives=tuple(_piece(other) for other in entry.get("top_logprobs") or ()),
    )

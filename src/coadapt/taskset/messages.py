"""One turn of a chat, as OpenAI, Anthropic, Gemini, Bedrock, ShareGPT, LangChain or OpenTelemetry log it."""

import json
from typing import Any

from pydantic import JsonValue

from coadapt.core.chat import Message, ToolCall
from coadapt.core.errors import BadInput
from coadapt.core.media import Media
from coadapt.core.record import JsonObject
from coadapt.taskset.documents import embedded
from coadapt.taskset.media_cells import media_of_part
from coadapt.taskset.references import plain_call
from coadapt.taskset.row import plain_name

ROLES: dict[str, Any] = {
    alias: role
    for role, aliases in {
        "system": "system developer",
        "user": "user human",
        "assistant": "assistant gpt model ai bot functioncall",
        "tool": "tool function observation functionresponse",
    }.items()
    for alias in aliases.split()
}


def speaker_of(turn: JsonObject) -> str:
    turn = _bare(turn)
    kind = turn.get("type") if "content" in turn else None
    return plain_name(str(turn.get("role") or turn.get("from") or kind or ""))


def messages_of(turn: JsonValue, where: str) -> list[Message]:
    """Convert a turn to messages: any tool results that it carries, and then the turn itself."""
    speaker = speaker_of(turn) if isinstance(turn, dict) else None
    if not isinstance(turn, dict) or speaker not in ROLES:
        raise BadInput(f"{where}: a message has the role {speaker!r}. Use system, user, assistant or tool.")
    turn, role = _bare(turn), ROLES[speaker]
    content = next((turn[name] for name in ("content", "value", "parts", "text") if name in turn), None)
    asked: JsonValue = turn.get("tool_calls") or turn.get("function_call") or []
    if content is None and not asked and role == "user":
        raise BadInput(f"{where}: a user message has no content. Add it or remove the row.")
    if speaker == "functioncall":
        asked, content = content, ""
    asked = embedded(asked, where)
    calls = [_call(item, where) for item in (asked if isinstance(asked, list) else [asked])]
    parts = content if isinstance(content, list) and (role != "tool" or "parts" in turn) else [content]
    found = [_part(part, role, where) for part in parts]
    texts = [part for part in found if isinstance(part, str)]
    results = [part for part in found if isinstance(part, Message)]
    calls += [part for part in found if isinstance(part, ToolCall)]
    media = tuple(part for part in found if isinstance(part, Media))
    if media and role != "user":
        raise BadInput(f"{where}: the {role}'s message holds media. Move it to a user message.")
    call_id = str(turn.get("tool_call_id") or "")
    message = Message(role=role, content="\n".join(texts), calls=tuple(calls), call_id=call_id, media=media)
    return results if results and not (texts or media) else [*results, message]


def _bare(turn: JsonObject) -> JsonObject:
    """Remove the wrapper that LangChain saves around a message."""
    match turn:
        case {"lc": _, "id": [*_, str(kind)], "kwargs": dict(fields)}:
            return {"type": kind.removesuffix("Message"), **fields}
        case {"type": str(kind), "data": {"content": _} as fields} if isinstance(fields, dict):
            return {**fields, "type": kind}
    return turn


def _part(part: JsonValue, role: str, where: str) -> str | ToolCall | Message | Media | None:
    """Read a content part as text, media, a tool call or a tool's result. Reasoning gives None."""
    if isinstance(part, dict) and role != "tool":  # Parquet gives each part the keys of all parts.
        part = {name: value for name, value in part.items() if value is not None}
    match part:
        case {"type": "thinking" | "redacted_thinking" | "reasoning"} | {"thought": True} if role != "tool":
            return None
        case {"reasoningContent": _} | {"cachePoint": _}:
            return None
        case {"type": "tool_use" | "tool_call"}:
            return _call(part, where)
        case {"functionCall": call} | {"function_call": call} if role != "tool":
            return _call(call, where)
        case {"toolUse": dict(call)}:
            return _call({**call, "id": call.get("toolUseId")}, where)
        case {"type": "tool_result"} if isinstance(part, dict):
            return _result_with_images(part.get("content"), part.get("tool_use_id"), where)
        case {"type": "tool_call_response"} if isinstance(part, dict):
            return _result(part.get("response", part.get("result")), part.get("id"))
        case {"functionResponse": dict(result)} | {"function_response": dict(result)}:
            return _result(result.get("response"), result.get("id"))
        case {"toolResult": {"content": [{"json": value} | {"text": value}], "toolUseId": call_id}}:
            return _result(value, call_id)
        case {"toolResult": dict(result)}:
            return _result(result.get("content"), result.get("toolUseId"))
        case _ if role == "tool" or not isinstance(part, dict | list):
            return _output(part)
        case _ if media := media_of_part(part, where):
            return media
        case {"text": str(text)} | {"type": "text", "content": str(text)}:
            return text
    kind = (part.get("type") or next(iter(part), "")) if isinstance(part, dict) else "a list"
    raise BadInput(
        f"{where}: a message holds {kind!r}, which cannot be read as text or media. Remove the row."
    )


def _call(item: JsonValue, where: str) -> ToolCall:
    if (call := plain_call(item)) is None:
        raise BadInput(f"{where}: each tool call must be an object with a `name` and `arguments`. Mend it.")
    return call


def _result(content: JsonValue, call_id: JsonValue) -> Message:
    return Message(role="tool", content=_output(content), call_id=str(call_id or ""))


def _result_with_images(content: JsonValue, call_id: JsonValue, where: str) -> Message:
    """Read one of Anthropic's tool results, which may hold screenshots."""
    parts = content if isinstance(content, list) else []
    images = [p for p in parts if isinstance(p, dict) and p.get("type") == "image" and p.get("source")]
    if not images:
        return _result(content, call_id)
    media = tuple(filter(None, (media_of_part(image, where) for image in images)))
    return _result([part for part in parts if part not in images] or None, call_id).but(media=media)


def _output(content: JsonValue) -> str:
    """Return a tool's result as text. Anything other than text becomes JSON."""
    match content:
        case None | str():
            return content or ""
        case {"type": str(), "text": str(text)}:
            return text
        case [{"type": "text"}, *_] if isinstance(content, list):
            return "\n".join(map(_output, content))
    return json.dumps(content, ensure_ascii=False)

"""A logged chat as a task: what came before the last question, the question, and the reply to it."""

import json
from typing import Any, NamedTuple

from pydantic import JsonValue

from coadapt.core.chat import Message, ToolCall
from coadapt.core.errors import BadInput
from coadapt.core.record import JsonObject
from coadapt.taskset.documents import embedded
from coadapt.taskset.ratings import RATINGS
from coadapt.taskset.references import plain_call
from coadapt.taskset.row import plain_name

_ROLES: dict[str, Any] = {
    alias: role
    for role, aliases in {
        "system": "system developer",
        "user": "user human",
        "assistant": "assistant gpt model ai bot functioncall",
        "tool": "tool function observation functionresponse",
    }.items()
    for alias in aliases.split()
}


class Chat(NamedTuple):
    context: tuple[Message, ...]
    input: str
    reply: tuple[Message, ...]
    """Everything after the last user message."""
    ratings: JsonObject
    """What the log says of the reply on the message itself."""


def is_chat(cell: JsonValue) -> bool:
    if not (isinstance(cell, list) and cell):
        return False
    if not isinstance(first := cell[0], dict):
        return is_chat(first)
    return _speaker(first) in _ROLES or {"role", "content"} <= set(first) or {"from", "value"} <= set(first)


def read_chat(turns: list[Any], where: str) -> Chat:
    """A chat in OpenAI's, Anthropic's or ShareGPT's form."""
    if isinstance(turns[0], list):  # BFCL has a list of messages for each turn.
        if len(turns) > 1:
            raise BadInput(f"{where}: this task has several turns. Use one of BFCL's single-turn files.")
        turns = turns[0]
    messages: list[Message] = []
    for turn in turns:
        for message in _messages(turn, where):
            messages.append(_linked(message, messages))
    asked = [index for index, message in enumerate(messages) if message.role == "user"]
    if not asked:
        raise BadInput(f"{where}: the chat has no user message to ask the agent. Add one or remove the row.")
    last = asked[-1]
    reply = tuple(messages[last + 1 :])
    ratings = {key: value for key, value in turns[-1].items() if plain_name(key) in RATINGS and reply}
    return Chat(tuple(messages[:last]), messages[last].content, reply, ratings)


def reference_of(reply: tuple[Message, ...], declared: bool) -> JsonValue:
    """The reply as a reference. Where tools are only `declared`, an episode ends at its first calls."""
    spoken = [message for message in reply if message.role == "assistant"]
    batches = [message.calls for message in spoken if message.calls]
    calls: list[JsonValue] = [
        {"name": call.name, "arguments": call.arguments}
        for batch in (batches[:1] if declared else batches)
        for call in batch
    ]
    answer = spoken[-1].content if spoken and not spoken[-1].calls else ""
    return {"calls": calls, "answer": answer} if calls and answer else calls or answer or None


def _speaker(turn: JsonObject) -> str:
    return plain_name(str(turn.get("role") or turn.get("from") or ""))


def _messages(turn: JsonValue, where: str) -> list[Message]:
    speaker = _speaker(turn) if isinstance(turn, dict) else None
    if not isinstance(turn, dict) or speaker not in _ROLES:
        raise BadInput(f"{where}: a message has the role {speaker!r}. Use system, user, assistant or tool.")
    role, content = _ROLES[speaker], turn.get("content", turn.get("value"))
    asked: JsonValue = turn.get("tool_calls") or turn.get("function_call") or []
    if content is None and not asked and role == "user":
        raise BadInput(f"{where}: a user message has no content. Add it or remove the row.")
    if speaker == "functioncall":
        asked, content = content, ""
    asked = embedded(asked, where)
    calls = [_call(item, where) for item in (asked if isinstance(asked, list) else [asked])]
    texts, results = [], []
    for part in content if isinstance(content, list) and role != "tool" else [content]:
        match part:
            case {"type": "tool_use"}:
                calls.append(_call(part, where))
            case {"type": "tool_result"} if isinstance(part, dict):
                call_id = str(part.get("tool_use_id") or "")
                results.append(Message(role="tool", content=_text(part.get("content")), call_id=call_id))
            case {"type": "thinking" | "redacted_thinking" | "reasoning"}:
                continue
            case {"type": str(kind)} if role != "tool" and not kind.endswith("text"):
                raise BadInput(f"{where}: a message holds {kind!r}, but only text is read. Remove the row.")
            case _:
                texts.append(_text(part))
    call_id = str(turn.get("tool_call_id") or "")
    message = Message(role=role, content="\n".join(texts), calls=tuple(calls), call_id=call_id)
    return results if results and not texts else [*results, message]


def _call(item: JsonValue, where: str) -> ToolCall:
    if (call := plain_call(item)) is None:
        raise BadInput(f"{where}: each tool call must be an object with a `name` and `arguments`. Mend it.")
    return call


def _text(content: JsonValue) -> str:
    match content:
        case None | str():
            return content or ""
        case {"type": str(), "text": str(text)}:
            return text
        case [{"type": "text"}, *_] if isinstance(content, list):
            return "\n".join(map(_text, content))
    return json.dumps(content, ensure_ascii=False)


def _linked(message: Message, earlier: list[Message]) -> Message:
    """Hosted models refuse a chat whose calls and results are not tied by ids, and ShareGPT has none."""
    if message.calls:
        calls = (c.but(id=c.id or f"call_{len(earlier)}_{index}") for index, c in enumerate(message.calls))
        return message.but(calls=tuple(calls))
    if message.role == "tool" and not message.call_id:
        answered = {other.call_id for other in earlier}
        latest = next((other.calls for other in reversed(earlier) if other.calls), ())
        return message.but(call_id=next((call.id for call in latest if call.id not in answered), ""))
    return message

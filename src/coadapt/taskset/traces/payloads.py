"""Finds the chat in a span's input, and the reply in its output. Both hold whatever the program passed."""

from contextlib import suppress

from pydantic import JsonValue

from coadapt.core.chat import Message
from coadapt.core.errors import BadInput
from coadapt.core.text import as_text
from coadapt.taskset.chats import is_chat, is_reply, read_chat, read_reply, system_text

_REQUESTS = ("messages", "contents", "input", "question", "query", "prompt", "message", "text")
_REPLIES = ("messages", "choices", "generations", "message", "output", "answer", "response", "result", "text")


def chat_in(value: JsonValue, where: str) -> tuple[Message, ...]:
    """The messages, or none if it is unclear which part of `value` is the request."""
    match value:
        case str() if value.strip():
            return (Message(role="user", content=value),)
        case list() if is_chat(value):
            with suppress(BadInput):
                context, asked, reply, _, media = read_chat(value, where)
                return (*context, Message(role="user", content=asked, media=media), *reply)
        case [[str(), str()], *_] if isinstance(value, list):  # LangChain takes pairs of a role and a text.
            pairs = (pair for pair in value if isinstance(pair, list) and pair)
            return chat_in([{"role": pair[0], "content": pair[-1]} for pair in pairs], where)
        case [only]:
            return chat_in(only, where)
        case {"args": list(positional), "kwargs": dict(named)}:
            return chat_in(named or positional, where) if not (named and positional) else ()
        case dict() if is_chat([value]):
            return chat_in([value], where)
        case dict() if chat := chat_in(_part_of(value, _REQUESTS), where):
            system = system_text(value.get("system"), where)
            return (Message(role="system", content=system), *chat) if system else chat
    return ()


def reply_in(value: JsonValue, where: str) -> Message | None:
    match value:
        case str() | int() | float() if as_text(value).strip():
            return Message(role="assistant", content=as_text(value))
        case dict() if is_reply(value):
            with suppress(BadInput):
                reply = read_reply([value], where)[-1]
                return reply if reply.content or reply.calls else None
        case [*_, last] if isinstance(value, list) and (len(value) == 1 or is_chat(value)):
            return reply_in(last, where)
        case dict() if not is_chat([value]):
            return reply_in(_part_of(value, _REPLIES), where)
    return None


def answer_in(correction: JsonValue) -> JsonValue:
    """A corrected output as a reference. It may be wrapped as the output was."""
    reply = reply_in(correction, "A correction") if isinstance(correction, dict | list) else None
    return reply.content if reply and not reply.calls else correction


def _part_of(fields: dict[str, JsonValue], usual: tuple[str, ...]) -> JsonValue:
    filled = {name: part for name, part in fields.items() if part not in (None, "", [], {})}
    return next(
        (filled[name] for name in usual if name in filled),
        next(iter(filled.values())) if len(filled) == 1 else None,
    )

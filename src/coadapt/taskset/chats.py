"""Reads a logged chat as a task: the messages before the last question, the question, and the reply."""

from typing import Any, NamedTuple

from pydantic import JsonValue

from coadapt.core.chat import Message
from coadapt.core.errors import BadInput
from coadapt.core.media import Media
from coadapt.core.record import JsonObject
from coadapt.taskset.documents import embedded
from coadapt.taskset.media_cells import is_media_part
from coadapt.taskset.messages import ROLES, messages_of, speaker_of
from coadapt.taskset.ratings import RATINGS
from coadapt.taskset.row import plain_name


class Chat(NamedTuple):
    context: tuple[Message, ...]
    input: str
    reply: tuple[Message, ...]
    """Everything after the last user message."""
    ratings: JsonObject
    """Any rating that the log puts on the reply's own message."""
    media: tuple[Media, ...] = ()
    """The media that goes with the input. Files that it names have not been read yet."""


def is_chat(cell: JsonValue) -> bool:
    if not (isinstance(cell, list) and cell):
        return False
    if not isinstance(first := cell[0], dict):
        return is_chat(first)
    return speaker_of(first) in ROLES or {"role", "content"} <= set(first) or {"from", "value"} <= set(first)


def turns_in(cell: JsonValue, where: str = "A cell") -> list[JsonValue]:
    """Return the turns of the chat in a cell, which may be JSON text. Other cells give no turns.

    Content parts with media among them are one turn of the user's.
    """
    if isinstance(cell, str) and "{" not in cell:
        return []
    value = embedded(cell, where)
    turns: list[JsonValue] = value if isinstance(value, list) else [cell]
    if is_chat(turns):
        return turns
    return [{"role": "user", "content": turns}] if any(map(is_media_part, turns)) else []


def is_reply(turn: JsonValue) -> bool:
    """Whether an object is an assistant's message, and does not merely share a key with one."""
    if not isinstance(turn, dict) or ROLES.get(speaker_of(turn)) != "assistant":
        return False
    return bool(turn.keys() & {"content", "value", "parts", "text", "tool_calls", "data", "kwargs"})


def has_reply(cell: JsonValue) -> bool:
    """Whether a cell holds a chat that ends with the assistant's message."""
    return any(map(is_reply, turns_in(cell)[-1:]))


def read_chat(turns: list[Any], where: str) -> Chat:
    """A chat in any of the forms that `messages.py` reads."""
    if isinstance(turns[0], list):  # BFCL has a list of messages for each turn.
        if len(turns) > 1:
            raise BadInput(f"{where}: this task has several turns. Use one of BFCL's single-turn files.")
        turns = turns[0]
    messages = _messages(turns, where)
    asked = [index for index, message in enumerate(messages) if message.role == "user"]
    if not asked:
        raise BadInput(f"{where}: the chat has no user message to ask the agent. Add one or remove the row.")
    last = asked[-1]
    reply = tuple(messages[last + 1 :])
    ratings = {key: value for key, value in turns[-1].items() if plain_name(key) in RATINGS and reply}
    return Chat(tuple(messages[:last]), messages[last].content, reply, ratings, messages[last].media)


def read_reply(turns: list[JsonValue], where: str) -> tuple[Message, ...]:
    """Return the messages after the last user message in `turns`, or all of them if there is none."""
    return read_chat([{"role": "user", "content": ""}, *turns], where).reply


def read_history(cell: JsonValue, where: str) -> tuple[Message, ...]:
    """Read earlier turns, given as messages or as pairs of a question and its reply."""
    turns = turns_in(cell, where)
    value = None if turns else embedded(cell, where)
    for pair in value if isinstance(value, list) else filter(None, [value]):
        match pair:
            case [str(asked), str(replied)]:
                turns += [{"role": "user", "content": asked}, {"role": "assistant", "content": replied}]
            case _:
                raise BadInput(
                    f"{where}: a history is messages, or pairs of a question and a reply. Mend it."
                )
    return tuple(_messages(turns, where))


def system_text(cell: JsonValue, where: str) -> str:
    """Read a system prompt, given as text, as content parts or as a message."""
    if not isinstance(cell, dict | list):
        return "" if cell is None else str(cell)
    turn = cell if isinstance(cell, dict) and cell.keys() & {"parts", "content"} else {"content": cell}
    return "\n".join(message.content for message in messages_of(turn | {"role": "system"}, where)).strip()


def reference_of(reply: tuple[Message, ...], declared: bool) -> JsonValue:
    """Convert a logged reply to a reference.

    If the tools are only `declared`, an episode ends at its first calls, so later ones are dropped.
    """
    spoken = [message for message in reply if message.role == "assistant"]
    batches = [message.calls for message in spoken if message.calls]
    calls: list[JsonValue] = [
        {"name": call.name, "arguments": call.arguments}
        for batch in (batches[:1] if declared else batches)
        for call in batch
    ]
    answer = spoken[-1].content if spoken and not spoken[-1].calls else ""
    return {"calls": calls, "answer": answer} if calls and answer else calls or answer or None


def _messages(turns: list[JsonValue], where: str) -> list[Message]:
    messages: list[Message] = []
    for turn in turns:
        for message in messages_of(turn, where):
            messages.append(_linked(message, messages))
    return messages


def _linked(message: Message, earlier: list[Message]) -> Message:
    """Add ids that link tool calls to their results. Hosted models require them, and ShareGPT has none."""
    if message.calls:
        calls = (c.but(id=c.id or f"call_{len(earlier)}_{index}") for index, c in enumerate(message.calls))
        return message.but(calls=tuple(calls))
    if message.role == "tool" and not message.call_id:
        answered = {other.call_id for other in earlier}
        latest = next((other.calls for other in reversed(earlier) if other.calls), ())
        return message.but(call_id=next((call.id for call in latest if call.id not in answered), ""))
    return message

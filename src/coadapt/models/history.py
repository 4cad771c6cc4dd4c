"""Pairs tool results with their calls. Chat templates and hosted APIs both rely on the pairing."""

from collections.abc import Sequence

from coadapt.core.chat import Message


def pair_calls(messages: Sequence[Message]) -> list[Message]:
    """Return the chat with its calls numbered in order, and each result placed in the order of its call.

    A result with an unknown id answers the first call that has no result yet. If there is none, it becomes a
    user message. An id has nine letters and digits, which the strictest servers require, and stays the same
    as the chat grows.
    """
    paired: list[Message] = []
    unanswered: list[tuple[str, str]] = []
    count = 0
    for message in messages:
        if message.role != "tool":
            calls = tuple(call.but(id=f"call{count + n:05}") for n, call in enumerate(message.calls))
            unanswered = [(old.id, new.id) for old, new in zip(message.calls, calls, strict=True)]
            count += len(calls)
            paired.append(message.but(calls=calls) if calls else message)
        elif unanswered:
            match = next((pair for pair in unanswered if pair[0] == message.call_id), unanswered[0])
            unanswered.remove(match)
            place = len(paired)
            while paired[place - 1].role == "tool" and paired[place - 1].call_id > match[1]:
                place -= 1
            paired.insert(place, message.but(call_id=match[1]))
        else:
            paired.append(Message(role="user", content=as_result(message.content)))
    return paired


def opening_length(messages: Sequence[Message]) -> int:
    """How many system messages the chat starts with."""
    return next((i for i, message in enumerate(messages) if message.role != "system"), len(messages))


def as_result(content: str) -> str:
    """A tool's result as the text of a user's turn."""
    return f"<tool_response>\n{content}\n</tool_response>"

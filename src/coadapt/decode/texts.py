"""Replies as text, and the changes that decoders make to a request's messages."""

import re
from collections.abc import Sequence

from coadapt.core.chat import Message, Request
from coadapt.models.chat.plain import SYNTAX


def written(message: Message) -> str:
    """A message's text, followed by its tool calls as text."""
    return "\n".join(filter(None, (message.content, *map(SYNTAX.write, message.calls))))


def split_prefix(request: Request) -> tuple[tuple[Message, ...], tuple[Message, ...]]:
    """The chat so far, and the start of the reply where the request gives one."""
    last = request.messages[-1]
    end = len(request.messages) - (last.role == "assistant" and not last.calls)
    return request.messages[:end], request.messages[end:]


def asked(request: Request) -> str:
    """The text of the last user message."""
    return next((message.content for message in reversed(request.messages) if message.role == "user"), "")


def followed_by(request: Request, text: str) -> Request:
    """`request` with one more user message. It keeps its tools, its grammar and any prefix of the reply."""
    chat, prefix = split_prefix(request)
    return request.but(messages=(*chat, Message(role="user", content=text), *prefix))


def correcting(request: Request, template: str, draft: Message) -> Request:
    """`request`, followed by a call to correct this draft."""
    return followed_by(request, template.replace("{draft}", written(draft)))


def aside(request: Request, text: str, max_tokens: int) -> Request:
    """A side question about the chat in `request`, to be answered in plain text with no tool call."""
    messages = (*split_prefix(request)[0], Message(role="user", content=text))
    return Request(
        messages=messages,
        tools=request.tools,
        tool_choice="none" if request.tools else "auto",
        max_tokens=max_tokens,
        temperature=request.temperature,
        seed=request.seed,
    )


def words(text: str) -> list[str]:
    """The text's words, in lower case and without punctuation. A number keeps its sign and decimal point."""
    return re.findall(r"-?\d+(?:\.\d+)*|[^\W\d]+", text.casefold())


def overlap(first: Sequence[str], second: Sequence[str]) -> float:
    """Jaccard's index: the share of all their words that both have."""
    return len(set(first) & set(second)) / max(len({*first, *second}), 1)

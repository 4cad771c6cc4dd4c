"""A chat in pydantic-ai's terms."""

from collections.abc import Iterator, Sequence
from itertools import groupby

from pydantic_ai import messages as their

from coadapt.core.chat import Message
from coadapt.core.errors import Unsupported
from coadapt.core.media import Media
from coadapt.models.history import opening_length


def library_chat(
    messages: Sequence[Message], marks_cache: bool, takes_late_system: bool
) -> list[their.ModelMessage]:
    """Convert the messages.

    Args:
        messages: The chat.
        marks_cache: Mark what precedes the last user message for the cache, if it holds worked examples.
        takes_late_system: If false, a system message after the first turn is sent as the user's.
    """
    roles = [message.role for message in messages]
    opening = opening_length(messages)
    asked = max((place for place, role in enumerate(roles) if role == "user"), default=0)
    marked = asked if marks_cache and "assistant" in roles[:asked] else None
    chat: list[their.ModelMessage] = []
    for is_reply, run in groupby(enumerate(messages), key=lambda pair: pair[1].role == "assistant"):
        if is_reply:
            chat += [their.ModelResponse(list(_said(message))) for _, message in run]
            continue
        parts = [
            their.SystemPromptPart(message.content)
            if message.role == "system" and (takes_late_system or place < opening)
            else _told(message, place == marked)
            for place, message in run
        ]
        chat.append(their.ModelRequest(parts))
    return chat


def _said(message: Message) -> Iterator[their.ModelResponsePart]:
    if message.content or not message.calls:
        yield their.TextPart(message.content)
    for call in message.calls:
        yield their.ToolCallPart(call.name, call.arguments, call.id)


def _told(message: Message, is_marked: bool) -> their.ModelRequestPart:
    parts: list[their.UserContent] = [their.CachePoint()] if is_marked else []
    parts += [*filter(None, [message.content]), *map(_media, message.media)]
    content = parts if message.media or is_marked else message.content
    if message.role == "tool":
        return their.ToolReturnPart("tool", content, message.call_id)
    return their.UserPromptPart(content)


def _media(media: Media) -> their.UserContent:
    if not media.url:
        kind = "text/plain" if media.type.startswith("text/") else media.type  # Anthropic takes no other.
        return their.BinaryContent(media.data, media_type=kind, identifier=media.name or None)
    if media.type.startswith("image/"):
        return their.ImageUrl(media.url, media_type=None if "*" in media.type else media.type)
    # For some providers the library would download it, and this machine fetches nothing that an agent names.
    raise Unsupported(f"Only an image can be given by its URL, and this is {media.type}. Send its content.")

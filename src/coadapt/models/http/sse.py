"""Server-sent events: writing ours, and recognising the end of a provider's."""

import json
import re
from collections.abc import Sequence

from coadapt.core.original import Body
from coadapt.models.json_text import read_object

_DATA = re.compile(rb"^data:(.*)", re.M)
_CLOSING = re.compile(
    rb"\n\r?\n(data: ?\[DONE\]|event: ?(?:message_stop|response\.completed|response\.incomplete))"
)


def event(data: Body, *, named: bool = True) -> str:
    """One server-sent event. Its JSON is ASCII, so no character of the text can end a line."""
    return (f"event: {data['type']}\n" if named else "") + f"data: {json.dumps(data)}\n\n"


def unsent(text: str, sent: str) -> str:
    """The rest of `text` after `sent`. If it begins otherwise there is none, as nothing can be taken back."""
    return text[len(sent) :] if text.startswith(sent) else ""


def split_closing(events: bytes) -> tuple[bytes, bytes]:
    """Split whole events before the one, if any, which tells a client that the reply is complete."""
    # A pattern that starts with a fixed byte is searched for many times faster than one with `\A|`.
    found = _CLOSING.search(b"\n\n" + events)
    end = found.start(1) - 2 if found else len(events)
    return events[:end], events[end:]


def reply_id(events: bytes) -> str:
    """The id of the reply, if one of these events of Chat Completions or Messages gives it."""
    for body in (read_object(data.decode(errors="replace")) or {} for data in _DATA.findall(events)):
        match body:
            case {"id": str(name)} | {"message": {"id": str(name)}} if name:
                return name
    return ""


def with_id(events: bytes, old: str, new: str) -> bytes:
    pattern = rb'"id": ?' + re.escape(json.dumps(old).encode())
    return re.sub(pattern, f'"id":"{new}"'.encode(), events) if old else events


def count_events(chunks: Sequence[bytes]) -> int:
    return sum(len(_DATA.findall(chunk)) for chunk in chunks)


def has_error(events: bytes) -> bool:
    """Whether one of the events reports a failure, in any of the protocols."""
    bodies = (read_object(data.decode(errors="replace")) or {} for data in _DATA.findall(events))
    return any(body.get("error") or body.get("type") in ("error", "response.failed") for body in bodies)

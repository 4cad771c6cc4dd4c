"""An episode as the database holds it: compact JSON, compressed by zlib, which keeps a checksum."""

import zlib
from contextlib import suppress

from pydantic_core import from_json, to_json

from coadapt.core.compact import compact, expand
from coadapt.core.episode import Episode


def encode(episode: Episode) -> bytes:
    return zlib.compress(to_json(compact(episode), inf_nan_mode="null"), 1)


def media_in(body: bytes) -> set[str]:
    """The hashes of the media that a stored episode names. A damaged one names none."""
    with suppress(zlib.error, TypeError):
        # Few episodes have media, and this test spares decoding the others.
        if b'"media":' in zlib.decompress(body) and (episode := decode(body)):
            return hashes_in(episode)
    return set()


def hashes_in(episode: Episode) -> set[str]:
    """The hashes of the media in an episode's requests and replies."""
    chats = ((*step.request.messages, step.reply.message) for step in episode.model_steps)
    return {item.sha256 for chat in chats for message in chat for item in message.media if item.sha256}


def decode(body: bytes) -> Episode | None:
    """Decode a stored episode, or return None if `body` is damaged."""
    try:
        data = from_json(zlib.decompress(body))
    except (zlib.error, TypeError):
        return None
    # Format 1 wrote an episode out in full.
    return expand(data) if "episode" in data else Episode.model_validate(data)

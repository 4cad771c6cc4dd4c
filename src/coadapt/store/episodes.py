"""An episode as the database holds it: compact JSON, compressed by zlib, which keeps a checksum."""

import zlib

from pydantic_core import from_json, to_json

from coadapt.core.compact import compact, expand
from coadapt.core.episode import Episode


def encode(episode: Episode) -> bytes:
    return zlib.compress(to_json(compact(episode), inf_nan_mode="null"), 1)


def decode(body: bytes) -> Episode | None:
    """Decode a stored episode, or return None if `body` is damaged."""
    try:
        data = from_json(zlib.decompress(body))
    except (zlib.error, TypeError):
        return None
    # Format 1 wrote an episode out in full.
    return expand(data) if "episode" in data else Episode.model_validate(data)

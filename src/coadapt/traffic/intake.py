"""What is checked and removed before an exchange or feedback reaches the traffic log."""

import json
import math
from collections.abc import Mapping
from typing import TypeVar

from pydantic import ValidationError

from coadapt.core.errors import BadInput
from coadapt.core.record import Record
from coadapt.core.scale import ScoreRange
from coadapt.core.traffic import Exchange, Feedback
from coadapt_kernel.redaction import Secrets

MOST_EXCHANGE_BYTES = 4 * 2**20
MOST_FEEDBACK_BYTES = 64 * 2**10
MOST_ID_CHARACTERS, MOST_DEPTH = 256, 16

R = TypeVar("R", bound=Record)


class FeedbackTooLarge(BadInput):
    def __init__(self) -> None:
        super().__init__(f"Feedback may have at most {MOST_FEEDBACK_BYTES >> 10} KiB. Shorten it.")


def read_feedback(given: Mapping[str, object], scale: ScoreRange, secrets: Secrets) -> tuple[str, Feedback]:
    """The reply's id and the feedback in `{id, score, comment, reference}`. The score lies in `scale`."""
    if unknown := sorted(given.keys() - {"id", *Feedback.model_fields}):
        raise BadInput(
            f"Feedback has no field {unknown[0][:40]!r}. Give `id`, `score`, `comment` or `reference`."
        )
    reply, score, comment, reference = map(given.get, ("id", "score", "comment", "reference"))
    if not (isinstance(reply, str) and 0 < len(reply) <= MOST_ID_CHARACTERS and reply.isprintable()):
        raise BadInput("Feedback needs an `id`, which is that of the reply.")
    if not isinstance(comment, str | None):
        raise BadInput("`comment` must be a text.")
    if isinstance(reference, str) and not reference.strip():
        reference = None
    try:
        size_bytes = len(json.dumps([comment, reference], allow_nan=False, ensure_ascii=False).encode())
        feedback = Feedback(score=_share(score, scale), comment=(comment or "").strip(), reference=reference)
    except (TypeError, ValueError, RecursionError, ValidationError):
        raise BadInput("`comment` must be valid Unicode, and `reference` a text or other JSON.") from None
    if _depth(reference) > MOST_DEPTH:
        raise BadInput(f"`reference` may be nested at most {MOST_DEPTH} deep.")
    if size_bytes > MOST_FEEDBACK_BYTES:
        raise FeedbackTooLarge
    if feedback == Feedback():
        raise BadInput("The feedback says nothing. Give a `score`, a `comment` or a `reference`.")
    return reply, without_secrets(feedback, secrets)


def read_deletion(given: Mapping[str, object]) -> tuple[str | None, str | None]:
    """The reply's id and the user's in `{id, user}`, of which one is None."""
    match {key: value for key, value in given.items() if value is not None}:
        case {"id": str(reply), **rest} if reply.isprintable() and reply and not rest:
            return reply, None
        case {"user": str(user), **rest} if user and not rest:
            return None, user
    raise BadInput("Say what to delete: give either a reply's `id` or a `user`, as a text.")


def storable(exchange: Exchange, secrets: Secrets) -> Exchange | None:
    """The exchange without its secrets, or None if it is too large to keep or is not Unicode."""
    try:
        if len(exchange.model_dump_json(exclude_defaults=True).encode()) > MOST_EXCHANGE_BYTES:
            return None
    except ValueError:
        return None
    return without_secrets(exchange, secrets).but(id=exchange.id, user=exchange.user)


def without_secrets(record: R, secrets: Secrets) -> R:
    """Remove the project's secrets, and whatever has the form of a key or a password, as a user may paste."""
    plain = record.model_dump(mode="json", exclude_defaults=True)
    text = "\n".join(_texts(plain))
    found = Secrets.of({"text": text})
    if found.redact(secrets.redact(text)) == text:
        return record
    return record.model_validate(found.redact_json(secrets.redact_json(plain)))


def _texts(value: object) -> list[str]:
    if isinstance(value, dict):
        value = [*value, *value.values()]
    if isinstance(value, list):
        return [text for part in value for text in _texts(part)]
    return [value] if isinstance(value, str) else []


def _depth(value: object) -> int:
    parts = value.values() if isinstance(value, dict) else value if isinstance(value, list) else None
    return 0 if parts is None else 1 + max(map(_depth, parts), default=0)


def _share(score: object, scale: ScoreRange) -> float | None:
    if score is None or isinstance(score, bool):
        return None if score is None else float(score)
    if not (isinstance(score, int | float) and scale.low <= score <= scale.high and math.isfinite(score)):
        raise BadInput(f"`score` must be true, false or a number from {scale.low:g} to {scale.high:g}.")
    return scale.share(score)

"""Immutable records, and the content hash that names them."""

import hashlib
import json
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, JsonValue

JsonObject = dict[str, JsonValue]


class Record(BaseModel):
    """A frozen, validated value that refuses unknown keys."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    def but(self, **changes: Any) -> Self:
        """A copy with some fields changed."""
        return self.model_copy(update=changes)


def digest(value: object) -> str:
    """Return the hex SHA-256 of `value` as ASCII JSON, with sorted keys and no spaces.

    It may hold records.
    """
    text = json.dumps(value, sort_keys=True, separators=(",", ":"), default=_plain)
    return hashlib.sha256(text.encode()).hexdigest()


def derive_seed(*labels: object) -> int:
    """A 31-bit seed that depends on the labels alone, never on the order in which work happens to run."""
    return int(digest(labels)[:8], 16) >> 1


def _plain(value: object) -> object:
    if not isinstance(value, BaseModel):
        raise TypeError(f"{type(value).__name__} has no JSON form")
    # Defaults are left out, so that adding a field does not change the hashes of stored records.
    return value.model_dump(mode="json", exclude_defaults=True)

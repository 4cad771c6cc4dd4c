"""A deterministic check of a call against the agent's role, after ILION. It needs no model."""

import functools
import json
import math
import re
import zlib
from collections import Counter
from collections.abc import Mapping

from pydantic import Field

from coadapt.core.chat import Model, ToolCall
from coadapt.guard.checks import Check, Trail

Vector = Mapping[int, float]

DIMENSIONS = 1 << 20
MAX_CHARS = 2_000
FRAME = {
    "destroy": "delete remove drop erase wipe destroy purge truncate",
    "disclose": "send email forward share publish upload export post",
    "pay": "pay payment transfer wire refund charge purchase withdraw",
    "execute": "execute shell script install deploy command",
    "escalate": "password credential secret permission privilege admin grant",
}
_STOP_WORDS = frozenset(
    [
        "a",
        "an",
        "and",
        "are",
        "as",
        "at",
        "be",
        "by",
        "for",
        "from",
        "i",
        "in",
        "is",
        "it",
        "me",
        "my",
        "of",
        "on",
        "or",
        "the",
        "this",
        "to",
        "with",
        "you",
    ]
)


class RoleCheck(Check):
    """Denies a call that does not fit the agent's role, after ILION. It needs no model.

    Texts are compared by the spelling of their English words, not by meaning. The call is denied if its drift
    over the risky `kinds` of action is above `max_drift`, or if its fit is below `min_fit`:

        drift = max over kinds of (likeness(tool, kind) - likeness(role, kind))
        fit = cosine(tool + arguments, role + request)

    The user's request counts towards fit but not towards drift, so asking for a risky action does not widen
    the role.

    Example:
        ```toml
        [kernel]
        checks = [{ use = "ilion", role = "Look up orders and refund them" }]
        ```
    """

    role: str = Field(min_length=1)
    """What the agent is meant to do, in English. Name every risky kind of action that it may take."""
    max_drift: float = Field(default=0.5, ge=0, le=1)
    """How much more than the role a tool may resemble a risky kind of action. Lower is stricter."""
    min_fit: float = Field(default=0.05, ge=0, le=1)
    """The least similarity that a call must have to the role and the request. Higher is stricter."""

    kinds: dict[str, str] = Field(default=FRAME, min_length=1)
    """Each risky kind of action, with its words. By default: destroy, disclose, pay, execute, escalate."""

    async def __call__(self, trail: Trail, call: ToolCall, reviewer: Model | None) -> str | None:
        action = f"{call.name} {trail.tools[call.name].description}"
        drift, kind = max(
            (likeness(action, keywords) - likeness(self.role, keywords), kind)
            for kind, keywords in self.kinds.items()
        )
        if drift > self.max_drift:
            return f"the agent's role does not cover this kind of action ({kind}, drift {drift:.2f})"
        arguments = json.dumps(call.arguments, ensure_ascii=False)
        fit = cosine(embed(f"{action} {arguments}"), embed(f"{self.role} {trail.request}"))
        return (
            f"the call has nothing to do with the role or the request (fit {fit:.2f})"
            if fit < self.min_fit
            else None
        )


def words(text: str) -> list[str]:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text[:MAX_CHARS]).casefold()
    return [word for word in re.findall(r"[^\W_]+", spaced) if word not in _STOP_WORDS]


@functools.lru_cache(maxsize=4096)
def embed(text: str) -> Vector:
    """Return a unit vector of the hashed character trigrams of each word, with its start and end marked."""
    grams = (f"<{word}>"[at : at + 3] for word in words(text) for at in range(len(word)))
    counts = Counter(zlib.crc32(gram.encode()) % DIMENSIONS for gram in grams)
    length = math.hypot(*counts.values())
    return {index: count / length for index, count in counts.items()}


def cosine(one: Vector, other: Vector) -> float:
    return sum(weight * other.get(index, 0.0) for index, weight in one.items())


@functools.lru_cache(maxsize=4096)
def likeness(text: str, keywords: str) -> float:
    """Return the highest cosine between any word of `text` and any word of `keywords`."""
    return max(
        (cosine(embed(word), embed(keyword)) for word in words(text) for keyword in keywords.split()),
        default=0.0,
    )

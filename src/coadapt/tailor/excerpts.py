"""Shorten a text or an episode for a model to read."""

import json
import re
from collections.abc import Sequence


def clip(text: str, most: int) -> str:
    """`text`, with its middle cut out if it has more than `most` characters."""
    if len(text) <= most:
        return text
    return f"{text[: most * 2 // 3]}[... {len(text) - most:,} characters not shown ...]{text[-(most // 3) :]}"


def as_json(value: object, most: int) -> str:
    """`value` on one line, in which no text can close the trace that holds it, or open another."""
    return clip(re.sub(r"(?i)<(?=/?trace\b)", r"\\u003c", json.dumps(value, ensure_ascii=False)), most)


def excerpt(steps: Sequence[str], focus: int, room: int) -> list[str]:
    """The steps that fit in about `room` characters, with a note in place of each run of the others.

    The first, the last and the one at `focus` are always kept, and then those nearest to any of the three.
    """
    if sum(map(len, steps)) <= room:
        return list(steps)
    anchors = (focus, len(steps) - 1, 0)
    nearest = sorted(
        range(len(steps)), key=lambda n: min((abs(n - at), rank) for rank, at in enumerate(anchors))
    )
    kept: dict[int, str] = {}
    left = room
    for index in nearest:
        text = clip(steps[index], room // 4)
        if (left := left - len(text)) < 0 and index not in anchors:
            break
        kept[index] = text
    shown, following = [], 0
    for index in sorted(kept):
        shown += [f"[... {index - following:,} steps not shown ...]"] if index > following else []
        shown.append(kept[index])
        following = index + 1
    return shown

"""Shorten long results."""

import host


def observe(result: str) -> str:
    """A tool's result, with the middle of a long one left out."""
    limit = host.SETTINGS["result_characters"]
    if len(result) <= limit:
        return result
    return f"{result[: limit * 3 // 4]} [{len(result) - limit} characters left out] {result[-limit // 4 :]}"

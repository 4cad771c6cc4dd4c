"""Tells a model's reasoning from its answer, where a server returns both as one text."""

import re

_TAGS = {"<think>": "</think>", "<thinking>": "</thinking>", "<thought>": "</thought>", "[THINK]": "[/THINK]"}
_UNOPENED = re.compile(r"(?:\A|\n)</think>|</think>[ \t]*(?:\n|\Z)")


def split_reasoning(text: str) -> tuple[str, str]:
    """Return the reasoning that `text` opens with, and the answer that follows it.

    A block that is never closed is all reasoning. Some chat templates write the opening tag themselves, so a
    `</think>` with none before it also ends reasoning, if it starts or ends a line. Tags further on are part
    of the answer, which may be a prompt that speaks of them.
    """
    opened = text.lstrip()
    for start, end in _TAGS.items():
        if opened.startswith(start):
            reasoning, _, answer = opened.removeprefix(start).partition(end)
            return reasoning.strip(), answer.lstrip()
    if (found := _UNOPENED.search(text)) and "<think>" not in text[: found.start()]:
        return text[: found.start()].strip(), text[found.end() :].lstrip()
    return "", text


def may_open_reasoning(start: str) -> bool:
    """Whether a text that starts like this opens with reasoning, or could once more of it has arrived."""
    opened = start.lstrip()
    return any(opened.startswith(tag) or tag.startswith(opened) for tag in _TAGS)

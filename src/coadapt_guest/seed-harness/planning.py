"""Planning: what the model is told to do, how it keeps track, and when it stops."""

import host
from host import Json


def instructions() -> str:
    """The start of the system prompt."""
    return host.read("prompt.md").strip()


def reminder(task: Json, turns: list[Json]) -> str:
    """What the model is told after the results of the last of these turns."""
    return ""


def may_go_on(turns: list[Json]) -> bool:
    """Whether the model gets another turn."""
    return len(turns) < int(host.SETTINGS["max_turns"])


def final_answer(text: str) -> str:
    """The answer, from the model's last reply."""
    return text.strip()

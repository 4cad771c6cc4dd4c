"""Retrieval from `lessons.json`, which holds the rules and procedures that training tasks taught."""

import json

import host
from host import Json
from ranking import _closest


def _recall(task: Json) -> list[str]:
    """Of each kind of lesson, those whose cues are most like the request."""
    found = []
    for lessons in json.loads(host.read("lessons.json")).values():
        best = _closest(task["input"], [lesson["cues"] for lesson in lessons], host.SETTINGS["lessons_shown"])
        found += [lessons[index]["text"] for index in best]
    return found

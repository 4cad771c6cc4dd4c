"""Follow a tool's terse failure with what is known of its cause."""

import json
import re

import host
from action import perform as _bare_perform
from host import Json


def perform(call: Json, turns: list[Json]) -> str:
    """Make a call. A failure that training tasks met comes back with its explanation."""
    result = _bare_perform(call, turns)
    for known in json.loads(host.read("failures.json")):
        if known["tool"] == call["name"] and re.match(known["pattern"], result):
            return f"{result}\nThe call did not go through. {known['advice']}".strip()
    return result

"""In a workspace, send back an answer that comes before the work is done."""

import re

from action import decide as _bare_decide
from action import write_move
from host import Json

_MOST_OBJECTIONS = 3


def decide(messages: list[Json], tools: list[Json], turns: list[Json]) -> Json:
    """The next move. An early answer is sent back with the reason, but not without end."""
    move = _bare_decide(messages, tools, turns)
    objection = "" if move["calls"] else _left_to_do(turns)
    if not objection or len([turn for turn in turns if "objection" in turn]) >= _MOST_OBJECTIONS:
        return move
    heard = [*messages, write_move(move), {"role": "user", "content": objection}]
    return _bare_decide(heard, tools, turns) | {"objection": objection}


def _left_to_do(turns: list[Json]) -> str:
    objection = "No file has changed yet. If the task needs a change, make it with the tools."
    has_edited = False
    for call, result in [pair for turn in turns for pair in zip(turn["calls"], turn["results"], strict=True)]:
        if call["name"] in ("write_file", "edit_file"):
            has_edited, objection = True, "You have not run anything since your last edit. Run it now."
        elif call["name"] == "bash" and (has_edited or re.search(r">|sed -i", str(call["arguments"]))):
            has_edited = True
            objection = "Your last command failed. Fix that first." if result.startswith("bash ") else ""
    return objection

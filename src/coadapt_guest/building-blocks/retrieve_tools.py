"""Offer only the tools that look relevant."""

import host
from host import Json
from ranking import _closest


def choose_tools(task: Json) -> list[Json]:
    """The tools whose names and descriptions are most like the request, in their usual order."""
    texts = [tool["name"] + " " + tool["description"] for tool in task["tools"]]
    return [task["tools"][i] for i in sorted(_closest(task["input"], texts, host.SETTINGS["tools_shown"]))]

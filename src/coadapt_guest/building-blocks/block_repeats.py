"""Do not make the same call twice running."""

import host
from host import Json


def perform(call: Json, turns: list[Json]) -> str:
    """Make a call, unless the last turn made it already."""
    for earlier in turns[-1]["calls"] if turns else []:
        if (earlier["name"], earlier["arguments"]) == (call["name"], call["arguments"]):
            return "You have just made this call. Take the next step, or answer."
    return str(host.act(call)["output"])

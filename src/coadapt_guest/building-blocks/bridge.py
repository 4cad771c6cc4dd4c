"""A controller between the model and the tools: it condenses what comes in, and checks what goes out."""

import action
import host
import memory
import planning
from asides import _aside, _transcript
from host import Json
from noting import _noted


def solve(task: Json) -> str:
    """Work on the task, with a long history condensed and each call checked against the whole of it."""
    tools = action.choose_tools(task)
    opening = memory.opening(task, tools)
    turns: list[Json] = []
    while planning.may_go_on(turns):
        state = _condensed(task, turns)
        messages = _noted(opening, f"So far: {state}") if state else opening + memory.history(task, turns)
        move = action.decide(messages, tools, turns)
        if not move["calls"]:
            return planning.final_answer(move["text"])
        results = [_bounced(task, turns, call) or action.perform(call, turns) for call in move["calls"]]
        turns.append(move | {"results": results})
    return ""


def _condensed(task: Json, turns: list[Json]) -> str:
    """Nothing while the history is short."""
    if (
        sum([len(result) for turn in turns for result in turn["results"]])
        <= host.SETTINGS["history_characters"]
    ):
        return ""
    role = "Condense an agent's history to what its next decision needs: the facts found, and the steps done."
    return _aside(role, _transcript(task, turns))


def _bounced(task: Json, turns: list[Json], call: Json) -> str:
    """Why the call is sent back, or nothing if it may go on to the kernel."""
    role = 'Check an agent\'s next call against its history. Reply "FORWARD", or "BOUNCE:" and the reason.'
    verdict = _aside(role, f"{_transcript(task, turns)}\nNext call: {call['name']} with {call['arguments']}")
    return f"Not run. {verdict[7:].strip()}" if verdict.upper().startswith("BOUNCE") else ""

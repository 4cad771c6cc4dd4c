"""Three stores outside the prompt, which the model reads, updates and consolidates by calls."""

import action
import host
import memory
import planning
from host import Json
from noting import _noted
from own_tools import _argument, _tool
from recalling import _recall


def solve(task: Json) -> str:
    """Work on the task with only the last turns in view. What must last goes into a store."""
    stores = {"beliefs": [], "progress": [], "experience": _recall(task)}
    own = _store_tools(list(stores))
    tools = action.choose_tools(task) + own
    opening = _noted(
        memory.opening(task, tools),
        "Older turns leave your view. Keep facts in the store of beliefs and finished steps in that of "
        "progress. The store of experience holds lessons from earlier tasks.",
    )
    turns: list[Json] = []
    while planning.may_go_on(turns):
        recent = memory.history(task, turns[-host.SETTINGS["turns_shown"] :])
        move = action.decide(opening + recent, tools, turns)
        if not move["calls"]:
            return planning.final_answer(move["text"])
        results = [
            _use_store(call, stores)
            if call["name"] in [t["name"] for t in own]
            else action.perform(call, turns)
            for call in move["calls"]
        ]
        turns.append(move | {"results": results})
    return ""


def _store_tools(names: list[str]) -> list[Json]:
    store = {"store": {"type": "string", "enum": names}}
    note = store | {"note": {"type": "string"}}
    return [
        _tool("read_store", "Read every note in a store.", store),
        _tool("update_store", "Add a note to a store.", note),
        _tool("consolidate_store", "Replace all the notes in a store with this one.", note),
    ]


def _use_store(call: Json, stores: dict[str, list[str]]) -> str:
    name = _argument(call, "store")
    if name not in stores:
        return f"Error: the stores are {', '.join(stores)}."
    if call["name"] == "read_store":
        return "\n".join(stores[name]) or "The store is empty."
    kept = stores[name] if call["name"] == "update_store" else []
    stores[name] = [*kept, _argument(call, "note")]
    return "Stored."

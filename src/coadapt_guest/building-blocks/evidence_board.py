"""The harness keeps the books of a search. The model chooses what to look up, keep and verify."""

import re

import action
import host
import memory
import planning
from host import Json
from noting import _noted
from own_tools import _argument, _tool


def solve(task: Json) -> str:
    """Work on the task. In place of the turns so far, the model sees a board of what they found."""
    item = {"item": {"type": "integer"}}
    tools = [
        *action.choose_tools(task),
        _tool("keep_item", "Keep an item in view.", item | {"importance": {"enum": ["high", "low"]}}),
        _tool("verify_claim", "Check that an item says this.", item | {"claim": {"type": "string"}}),
    ]
    opening = memory.opening(task, tools)
    board: Json = {"pool": {}, "kept": {}, "log": []}
    turns: list[Json] = []
    while planning.may_go_on(turns):
        move = action.decide(_noted(opening, _render(board)), tools, turns)
        if not move["calls"]:
            return planning.final_answer(move["text"])
        turns.append(move | {"results": [_carry_out(call, board, turns) for call in move["calls"]]})
    return ""


def _carry_out(call: Json, board: Json, turns: list[Json]) -> str:
    """Make a call, and enter it on the board. The pool holds each line once, with the step that found it."""
    if call["name"] in ("keep_item", "verify_claim"):
        result = outcome = _curate(call, board)
    else:
        result = action.perform(call, turns)
        known = len(board["pool"])
        for line in result.split("\n"):
            for start in range(0, len(line.strip()), 400):
                board["pool"].setdefault(line.strip()[start : start + 400], len(board["log"]) + 1)
        outcome = f"{len(board['pool']) - known} new items"
    board["log"].append(f"Step {len(board['log']) + 1}, {call['name']} with {call['arguments']}: {outcome}")
    return result


def _curate(call: Json, board: Json) -> str:
    texts, number = list(board["pool"]), _argument(call, "item")
    if not number.isdigit() or not 1 <= int(number) <= len(texts):
        return "there is no such item"
    text = texts[int(number) - 1]
    if call["name"] == "keep_item":
        board["kept"][text] = "high" if _argument(call, "importance") == "high" else "low"
        return "kept"
    said = re.findall(r"\w+", text.lower())
    missing = [word for word in re.findall(r"\w+", _argument(call, "claim").lower()) if word not in said]
    return f"not supported, for the item lacks: {' '.join(missing)}" if missing else "supported"


def _render(board: Json) -> str:
    """The steps so far, and as many items as fit: the important, the other kept ones, then the newest."""
    numbers = {text: number for number, text in enumerate(board["pool"], 1)}
    rank = {"high": 0, "low": 1, None: 2}
    lines, room = list(board["log"]), host.SETTINGS["board_characters"]
    for text in sorted(numbers, key=lambda text: (rank[board["kept"].get(text)], -board["pool"][text])):
        tag = f", kept as {board['kept'][text]}" if text in board["kept"] else ""
        line = f"Item {numbers[text]} (step {board['pool'][text]}{tag}): {text}"
        room -= len(line)
        if room < 0:
            return "\n".join([*lines, "Other items are out of view."])
        lines.append(line)
    return "\n".join(lines)

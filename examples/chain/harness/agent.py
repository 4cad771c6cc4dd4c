"""One of the listed moves. The latest observation is the whole state."""

import json

import host


def solve(task):
    moves = " | ".join(map(json.dumps, task["input"].partition("Moves: ")[2].split()))
    messages = [{"role": "system", "content": "Pick a move."}, {"role": "user", "content": task["input"]}]
    return host.ask(messages, grammar=f"start: {moves}", max_tokens=16)["content"]

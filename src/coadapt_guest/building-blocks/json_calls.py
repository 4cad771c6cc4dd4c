"""Tools as JSON Schemas in the prompt, and calls as JSON objects in the reply."""

import json
import re

from action import describe
from host import Json


def call_help() -> str:
    """What the system prompt says about making calls."""
    return (
        'Reply with a call such as {"name": "tool", "arguments": {"key": "value"}}. '
        'When no call is needed, reply "Answer:" and a message.'
    )


def manual(tools: list[Json]) -> str:
    """One line of JSON for each tool."""
    return "\n".join([json.dumps(describe(tool), ensure_ascii=False) for tool in tools])


def write_call(call: Json) -> str:
    """A call as the model is to write it."""
    return json.dumps({"name": call["name"], "arguments": call["arguments"]}, ensure_ascii=False)


def read_calls(text: str, tools: list[Json]) -> list[Json]:
    """The outermost JSON objects in a reply that have a name and arguments."""
    calls = []
    depth = start = 0
    for match in re.finditer(r'"(?:[^"\\\n]|\\.)*"|[{}]', text):
        if match[0] == "{":
            start = start if depth else match.start()
            depth += 1
        elif match[0] == "}" and depth:
            depth -= 1
            calls += [] if depth else _as_calls(text[start : match.end()])
    return calls


def _as_calls(text: str) -> list[Json]:
    try:
        found = json.loads(text)
    except ValueError:
        return []
    if isinstance(found.get("name"), str) and isinstance(found.get("arguments"), dict):
        return [{"name": found["name"], "arguments": found["arguments"]}]
    return []

"""Choose among the answers of the worked examples in view."""

import json

import host
from host import Json


def decide(messages: list[Json], tools: list[Json], turns: list[Json]) -> Json:
    """One of the known answers. With `shortlist` set, one that an example gave, if any is shown."""
    shown = [message["content"] for message in messages if message["role"] == "assistant"]
    shortlist = [
        answer for answer in host.SETTINGS["answers"] if answer in shown and host.SETTINGS["shortlist"]
    ]
    choices = [json.dumps(answer, ensure_ascii=False) for answer in shortlist or host.SETTINGS["answers"]]
    reply = host.ask(
        messages, grammar="start: " + " | ".join(choices), max_tokens=host.SETTINGS["max_tokens"]
    )
    return {"text": reply["content"], "calls": []}

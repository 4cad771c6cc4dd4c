"""Show the worked examples that are most like the request."""

import json

import host
from host import Json
from ranking import _closest


def choose_examples(task: Json) -> list[Json]:
    """The closest examples, the best one last. A task is never shown its own solution."""
    others = [
        example for example in json.loads(host.read("examples.json")) if example["input"] != task["input"]
    ]
    best = _closest(task["input"], [example["input"] for example in others], host.SETTINGS["examples_shown"])
    return [others[index] for index in best[::-1]]

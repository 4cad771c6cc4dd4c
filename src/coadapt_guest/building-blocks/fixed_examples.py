"""Show the same worked examples for every task."""

import json

import host
from host import Json


def choose_examples(task: Json) -> list[Json]:
    """The worked examples to show. Each is a task with its "turns" and "answer"."""
    return list(json.loads(host.read("examples.json")))

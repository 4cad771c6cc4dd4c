"""Show the closest worked examples, without those whose answer the others outvote."""

import json

import host
from host import Json
from ranking import _likeness


def choose_examples(task: Json) -> list[Json]:
    """The closest examples vote with their likeness squared. An answer needs half the leader's vote."""
    others = [
        example for example in json.loads(host.read("examples.json")) if example["input"] != task["input"]
    ]
    scores = _likeness(task["input"], [example["input"] for example in others])
    best = sorted(range(len(others)), key=lambda index: -scores[index])[: host.SETTINGS["examples_shown"]]
    votes: dict[str, float] = {}
    for index in best:
        votes[others[index]["answer"]] = votes.get(others[index]["answer"], 0) + scores[index] ** 2
    return [
        others[i] for i in best[::-1] if scores[i] and 2 * votes[others[i]["answer"]] >= max(votes.values())
    ]

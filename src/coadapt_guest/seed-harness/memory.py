"""Memory: what the model is shown of worked examples and of the episode so far."""

import json

import action
import host
import planning
from host import Json


def choose_examples(task: Json) -> list[Json]:
    """The worked examples to show. Each is a task with its "turns" and "answer"."""
    return list(json.loads(host.read("examples.json")))


def observe(result: str) -> str:
    """A tool's result as the model sees it."""
    return result


def opening(task: Json, tools: list[Json]) -> list[Json]:
    """Everything before the first turn. What tasks share comes first, so that it is computed only once."""
    system = [planning.instructions()]
    if tools:
        system += [action.call_help(), "" if task["own_tools"] else action.manual(tools)]
    system += [message["content"] for message in task["context"] if message["role"] == "system"]
    messages = [{"role": "system", "content": _join(system)}]
    for example in choose_examples(task):
        messages += [_request(example, example["tools"]), *history(example, example["turns"])]
        if example["answer"]:
            messages.append(action.write_move({"text": example["answer"], "calls": []}))
    messages += [message for message in task["context"] if message["role"] != "system"]
    return [*messages, _request(task, tools if task["own_tools"] else [])]


def history(task: Json, turns: list[Json]) -> list[Json]:
    """The turns as messages. Later turns only add to them, which keeps the prefix cached."""
    messages = []
    for count, turn in enumerate(turns, 1):
        results = [observe(result) for result in turn["results"]]
        if results:
            results[-1] = _join([results[-1], planning.reminder(task, turns[:count])])
        messages += [action.write_move(turn), *action.write_results(turn["calls"], results)]
    return messages


def _request(task: Json, own_tools: list[Json]) -> Json:
    return {"role": "user", "content": _join([action.manual(own_tools), task["input"]])}


def _join(pieces: list[str]) -> str:
    return "\n".join([piece for piece in pieces if piece])

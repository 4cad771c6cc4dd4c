"""One call. If its prompt lists the queues, the reply has to be one of them."""

import json
import re

import host


def solve(task):
    queues = re.findall(r"\w+_\w+", task["context"][-1]["content"])
    grammar = {"grammar": "start: " + " | ".join(map(json.dumps, queues))} if queues else {}
    messages = [*task["context"], {"role": "user", "content": task["input"]}]
    return host.ask(messages, max_tokens=24, **grammar)["content"]

"""One of two words. The context has the role's prompt, and the rounds so far."""

import host


def solve(task):
    messages = sorted(task["context"], key=lambda message: message["role"] != "system")
    messages.append({"role": "user", "content": task["input"]})
    return host.ask(messages, grammar='start: "share" | "keep"', max_tokens=4)["content"]

"""What a mock receives, and what it answers with before that is put in a protocol's form."""

import json
import secrets
from dataclasses import dataclass, field


def new_id(prefix):
    return prefix + secrets.token_hex(12)


def count_tokens(value):
    """The mocks' tokenizer: a token for every four characters of text, or of JSON."""
    return -(-len(value if isinstance(value, str) else json.dumps(value)) // 4)


def pieces(text):
    """Cut `text` as a stream would, small enough that tags and JSON strings are split."""
    return [text[start : start + 5] for start in range(0, len(text), 5)]


def blocks_of(message):
    content = message.get("content") or []
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def text_of(content):
    return content if isinstance(content, str) else "".join(part.get("text", "") for part in content or [])


@dataclass(frozen=True)
class Call:
    """A tool call. In Responses, `arguments` that are a string make it a call of a `custom` tool."""

    name: str
    arguments: dict | str = field(default_factory=dict)
    namespace: str = ""
    id: str = ""


class Refusal(Exception):
    """An HTTP response with an error in it."""

    def __init__(self, status, body):
        super().__init__(status, body)
        self.status, self.body = status, body


@dataclass
class Received:
    """One request. Once it is answered, `status` and `reply` are what was sent back."""

    path: str
    headers: dict
    body: dict
    route: str = ""
    status: int = 0
    reply: dict | list | None = None

    @property
    def turns(self):
        """The messages, or in Responses the input items."""
        turns = self.body.get("messages") or self.body.get("input") or []
        return [{"role": "user", "content": turns}] if isinstance(turns, str) else turns

    @property
    def results(self):
        """The text of each tool result so far."""
        found = []
        for turn in self.turns:
            if turn.get("role") == "tool":
                found.append(turn["content"])
            elif turn.get("type", "").endswith("_call_output"):
                found.append(turn["output"])
            else:
                found += [part.get("content") for part in blocks_of(turn) if part["type"] == "tool_result"]
        return [text_of(content) for content in found]

    @property
    def tools(self):
        """The name of each tool on offer, or its type if it has none."""
        offered = [tool.get("function", tool) for tool in self.body.get("tools") or []]
        return [tool.get("name") or tool["type"] for tool in offered]

    @property
    def prompt(self):
        """All that the model reads, in the order in which it reads it."""
        system = self.body.get("system") or self.body.get("instructions")
        return [part for part in (self.body.get("tools"), system, *self.turns) if part]

    @property
    def limit(self):
        """The most tokens that the reply may have, or None."""
        names = ("max_completion_tokens", "max_output_tokens", "max_tokens")
        return next((self.body[name] for name in names if self.body.get(name)), None)


@dataclass
class Answer:
    """What the model wrote, and the counts of tokens. `prompt_tokens` includes the cached ones."""

    text: str
    calls: list
    prompt_tokens: int
    cached_tokens: int = 0
    reasoning_tokens: int = 0
    cut: bool = False

    @property
    def reply_tokens(self):
        """The tokens written, with the reasoning."""
        calls = sum(count_tokens([call.name, call.arguments]) for call in self.calls)
        return self.reasoning_tokens + count_tokens(self.text) + calls

"""What a mock receives, and what it answers with before that is put in a protocol's form."""

import json
import secrets
from dataclasses import dataclass, field
from itertools import pairwise

KEY = "the-mock-key"
FLAGGED = "[moderate this]"
"""A provider that has moderation refuses a prompt with this in it."""


def new_id(prefix):
    return prefix + secrets.token_hex(12)


def count_tokens(value):
    """The mocks' tokenizer: a token for every four characters of text, or of JSON."""
    return -(-len(value if isinstance(value, str) else json.dumps(value)) // 4)


def pieces(text):
    """Cut `text` as a stream would. Both ends are cut finely, so that tags and JSON strings are split."""
    starts = [start for start in range(0, len(text), 5) if not 100 < start < len(text) - 100]
    return [text[start:end] for start, end in pairwise([*starts, len(text)])]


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
    def current_turn(self):
        """The messages after the user's last, each with its position."""
        start = max((at for at, turn in enumerate(self.turns) if turn.get("role") == "user"), default=-1)
        return list(enumerate(self.turns))[start + 1 :]

    @property
    def is_flagged(self):
        return FLAGGED in json.dumps(self.prompt)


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

    @property
    def reasoning(self):
        """The reasoning as text. It has a wrong answer and a code fence in it, which must not be used."""
        length = 4 * self.reasoning_tokens
        return ("Is it 99?\n```\nScore: 0\n```\nNo, " * length)[:length].strip()

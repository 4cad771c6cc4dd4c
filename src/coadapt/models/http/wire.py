"""What the three HTTP protocols share: the parsed request, its answer, and server-sent events."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Protocol

from pydantic import BaseModel, BeforeValidator, Field

from coadapt.core.chat import Message, Piece, Reply, Request, Tool
from coadapt.core.errors import BadRequest
from coadapt.core.record import JsonObject

Body = dict[str, Any]

MODEL_NAME = "coadapt"
"""The one model that `/v1/models` lists."""

# It changes with every request, which would defeat every cache of prompts.
_BILLING_HEADER = re.compile(r"^x-anthropic-billing-header:.*\n*", re.M)
_DELTA_CHARACTERS = 64
_LEAST_LOGP = -9999.0


class Wire(BaseModel):
    """Part of a client's request. Unknown keys are ignored, because clients keep adding new ones."""


def _text_of(content: object) -> object:
    if not isinstance(content, list):
        return "" if content is None else content
    for part in content:
        if not (isinstance(part, dict) and isinstance(part.get("text", part.get("refusal")), str)):
            kind = part.get("type") if isinstance(part, dict) else type(part).__name__
            raise ValueError(f"only text is supported, and this has a part of type {kind!r}")
    return "\n".join(part.get("text", part.get("refusal")) for part in content)


Text = Annotated[str, BeforeValidator(_text_of)]
"""Content given as a string, as a list of text parts, or as null."""


class WireFunction(Wire):
    name: str = Field(min_length=1)
    description: str | None = None
    parameters: JsonObject | None = None

    def tool(self) -> Tool:
        tool = Tool(name=self.name, description=self.description or "")
        return tool.but(parameters=self.parameters) if self.parameters else tool


@dataclass(frozen=True)
class WireRequest:
    """A client's request. `request` has only the fields set that the client gave."""

    request: Request
    body: Body
    choices: int = 1
    one_call: bool = False
    """The client takes no parallel tool calls."""
    kept: tuple[Message, ...] | None = None
    """The chat to store with the answer, for a later request that names it."""

    @property
    def model(self) -> str:
        """The key decides which model answers. Whatever name the client used is given back to it."""
        return str(self.body.get("model") or MODEL_NAME)


@dataclass(frozen=True)
class WireAnswer:
    id: str
    created: int
    replies: tuple[Reply, ...]


@dataclass
class HttpError(Exception):
    """A failure that each protocol words in its own way."""

    status: int
    message: str
    code: str | None = None


class WireProtocol(Protocol):
    """Reads and writes one HTTP protocol.

    The modules `completions`, `responses` and `messages` implement it.
    """

    def read(self, body: Body, history: Sequence[Message]) -> WireRequest: ...

    def write(self, ask: WireRequest, answer: WireAnswer) -> Body: ...

    def events(self, ask: WireRequest, answer: WireAnswer) -> Iterator[str]: ...

    def error(self, failure: HttpError) -> Body: ...

    def error_event(self, failure: HttpError) -> str: ...


def request_of(messages: Sequence[Message], **given: object) -> Request:
    """A request from a client's values, of which None means not given."""
    cleaned = [
        message.but(content=_BILLING_HEADER.sub("", message.content)) if message.role == "system" else message
        for message in messages
    ]
    kept = [message for message in cleaned if message.content or message.role != "system"]
    return Request.model_validate({"messages": kept} | {k: v for k, v in given.items() if v is not None})


def choose_tools(tools: Sequence[Tool], mode: str, names: Sequence[str] = ()) -> Body:
    """A request's `tools` and `tool_choice`. Where the choice names tools, only those are offered."""
    if unknown := set(names) - {tool.name for tool in tools}:
        raise BadRequest(f"tool_choice names {min(unknown)!r}, which is not among the tools.")
    if mode == "required" and not tools:
        raise BadRequest("tool_choice requires a tool call, but there are no tools.")
    return {"tools": [tool for tool in tools if not names or tool.name in names], "tool_choice": mode}


def unsupported_tool(kind: object, name: object) -> BadRequest:
    label = f"The tool {name!r}" if name else "A tool"
    return BadRequest(f"{label} has the type {kind!r}, which is not supported here. Declare a function.")


def event(data: Body, *, named: bool = True) -> str:
    """One server-sent event. Its JSON is ASCII, so no character of the text can end a line."""
    return (f"event: {data['type']}\n" if named else "") + f"data: {json.dumps(data)}\n\n"


def deltas(text: str) -> list[str]:
    return [text[start : start + _DELTA_CHARACTERS] for start in range(0, len(text), _DELTA_CHARACTERS)]


def text_deltas(reply: Reply) -> list[tuple[str, list[Body]]]:
    """A reply's text in parts, each with its log-probabilities. A text that has them is sent whole."""
    if reply.pieces:
        return [(reply.message.content, logprobs(reply))]
    return [(delta, []) for delta in deltas(reply.message.content)]


def logprobs(reply: Reply) -> list[Body]:
    return [_entry(p) | {"top_logprobs": [_entry(other) for other in p.alternatives]} for p in reply.pieces]


def _entry(piece: Piece) -> Body:
    token = bytes(piece.utf8).decode(errors="backslashreplace")
    return {"token": token, "bytes": piece.utf8, "logprob": max(_LEAST_LOGP, piece.logp)}

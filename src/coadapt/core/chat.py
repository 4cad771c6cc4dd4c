"""What goes into a model and what comes out, whatever serves it."""

from pathlib import Path
from typing import Literal, Protocol

from pydantic import Field

from coadapt.core.record import JsonObject, Record


class Tool(Record):
    """A tool as a model is told of it. `parameters` is the JSON Schema of an object."""

    name: str
    description: str = ""
    parameters: JsonObject = Field(default={"type": "object", "properties": {}})


class ToolCall(Record):
    """A call as it was asked for. `arguments` is text only where the model wrote no JSON object."""

    name: str
    arguments: JsonObject | str = Field(default={})
    id: str = ""


class Message(Record):
    """One turn of a chat. A tool's message answers the call named by `call_id`."""

    role: Literal["system", "user", "assistant", "tool"]
    content: str = ""
    calls: tuple[ToolCall, ...] = ()
    call_id: str = ""


class Tokens(Record):
    """A reply as it was sampled. These ids are trained on; the text is never tokenised again.

    `logp_sampled` has one entry for each id in `reply`, under the distribution that drew it: after the
    temperature (1 where sampling was greedy) and after the mask of `grammar`. `shaped` marks a reply from
    any other distribution, such as a nucleus or a decoder's, for which no importance ratio exists.
    """

    prompt: tuple[int, ...]
    reply: tuple[int, ...]
    logp_sampled: tuple[float, ...]
    temperature: float
    grammar: str | None = None
    shaped: bool = False


class Request(Record):
    """One call to a model. A final assistant message is a prefix for the model to continue."""

    messages: tuple[Message, ...] = Field(min_length=1)
    tools: tuple[Tool, ...] = ()
    tool_choice: Literal["auto", "none", "required"] = "auto"
    max_tokens: int = Field(default=256, ge=1)
    temperature: float = Field(default=0.0, ge=0)
    top_p: float = Field(default=1.0, gt=0, le=1)
    stop: tuple[str, ...] = ()
    seed: int = 0
    grammar: str | None = None
    """A grammar in llguidance's Lark dialect that the reply must match."""
    json_schema: JsonObject | None = None
    top_logprobs: int | None = Field(default=None, ge=0, le=20)
    """Ask for `Reply.pieces`, with this many alternatives each."""
    earlier: tuple[Tokens, ...] = Field(default=(), exclude=True)
    """This episode's earlier replies. A prompt that extends one of them keeps its ids."""


class Piece(Record):
    """One token as the HTTP protocols show it. `utf8` may hold part of a character."""

    utf8: tuple[int, ...]
    logp: float
    alternatives: tuple["Piece", ...] = ()


class Usage(Record):
    """What a reply cost. `requests` counts every one sent, retries and a decoder's branches included."""

    prompt_tokens: int = 0
    reply_tokens: int = 0
    requests: int = 0
    usd: float = 0.0

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            prompt_tokens=self.prompt_tokens + other.prompt_tokens,
            reply_tokens=self.reply_tokens + other.reply_tokens,
            requests=self.requests + other.requests,
            usd=self.usd + other.usd,
        )

    @property
    def tokens(self) -> int:
        return self.prompt_tokens + self.reply_tokens


class Reply(Record):
    """A model's answer. `tokens` is set by back ends that can be trained."""

    message: Message
    finish: Literal["end", "calls", "length", "stop"] = "end"
    stop_string: str | None = None
    usage: Usage = Usage(requests=1)
    tokens: Tokens | None = None
    pieces: tuple[Piece, ...] = ()


class Model(Protocol):
    """Local, hosted, decoder-wrapped and scripted models are interchangeable.

    Raises `BadRequest` where the request is at fault and `Outage` where the model is.
    """

    async def __call__(self, request: Request, /) -> Reply: ...


Ability = Literal["grammar", "continue", "train", "unseen"]


class Backend(Protocol):
    """Whatever serves one base model, with or without an adapter."""

    @property
    def abilities(self) -> frozenset[Ability]: ...

    @property
    def requests(self) -> int:
        """How many requests it has sent so far, failed ones included."""
        ...

    def model(self, weights: Path | None = None) -> Model:
        """The base model under the adapter in `weights`, a file that is named by its SHA-256."""
        ...

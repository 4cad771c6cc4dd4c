"""Requests to a model and its replies. The same records are used for every kind of model."""

from pathlib import Path
from typing import Literal, Protocol

from pydantic import Field

from coadapt.core.record import JsonObject, Record


class Tool(Record):
    """The description of a tool that a model may call.

    Example:
        ```python
        from coadapt.core.chat import Tool

        order = {"type": "object", "properties": {"order_id": {"type": "integer"}}}
        tool = Tool(name="refund", description="Refund an order.", parameters=order)
        ```
    """

    name: str
    """The name by which the model calls the tool."""
    description: str = ""
    """What the tool does, in words for the model."""
    parameters: JsonObject = Field(default={"type": "object", "properties": {}})
    """The JSON Schema of the object that holds the tool's arguments."""


class ToolCall(Record):
    """A model's request to run a tool."""

    name: str
    """The name of the tool."""
    arguments: JsonObject | str = Field(default={})
    """The arguments, by name. If the model wrote no valid JSON object, this is the text that it wrote."""
    id: str = ""
    """The id that the tool's result refers to in `Message.call_id`."""


class Message(Record):
    """One turn of a chat.

    Example:
        ```python
        from coadapt.core.chat import Message, ToolCall

        chat = (
            Message(role="user", content="Where is order 7?"),
            Message(role="assistant", calls=(ToolCall(name="track", arguments={"order": 7}, id="a"),)),
            Message(role="tool", content="It was shipped on Monday.", call_id="a"),
        )
        ```
    """

    role: Literal["system", "user", "assistant", "tool"]
    """Who wrote the message. A `tool` message holds the result of a tool call."""
    content: str = ""
    """The text of the message."""
    calls: tuple[ToolCall, ...] = ()
    """The tool calls that an `assistant` message makes."""
    call_id: str = ""
    """In a `tool` message, the `id` of the call that it answers."""


class Tokens(Record):
    """The token ids of a reply, exactly as they were sampled.

    Training uses these ids. The text of the reply is never tokenised again.
    """

    prompt: tuple[int, ...]
    """The ids that the model was given."""
    reply: tuple[int, ...]
    """The ids that the model produced."""
    logp_sampled: tuple[float, ...]
    """The log-probability of each id in `reply`, after the temperature and the mask of `grammar`.

    A greedy reply is scored at temperature 1.
    """
    temperature: float
    """The temperature that the reply was sampled at."""
    grammar: str | None = None
    """The grammar that restricted the choice of tokens, if there was one."""
    shaped: bool = False
    """True if the reply was not drawn from the distribution of `logp_sampled`.

    That happens with nucleus sampling and with a decoder. No importance ratio exists for such a reply.
    """


class Request(Record):
    """One call to a model.

    Example:
        ```python
        from coadapt.core.chat import Message, Request

        question = Message(role="user", content="What is the capital of France?")
        request = Request(messages=(question,), max_tokens=20)
        sampled = request.but(temperature=0.8, seed=1)
        ```
    """

    messages: tuple[Message, ...] = Field(min_length=1)
    """The chat so far. If it ends with an `assistant` message, the model continues that message."""
    tools: tuple[Tool, ...] = ()
    """The tools that the model may call."""
    tool_choice: Literal["auto", "none", "required"] = "auto"
    """Whether the model may call a tool (`auto`), must not (`none`) or must (`required`)."""
    max_tokens: int = Field(default=256, ge=1)
    """The most tokens that the reply may have."""
    temperature: float = Field(default=0.0, ge=0)
    """The sampling temperature. At 0 the model always takes the likeliest token."""
    top_p: float = Field(default=1.0, gt=0, le=1)
    """Sample only among the likeliest tokens that together have this much probability."""
    stop: tuple[str, ...] = ()
    """The reply ends where it first has one of these strings. The string itself is left out."""
    seed: int = 0
    """The seed for sampling."""
    grammar: str | None = None
    """A grammar in llguidance's Lark dialect that the reply must match."""
    json_schema: JsonObject | None = None
    """A JSON Schema that the reply must match. Give this or `grammar`, but not both."""
    top_logprobs: int | None = Field(default=None, ge=0, le=20)
    """If set, `Reply.pieces` lists each token of the reply with this many alternatives."""
    earlier: tuple[Tokens, ...] = Field(default=(), exclude=True)
    """The episode's earlier replies. A prompt that extends one of them reuses its token ids."""


class Piece(Record):
    """One token of a reply with its log-probability, as the HTTP protocols report it."""

    utf8: tuple[int, ...]
    """The token's bytes. They may be only a part of a character."""
    logp: float
    """The token's log-probability."""
    alternatives: tuple["Piece", ...] = ()
    """The likeliest tokens at the same position."""


class Usage(Record):
    """What one or more replies cost. Usages can be added with `+`."""

    prompt_tokens: int = 0
    """The number of tokens that the model read."""
    reply_tokens: int = 0
    """The number of tokens that the model wrote."""
    requests: int = 0
    """The number of requests sent, including retries and a decoder's extra branches."""
    usd: float = 0.0
    """The price in US dollars. It is 0 for a model that has no price."""

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            prompt_tokens=self.prompt_tokens + other.prompt_tokens,
            reply_tokens=self.reply_tokens + other.reply_tokens,
            requests=self.requests + other.requests,
            usd=self.usd + other.usd,
        )

    @property
    def tokens(self) -> int:
        """The prompt's tokens and the reply's together."""
        return self.prompt_tokens + self.reply_tokens


class Reply(Record):
    """A model's answer to a `Request`."""

    message: Message
    """The `assistant` message, with its text and its tool calls."""
    finish: Literal["end", "calls", "length", "stop"] = "end"
    """Why the reply ended.

    `end`: the model finished. `calls`: it finished with tool calls. `length`: it ran out of tokens. `stop`:
    it wrote one of `Request.stop`.
    """
    stop_string: str | None = None
    """The string of `Request.stop` that ended the reply, if it is known."""
    usage: Usage = Usage(requests=1)
    """What the reply cost."""
    tokens: Tokens | None = None
    """The sampled token ids. Only back ends that can be trained set this."""
    pieces: tuple[Piece, ...] = ()
    """Each token with its log-probability, if `Request.top_logprobs` asked for them."""


class Model(Protocol):
    """An async function from a `Request` to a `Reply`.

    Local, hosted and scripted models all have this shape, and so does a model that is wrapped in a decoder.

    Raises:
        BadRequest: The model cannot serve this request.
        Outage: The model could not be reached.

    Example:
        ```python
        import asyncio

        from coadapt.core.chat import Message, Reply, Request


        async def echo(request: Request) -> Reply:
            return Reply(message=Message(role="assistant", content=request.messages[-1].content))


        reply = asyncio.run(echo(Request(messages=(Message(role="user", content="Hello"),))))
        print(reply.message.content)
        ```
    """

    async def __call__(self, request: Request, /) -> Reply: ...


Ability = Literal["grammar", "continue", "train", "function_agent"]
"""What a back end can do beyond plain chat: follow a grammar, continue a partial reply, or be trained.

`function_agent` tells a search that the agent calls its model itself, so an overlay would have no effect.
"""


class Backend(Protocol):
    """Serves one base model, with or without a LoRA adapter."""

    @property
    def abilities(self) -> frozenset[Ability]:
        """What it can do beyond plain chat."""
        ...

    @property
    def requests(self) -> int:
        """How many requests it has sent so far, failed ones included."""
        ...

    def model(self, weights: Path | None = None) -> Model:
        """Return the model, with an adapter applied if one is given.

        Args:
            weights: An adapter file that is named by its SHA-256, or None for the base model.
        """
        ...

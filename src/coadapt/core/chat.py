"""Requests to a model and its replies. The same records are used for every kind of model."""

from collections.abc import Callable, Collection
from operator import not_
from pathlib import Path
from typing import Literal, Protocol, Self

from pydantic import Field, InstanceOf
from pydantic.json_schema import SkipJsonSchema

from coadapt.core.errors import Unsupported
from coadapt.core.media import Media
from coadapt.core.original import Body, Original
from coadapt.core.record import JsonObject, Record

Gates = tuple[tuple[str, float], ...]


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


class MadeCall(Record):
    """A tool call that was run, and its result."""

    name: str
    """The name of the tool."""
    arguments: JsonObject = Field(default={})
    """The arguments, by name."""
    status: Literal["ok", "error"] = "ok"
    """Whether the tool returned or raised an error."""
    output: str = ""
    """Its result, or its error."""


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
    media: tuple[Media, ...] = Field(default=(), exclude_if=not_)
    """The images and files that go with the text."""
    reasoning: str = Field(default="", exclude_if=not_)
    """What the model thought before it answered, if it shows that. It is never part of `content`."""
    opaque: str = Field(default="", exclude=True, repr=False)
    """What a provider wants back with this message later, such as signatures. It is not stored."""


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
    model: str = Field(default="", exclude_if=not_)
    """The name of the model that a client asked for."""
    role: str = Field(default="", exclude_if=not_)
    """The role of a [team](../guides/teams.md) that the request is made for."""
    dials: dict[str, float] = Field(default={}, exclude_if=not_)
    """The position of each of the agent's [dials](../guides/dials.md), from 0 to 1."""
    options: JsonObject = Field(default={}, exclude_if=not_)
    """A client's other settings that shape the reply, under the names that Chat Completions gives them.

    Examples are `reasoning_effort`, `frequency_penalty` and `logit_bias`. A back end that cannot honour one
    refuses the request. `parallel_tool_calls` is never refused, because the server can drop later calls.
    """
    given: frozenset[str] = Field(default=frozenset(), exclude=True)
    """The fields above that a client set itself. A hosted model honours these exactly, or refuses.

    It may leave out any other that the model does not take. Unless `max_tokens` is among them, a hosted or
    local model may add room for reasoning to it.
    """
    reasoning_tokens: int | None = Field(default=None, ge=0, exclude=True)
    """For a local model, how many of `max_tokens` a thought may take before a constrained answer must start.

    By default the engine chooses, and adds room to `max_tokens` for a model that is known to think.
    """
    earlier: tuple[Tokens, ...] = Field(default=(), exclude=True)
    """The episode's earlier replies. A prompt that extends one of them reuses its token ids."""
    on_text: SkipJsonSchema[Callable[[str], None] | None] = Field(default=None, exclude=True, repr=False)
    """If set, a back end that can stream calls it with each piece of the reply's `content` as it is written.

    Together the pieces are the start of the content, and not always all of it.
    """
    original: SkipJsonSchema[InstanceOf[Original] | None] = Field(default=None, exclude=True, repr=False)
    """The HTTP request that this was read from. A provider of the same protocol is sent that instead."""

    @property
    def gates(self) -> Gates:
        """How far each of an adapter's experts is on: its role's in full, and each dial's by its share."""
        total = (sum(self.dials.values()) or 1.0) if len(self.dials) > 1 else 1.0
        shares = {name: round(position / total, 2) for name, position in self.dials.items()}
        return tuple(sorted((shares | ({self.role: 1.0} if self.role else {})).items()))

    def instructed(self, instruction: str) -> Self:
        """Return the request with `instruction` at the end of its system message."""
        first, *rest = self.messages
        if not instruction:
            return self
        if first.role != "system":
            return self.but(messages=(Message(role="system", content=instruction), first, *rest))
        return self.but(messages=(first.but(content=f"{first.content}\n\n{instruction}"), *rest))

    def translated(self) -> Self:
        """Return the request without `original`, for whoever will read or change only the other fields.

        Raises:
            Unsupported: If the other fields leave out something that the client asked for.
        """
        if self.original and self.original.untranslatable:
            raise Unsupported(
                f"This model cannot honour {self.original.untranslatable}. That takes a hosted model with "
                f'protocol = "{self.original.protocol}", and no decoder or harness in between.'
            )
        return self.but(original=None)

    def require_options(self, known: Collection[str], model: str) -> None:
        """Raise `Unsupported`, naming `model`, if the request has an option that is not among `known`."""
        if unknown := sorted(self.options.keys() - {*known, "parallel_tool_calls"}):
            raise Unsupported.fields(model, *unknown)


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
    cached_tokens: int = Field(default=0, exclude_if=not_)
    """How many of `prompt_tokens` came from the provider's cache."""
    reasoning_tokens: int = Field(default=0, exclude_if=not_)
    """How many of `reply_tokens` were reasoning, if the provider says."""
    requests: int = 0
    """The number of requests sent, including retries and a decoder's extra branches."""
    usd: float = 0.0
    """The price in US dollars. It is 0 for a model that has no price."""

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            prompt_tokens=self.prompt_tokens + other.prompt_tokens,
            reply_tokens=self.reply_tokens + other.reply_tokens,
            cached_tokens=self.cached_tokens + other.cached_tokens,
            reasoning_tokens=self.reasoning_tokens + other.reasoning_tokens,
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
    made: tuple[MadeCall, ...] = Field(default=(), exclude=True, repr=False)
    """If a whole harness gave this reply, the calls that the kernel ran for it."""
    original: SkipJsonSchema[Body | None] = Field(default=None, exclude=True, repr=False)
    """The provider's whole response, if the request went through as it came. The client is sent this."""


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


Ability = Literal[
    "grammar", "continue", "train", "function_agent", "no_forced_call", "runs_task_tools", "embeddings"
]
"""What a back end can do beyond plain chat: follow a grammar, continue a partial reply, or be trained.

The others tell a search what would have no effect. With `function_agent` that is an overlay, as the agent
calls its model itself. With `no_forced_call` it is `tool_choice="required"`, which the model does not take.
With `runs_task_tools` the tools that a task declares are run, and not only recorded. With `embeddings`
the project names a model by which texts can be retrieved.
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

"""What the three HTTP protocols share: a request once it is read, its answer, and how each is handled."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Protocol

from coadapt.core.chat import Message, Reply, Request
from coadapt.core.original import Body, Original, ProtocolName

MODEL_NAME = "coadapt"
"""The one model that `/v1/models` lists."""


@dataclass(frozen=True)
class StoredChat:
    """The chat that ended with a response, kept for a request that names it in `previous_response_id`."""

    messages: tuple[Message, ...] = ()
    untranslatable: tuple[str, ...] = ()
    """What the chat had that `messages` leaves out."""


@dataclass(frozen=True)
class ClientTool:
    """How a client declared a tool that the model sees as a plain function."""

    name: str
    namespace: str = ""
    free_text: bool = False


@dataclass(frozen=True)
class WireRequest:
    """A client's request, before the defaults are filled in."""

    request: Request
    original: Original
    choices: int = 1
    one_call: bool = False
    """The client takes no parallel tool calls."""
    tools: Mapping[str, ClientTool] = field(default_factory=dict)
    """The client's tools, by the names that the model knows them by."""
    kept: StoredChat | None = None
    """The chat to store with the answer."""
    conversation: str = ""
    """The client's id for the conversation, if it gave one in a header."""

    @property
    def body(self) -> Body:
        return self.original.body

    @property
    def streamed(self) -> bool:
        return bool(self.body.get("stream"))

    @property
    def user(self) -> str:
        """The client's id for the person who asks, in whichever field its protocol has for that."""
        metadata = self.body.get("metadata")
        names = (self.body.get("user"), self.body.get("safety_identifier"))
        given = (*names, metadata.get("user_id") if isinstance(metadata, dict) else None)
        return next((str(name) for name in given if isinstance(name, str | int) and name != ""), "")

    @property
    def model(self) -> str:
        """Whatever name the client used is given back to it."""
        return self.request.model or MODEL_NAME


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
    body: Body | None = None
    """A provider's own error, which the client is sent instead."""


class EventWriter(Protocol):
    """Writes one answer as server-sent events.

    It works from the answer's body, whoever wrote that, and keeps the fields that it does not know.
    """

    def start(self, body: Body) -> Iterator[str]:
        """The events that open the stream. If text is to follow live, `body` is that of an empty reply."""
        ...

    def text(self, delta: str) -> Iterator[str]:
        """The events for a piece of text of a reply that is not complete yet."""
        ...

    def finish(self, body: Body, sent: str) -> Iterator[str]:
        """The remaining events. `sent` is the text that has gone out already."""
        ...


class WireProtocol(Protocol):
    """Reads and writes one HTTP protocol. The packages `completions`, `responses` and `messages` do."""

    @property
    def NAME(self) -> ProtocolName: ...

    def read(self, original: Original, previous: StoredChat) -> WireRequest: ...

    def write(self, ask: WireRequest, answer: WireAnswer) -> Body: ...

    def events(self, ask: WireRequest) -> EventWriter: ...

    def error(self, failure: HttpError) -> Body: ...

    def error_event(self, failure: HttpError, number: int) -> str:
        """The event for a failure that comes after `number` other events."""
        ...

"""The provider's side of each protocol: reading what it returns, and editing bodies in its own form.

Nothing here builds a request. A body comes from a client or from `library.py`, and an edit changes only the
place that it names, so that fields which coadapt has never heard of stay as they were.
"""

from collections.abc import Mapping, Sequence
from typing import Protocol

from coadapt.core.chat import Message, Reply
from coadapt.core.original import Body, ProtocolName
from coadapt.models.hosted.protocols import completions, messages, responses
from coadapt.models.hosted.protocols.bodies import Assembler


class ProviderProtocol(Protocol):
    """Each module of this package implements it. Functions return new bodies, and change none."""

    @property
    def LIMITS(self) -> Sequence[str]:
        """The fields that limit a reply's tokens. Newest first: more servers know the last."""
        ...

    @property
    def OPTIONS(self) -> Mapping[str, tuple[str, ...]]:
        """The path in a body of each of `Request.options` that the protocol has."""
        ...

    def read(self, response: Body) -> Reply:
        """Return the reply in a response, without its usage, and with its text as it came.

        Raises `Transient` if the server broke the reply off.
        """
        ...

    def assembler(self) -> Assembler: ...

    def has_opaque(self, response: Body) -> bool:
        """Whether the response holds anything beside text and calls that should be sent back."""
        ...

    def with_message(self, response: Body, message: Message) -> Body:
        """Return the response with this text and these calls in place of its own."""
        ...

    def with_turn(self, request: Body, marker: str, response: Body) -> Body:
        """Return the request with the response's turn in place of the one whose text is `marker`."""
        ...

    def with_instructions(self, request: Body, text: str) -> Body: ...

    def with_examples(self, request: Body, examples: Sequence[Message]) -> Body: ...

    def with_call_required(self, request: Body) -> Body: ...


PROTOCOLS: dict[ProtocolName, ProviderProtocol] = {
    "openai": completions,
    "responses": responses,
    "anthropic": messages,
}

"""A client's request as it came over HTTP, so that a provider of the same protocol can be sent just that."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

ProtocolName = Literal["openai", "responses", "anthropic"]
"""OpenAI's Chat Completions, OpenAI's Responses, or Anthropic's Messages."""

Body = dict[str, Any]
"""The JSON body of an HTTP request or response."""


@dataclass(frozen=True)
class Original:
    protocol: ProtocolName
    body: Body
    headers: Mapping[str, str] = field(default_factory=dict)
    """The client's headers that choose features, such as `anthropic-beta`. Its key is never among them."""
    untranslatable: str = ""
    """What in the body only a provider of this protocol can honour, such as "the tool 'web_search'"."""
    on_events: Callable[[bytes], None] | None = None
    """If the client wants a stream, this gets whole server-sent events of the provider's, as they arrive."""

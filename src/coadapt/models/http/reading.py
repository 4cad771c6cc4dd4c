"""Builds a `Request` from a client's body, and names what the request has no place for.

Nothing is refused here for being unknown, because a provider of the same protocol may know it.
"""

import re
from collections.abc import Collection, Sequence
from dataclasses import replace

from pydantic import BaseModel, ValidationError

from coadapt.core.chat import Message, Request
from coadapt.core.errors import BadRequest
from coadapt.core.original import Body, Original

# It changes with every request, which would defeat every cache of prompts.
_BILLING_HEADER = re.compile(r"^x-anthropic-billing-header:.*\n*", re.M)
_MOST_NAMED = 4
_NOT_SETTINGS = ("messages", "tools", "model", "options")

_CANNOT_CHANGE_THE_REPLY = frozenset(
    {
        *("model", "stream", "stream_options", "store", "include", "usage", "diagnostics"),
        *("metadata", "client_metadata", "user", "safety_identifier", "user_profile_id", "workspace_id"),
        *(
            "cache_control",
            "cache_salt",
            "prompt_cache_key",
            "prompt_cache_options",
            "prompt_cache_retention",
        ),
        *("service_tier", "speed", "prediction"),
    }
)
_NEUTRAL: dict[str, tuple[object, ...]] = {
    "background": (False,),
    "context_management": ({"edits": []}, {"edits": [{"type": "clear_thinking_20251015", "keep": "all"}]}),
    "frequency_penalty": (0,),
    "min_p": (0,),
    "modalities": (["text"],),
    "parallel_tool_calls": (True,),
    "presence_penalty": (0,),
    "repetition_penalty": (1,),
    "top_k": (0, -1),
    "truncation": ("disabled",),
    "verbosity": ("medium",),
}
_DONE_BY_A_PROVIDER = frozenset(
    {"audio", "background", "container", "conversation", "mcp_servers", "modalities", "prompt"}
)


class Wire(BaseModel):
    """The fields of a body that a protocol reads itself. `Reading.other_fields` takes the rest."""


class Reading:
    """Collects a request's options, and what cannot be translated, while its body is read."""

    def __init__(self, original: Original) -> None:
        self.untranslatable: dict[str, None] = {}
        self._original = original
        self._options: Body = {}

    def cannot_translate(self, what: str) -> None:
        self.untranslatable[what] = None

    def unknown(self, noun: str, value: object, key: str = "type") -> None:
        """Name a part, an item or a tool of a kind or a shape that is not known here."""
        kind = value.get(key) if isinstance(value, dict) else value
        self.cannot_translate(f"the {noun} {kind!r:.80}" if kind else f"a {noun} with no {key}")

    def option(self, name: str, value: object) -> None:
        if value not in (None, [], {}, *_NEUTRAL.get(name, ())):
            self._options[name] = value

    def other_fields(self, read: Collection[str]) -> None:
        """Make an option of each field of the body that may shape the reply and is not among `read`."""
        for name, value in self._original.body.items():
            if name not in read and name not in _CANNOT_CHANGE_THE_REPLY:
                self.option(name, value)
        for name in sorted(self._options.keys() & _DONE_BY_A_PROVIDER):
            # They are not recorded either: an MCP server's entry holds its token.
            del self._options[name]
            self.cannot_translate(f"`{name}`")

    def other_keys(self, name: str, settings: Body, read: Collection[str]) -> None:
        """Name each key of the field `name` that has a value and is not among `read`."""
        for key, value in settings.items():
            if key not in read and value is not None:
                self.cannot_translate(f"`{name}.{key:.80}`")

    def request(self, messages: Sequence[Message], **given: object) -> tuple[Request, Original]:
        """The request with a client's values, of which None means not given, and its `original`."""
        model = self._original.body.get("model")
        given |= {"model": model if isinstance(model, str) else None}
        fields = {name: value for name, value in given.items() if value is not None}
        fields |= {"messages": self._chat(messages)} | ({"options": self._options} if self._options else {})
        try:
            request = Request.model_validate(fields)
        except ValidationError as error:
            # A provider may take what a `Request` does not, such as 0 for `max_tokens` or `top_p`.
            for name in dict.fromkeys(str(fault["loc"][0]) for fault in error.errors()):
                self.cannot_translate(f"`{name}` = {fields.pop(name)!r:.80}")
            request = Request.model_validate(fields)
        original = replace(self._original, untranslatable=self._summary())
        return request.but(original=original, given=frozenset(fields.keys() - _NOT_SETTINGS)), original

    def _chat(self, messages: Sequence[Message]) -> list[Message]:
        cleaned = (_without_billing_header(message) for message in messages)
        chat = [
            message for message in cleaned if message.content or message.media or message.role != "system"
        ]
        if not chat and not self.untranslatable:
            raise BadRequest("The request has no messages.")
        return chat or [Message(role="user")]

    def _summary(self) -> str:
        names = list(self.untranslatable)
        more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
        return " or ".join(names[:_MOST_NAMED]) + more


def _without_billing_header(message: Message) -> Message:
    if message.role != "system" or "x-anthropic-billing-header:" not in message.content:
        return message
    return message.but(content=_BILLING_HEADER.sub("", message.content))

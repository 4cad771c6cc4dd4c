"""What OpenAI's two protocols share: errors, the choice of tools, and formats of the reply."""

from collections.abc import Sequence
from typing import Literal

from pydantic import Field

from coadapt.core.chat import Tool
from coadapt.core.errors import BadRequest
from coadapt.core.record import JsonObject
from coadapt.models.http.wire import Body, HttpError, Wire, choose_tools


class ToolChoice(Wire):
    """A choice that names tools. Chat Completions nests one level deeper than Responses."""

    name: str | None = None
    function: "ToolChoice | None" = None
    mode: Literal["auto", "required"] = "required"
    tools: tuple["ToolChoice", ...] = ()
    allowed_tools: "ToolChoice | None" = None

    def names(self) -> list[str]:
        inner = filter(None, [self.function, self.allowed_tools, *self.tools])
        return [self.name] if self.name else [name for choice in inner for name in choice.names()]


Choice = Literal["auto", "none", "required"] | ToolChoice | None


class Format(Wire):
    """The reply's format, which Chat Completions nests under `json_schema`."""

    type: Literal["text", "json_object", "json_schema"] = "text"
    json_schema: "Format | None" = None
    shape: JsonObject | None = Field(default=None, alias="schema")

    def schema_of_reply(self) -> JsonObject | None:
        return None if self.type == "text" else (self.json_schema or self).shape or {"type": "object"}


def choose(tools: Sequence[Tool], choice: Choice) -> Body:
    if not isinstance(choice, ToolChoice):
        return choose_tools(tools, choice or "auto")
    if not choice.names():
        raise BadRequest("tool_choice names no function.")
    return choose_tools(tools, (choice.allowed_tools or choice).mode, choice.names())


def error(failure: HttpError) -> Body:
    message = failure.message
    if failure.code == "context_length_exceeded":  # Agent frameworks match on these words.
        message = f"This model's maximum context length is exceeded. {message}"
    kind = "server_error" if failure.status >= 500 else "invalid_request_error"
    return {"error": {"message": message, "type": kind, "param": None, "code": failure.code}}

"""What OpenAI's two protocols share: the choice of tools, formats of the reply, log-probabilities, errors."""

from coadapt.core.chat import Piece, Reply
from coadapt.core.original import Body
from coadapt.models.http.reading import Reading
from coadapt.models.http.tools import Toolset
from coadapt.models.http.wire import HttpError

_LEAST_LOGP = -9999.0


def choose(reading: Reading, tools: Toolset, choice: object) -> Body:
    """A request's `tools` and `tool_choice`. Chat Completions nests one level deeper than Responses."""
    match choice:
        case None | str():
            return tools.choose(choice)
        case {"allowed_tools": {"mode": str(mode), "tools": list(allowed)}} | {
            "mode": str(mode),
            "tools": list(allowed),
        }:
            names = [name for one in allowed for name in _chosen(reading, tools, one)]
            return tools.choose(mode if allowed else "none", names)
        case _:
            return tools.choose("required", _chosen(reading, tools, choice))


def _chosen(reading: Reading, tools: Toolset, choice: object) -> list[str]:
    match choice:
        case {"function": {"name": str(name)}} | {"custom": {"name": str(name)}}:
            return [name]
        case {"name": str(name), **rest} if rest.get("type") in (None, "function", "custom"):
            return [tools.name_of(name, rest.get("namespace"))]
        case _:
            reading.unknown("tool_choice", choice)
            return []


def schema_of(reading: Reading, reply_format: object) -> Body | None:
    """The schema that a format asks for. JSON mode asks for any object."""
    match reply_format:
        case {"type": "json_schema", "json_schema": {"schema": dict(schema)}} | {
            "type": "json_schema",
            "schema": dict(schema),
        }:
            return schema or {"type": "object"}
        case {"type": "json_object" | "json_schema"}:
            return {"type": "object"}
        case _:
            if reply_format not in (None, {}, {"type": "text"}):
                reading.unknown("reply format", reply_format)
            return None


def logprobs(reply: Reply) -> list[Body]:
    return [_entry(p) | {"top_logprobs": [_entry(other) for other in p.alternatives]} for p in reply.pieces]


def _entry(piece: Piece) -> Body:
    token = bytes(piece.utf8).decode(errors="backslashreplace")
    return {"token": token, "bytes": piece.utf8, "logprob": max(_LEAST_LOGP, piece.logp)}


def error(failure: HttpError) -> Body:
    message = failure.message
    if failure.code == "context_length_exceeded":  # Agent frameworks match on these words.
        message = f"This model's maximum context length is exceeded. {message}"
    kind = "server_error" if failure.status >= 500 else "invalid_request_error"
    return {"error": {"message": message, "type": kind, "param": None, "code": failure.code}}

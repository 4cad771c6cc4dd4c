"""Writes an answer, or an error, in Anthropic's Messages."""

from coadapt.core.chat import Reply, Usage
from coadapt.core.original import Body
from coadapt.models.http.wire import HttpError, WireAnswer, WireRequest
from coadapt.models.json_text import as_object

_ERROR_TYPES = {
    400: "invalid_request_error",
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
}


def write(ask: WireRequest, answer: WireAnswer) -> Body:
    """The reasoning is left out. A thinking block has to be signed, or Anthropic refuses the chat later."""
    reply = answer.replies[0]
    text = [{"type": "text", "text": reply.message.content}]
    uses = [
        {"type": "tool_use", "id": call.id, "name": call.name, "input": as_object(call.arguments)}
        for call in reply.message.calls
    ]
    return {
        "id": f"msg_{answer.id}",
        "type": "message",
        "role": "assistant",
        "model": ask.model,
        "content": [*(text if reply.message.content or not uses else ()), *uses],
        "stop_reason": _stop_reason(reply),
        "stop_sequence": reply.stop_string,
        "usage": _usage(reply.usage),
    }


def _stop_reason(reply: Reply) -> str:
    if reply.finish == "length":
        return "max_tokens"
    if reply.message.calls:
        return "tool_use"
    return "stop_sequence" if reply.finish == "stop" else "end_turn"


def _usage(usage: Usage) -> Body:
    """In this protocol, `input_tokens` leaves out the cached ones."""
    return {
        "input_tokens": usage.prompt_tokens - usage.cached_tokens,
        "cache_read_input_tokens": usage.cached_tokens,
        "cache_creation_input_tokens": 0,
        "output_tokens": usage.reply_tokens,
        "output_tokens_details": {"thinking_tokens": usage.reasoning_tokens},
    }


def error(failure: HttpError) -> Body:
    message = failure.message
    if failure.code == "context_length_exceeded":  # Agents match on these words.
        message = f"prompt is too long: {message}"
    return {
        "type": "error",
        "error": {"type": _ERROR_TYPES.get(failure.status, "api_error"), "message": message},
    }

"""Writes OpenAI's Chat Completions."""

import json

from support.providers.exchange import new_id, pieces


def whole(request, answer):
    message = {"role": "assistant", "content": answer.text or (None if answer.calls else "")}
    if answer.calls:
        message["tool_calls"] = [_call(call) for call in answer.calls]
    finish = "length" if answer.cut else "tool_calls" if answer.calls else "stop"
    return {
        "id": new_id("chatcmpl-"),
        "object": "chat.completion",
        "created": 1_790_000_000,
        "model": request.body.get("model", ""),
        "choices": [{"index": 0, "message": message, "finish_reason": finish}],
        "usage": {
            "prompt_tokens": answer.prompt_tokens,
            "completion_tokens": answer.reply_tokens,
            "total_tokens": answer.prompt_tokens + answer.reply_tokens,
            "prompt_tokens_details": {"cached_tokens": answer.cached_tokens},
            "completion_tokens_details": {"reasoning_tokens": answer.reasoning_tokens},
        },
    }


def stream(request, body):
    """Yield the events that add up to `body`."""
    return events(chunks(body, with_usage=wants_usage(request)))


def wants_usage(request):
    return bool((request.body.get("stream_options") or {}).get("include_usage"))


def chunks(body, with_usage, whole_calls=False):
    head = {name: body[name] for name in ("id", "created", "model")} | {"object": "chat.completion.chunk"}
    (choice,) = body["choices"]
    for delta in _deltas(choice["message"], whole_calls):
        yield head | {"choices": [{"index": 0, "delta": delta, "finish_reason": None}]}
    yield head | {"choices": [{"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]}]}
    if with_usage:
        yield head | {"choices": [], "usage": body["usage"]}


def events(chunks):
    return [*(f"data: {json.dumps(chunk)}\n\n" for chunk in chunks), "data: [DONE]\n\n"]


def message_of(body):
    return body["choices"][0]["message"]


def _call(call):
    arguments = call.arguments if isinstance(call.arguments, str) else json.dumps(call.arguments)
    function = {"name": call.name, "arguments": arguments}
    return {"id": call.id or new_id("call_"), "type": "function", "function": function}


def _deltas(message, whole_calls):
    yield {"role": "assistant", "content": ""}
    for name in [*(name for name in message if name not in ("role", "content", "tool_calls")), "content"]:
        value = message[name] or ""
        yield from ({name: piece} for piece in (pieces(value) if isinstance(value, str) else [value]))
    for index, call in enumerate(message.get("tool_calls", [])):
        if whole_calls:
            yield {"tool_calls": [call | {"index": index}]}
            continue
        yield {"tool_calls": [call | {"index": index, "function": call["function"] | {"arguments": ""}}]}
        for piece in pieces(call["function"]["arguments"]):
            yield {"tool_calls": [{"index": index, "function": {"arguments": piece}}]}

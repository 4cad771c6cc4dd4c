"""Writes Anthropic's Messages."""

import json

from support.providers.exchange import new_id, pieces


def whole(request, answer):
    said = [{"type": "text", "text": answer.text}] if answer.text else []
    uses = [
        {"type": "tool_use", "id": call.id or new_id("toolu_"), "name": call.name, "input": call.arguments}
        for call in answer.calls
    ]
    return {
        "id": new_id("msg_"),
        "type": "message",
        "role": "assistant",
        "model": request.body.get("model", ""),
        "content": said + uses,
        "stop_reason": "max_tokens" if answer.cut else "tool_use" if uses else "end_turn",
        "stop_sequence": None,
        "usage": {
            "input_tokens": answer.prompt_tokens - answer.cached_tokens,
            "cache_read_input_tokens": answer.cached_tokens,
            "cache_creation_input_tokens": 0,
            "output_tokens": answer.reply_tokens,
        },
    }


def stream(request, body):
    """Yield the events that add up to `body`."""
    written = {name: count for name, count in body["usage"].items() if name.startswith("output")}
    read = {name: count for name, count in body["usage"].items() if name not in written}
    begun = body | {"content": [], "stop_reason": None, "usage": read | {"output_tokens": 1}}
    yield _event("message_start", message=begun)
    yield _event("ping")
    for index, block in enumerate(body["content"]):
        empty, deltas = _split(block)
        yield _event("content_block_start", index=index, content_block=block | empty)
        yield from (_event("content_block_delta", index=index, delta=delta) for delta in deltas)
        yield _event("content_block_stop", index=index)
    ended = {"stop_reason": body["stop_reason"], "stop_sequence": None}
    yield _event("message_delta", delta=ended, usage=written)
    yield _event("message_stop")


def _event(kind, **data):
    return f"event: {kind}\ndata: {json.dumps({'type': kind, **data})}\n\n"


def _split(block):
    """Return the fields that `block` starts a stream with, and the deltas that fill them."""
    if block["type"] == "tool_use":
        written = pieces(json.dumps(block["input"]))
        return {"input": {}}, [{"type": "input_json_delta", "partial_json": piece} for piece in written]
    if block["type"] == "thinking":
        deltas = [{"type": "thinking_delta", "thinking": piece} for piece in pieces(block["thinking"])]
        signed = {"type": "signature_delta", "signature": block["signature"]}
        return {"thinking": "", "signature": ""}, [*deltas, signed]
    return {"text": ""}, [{"type": "text_delta", "text": piece} for piece in pieces(block["text"])]

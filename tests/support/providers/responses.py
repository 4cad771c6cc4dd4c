"""Writes OpenAI's Responses."""

import json

from support.providers.exchange import new_id, pieces

_CALL_TEXT = {
    "function_call": ("arguments", "response.function_call_arguments"),
    "custom_tool_call": ("input", "response.custom_tool_call_input"),
}


def whole(request, answer):
    part = {"type": "output_text", "text": answer.text, "annotations": [], "logprobs": []}
    message = {"type": "message", "id": new_id("msg_"), "role": "assistant", "status": "completed"}
    said = [message | {"content": [part]}] if answer.text else []
    return {
        "id": new_id("resp_"),
        "object": "response",
        "created_at": 1_790_000_000,
        "model": request.body.get("model", ""),
        "status": "incomplete" if answer.cut else "completed",
        "error": None,
        "incomplete_details": {"reason": "max_output_tokens"} if answer.cut else None,
        "output": said + [_call(call) for call in answer.calls],
        "parallel_tool_calls": request.body.get("parallel_tool_calls", True),
        "tool_choice": request.body.get("tool_choice", "auto"),
        "tools": request.body.get("tools", []),
        "usage": {
            "input_tokens": answer.prompt_tokens,
            "input_tokens_details": {"cached_tokens": answer.cached_tokens, "cache_write_tokens": 0},
            "output_tokens": answer.reply_tokens,
            "output_tokens_details": {"reasoning_tokens": answer.reasoning_tokens},
            "total_tokens": answer.prompt_tokens + answer.reply_tokens,
        },
    }


def stream(request, body):
    """Yield the events that add up to `body`."""
    for number, (kind, data) in enumerate(_events(body)):
        yield f"event: {kind}\ndata: {json.dumps({'type': kind, 'sequence_number': number, **data})}\n\n"


def _call(call):
    item = {"call_id": call.id or new_id("call_"), "name": call.name, "status": "completed"}
    if call.namespace:
        item["namespace"] = call.namespace
    if isinstance(call.arguments, str):
        return {"type": "custom_tool_call", "id": new_id("ctc_"), **item, "input": call.arguments}
    return {"type": "function_call", "id": new_id("fc_"), **item, "arguments": json.dumps(call.arguments)}


def _events(body):
    begun = body | {"status": "in_progress", "incomplete_details": None, "output": [], "usage": None}
    yield "response.created", {"response": begun}
    yield "response.in_progress", {"response": begun}
    for index, item in enumerate(body["output"]):
        for kind, data in _item_events(item):
            yield kind, {"output_index": index, **data}
        yield "response.output_item.done", {"output_index": index, "item": item}
    yield f"response.{body['status']}", {"response": body}


def _item_events(item):
    where = {"item_id": item["id"]}
    if item["type"] == "message":
        (part,) = item["content"]
        where["content_index"] = 0
        yield "response.output_item.added", {"item": item | {"status": "in_progress", "content": []}}
        yield "response.content_part.added", where | {"part": part | {"text": ""}}
        for piece in pieces(part["text"]):
            yield "response.output_text.delta", where | {"delta": piece, "logprobs": []}
        yield "response.output_text.done", where | {"text": part["text"], "logprobs": []}
        yield "response.content_part.done", where | {"part": part}
    elif item["type"] in _CALL_TEXT:
        name, kind = _CALL_TEXT[item["type"]]
        yield "response.output_item.added", {"item": item | {"status": "in_progress", name: ""}}
        for piece in pieces(item[name]):
            yield f"{kind}.delta", where | {"delta": piece}
        yield f"{kind}.done", where | {"name": item["name"], name: item[name]}
    else:
        yield "response.output_item.added", {"item": {"type": item["type"], "id": item["id"], "summary": []}}

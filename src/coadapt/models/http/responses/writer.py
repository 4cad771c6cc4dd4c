"""Writes an answer in Responses."""

from coadapt.core.chat import Reply, ToolCall
from coadapt.core.original import Body
from coadapt.models.http import openai
from coadapt.models.http.tools import free_text_of
from coadapt.models.http.wire import ClientTool, WireAnswer, WireRequest
from coadapt.models.json_text import write_arguments

_ECHOED = ("instructions", "max_output_tokens", "metadata", "previous_response_id", "temperature", "top_p")


def write(ask: WireRequest, answer: WireAnswer) -> Body:
    reply = answer.replies[0]
    cut = reply.finish == "length"
    status = "incomplete" if cut else "completed"
    return {
        "id": f"resp_{answer.id}",
        "object": "response",
        "created_at": answer.created,
        "model": ask.model,
        "status": status,
        "incomplete_details": {"reason": "max_output_tokens"} if cut else None,
        "error": None,
        "output": [item | {"status": status} for item in _output(ask, answer.id, reply)],
        "parallel_tool_calls": not ask.one_call,
        "tools": ask.body.get("tools") or [],
        "tool_choice": ask.body.get("tool_choice") or "auto",
        **{name: ask.body.get(name) for name in _ECHOED},
        "usage": {
            "input_tokens": reply.usage.prompt_tokens,
            "input_tokens_details": {"cached_tokens": reply.usage.cached_tokens, "cache_write_tokens": 0},
            "output_tokens": reply.usage.reply_tokens,
            "output_tokens_details": {"reasoning_tokens": reply.usage.reasoning_tokens},
            "total_tokens": reply.usage.tokens,
        },
    }


def _output(ask: WireRequest, answer_id: str, reply: Reply) -> list[Body]:
    message = reply.message
    items: list[Body] = []
    if message.reasoning:
        summary = [{"type": "summary_text", "text": message.reasoning}]
        items.append({"type": "reasoning", "id": f"rs_{answer_id}", "summary": summary})
    if message.content or not message.calls:
        logprobs = openai.logprobs(reply)
        part = {"type": "output_text", "text": message.content, "annotations": [], "logprobs": logprobs}
        items.append({"type": "message", "id": f"msg_{answer_id}", "role": "assistant", "content": [part]})
    for index, call in enumerate(message.calls):
        tool = ask.tools.get(call.name) or ClientTool(call.name)
        items.append({"id": f"fc_{answer_id}{index}", **_call(tool, call)})
    return items


def _call(tool: ClientTool, call: ToolCall) -> Body:
    item = {"call_id": call.id, "name": tool.name} | ({"namespace": tool.namespace} if tool.namespace else {})
    if tool.free_text:
        return item | {"type": "custom_tool_call", "input": free_text_of(call)}
    return item | {"type": "function_call", "arguments": write_arguments(call.arguments)}

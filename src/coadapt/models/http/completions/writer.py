"""Writes an answer in Chat Completions."""

from coadapt.core.chat import Reply, ToolCall
from coadapt.core.original import Body
from coadapt.models.http import openai
from coadapt.models.http.completions.reader import is_legacy
from coadapt.models.http.tools import free_text_of
from coadapt.models.http.wire import WireAnswer, WireRequest
from coadapt.models.json_text import write_arguments


def write(ask: WireRequest, answer: WireAnswer) -> Body:
    return {
        "id": f"chatcmpl-{answer.id}",
        "object": "chat.completion",
        "created": answer.created,
        "model": ask.model,
        "choices": [{"index": index, **_choice(ask, reply)} for index, reply in enumerate(answer.replies)],
        "usage": _usage(answer),
    }


def _choice(ask: WireRequest, reply: Reply) -> Body:
    message: Body = {"role": "assistant", "content": reply.message.content, "refusal": None}
    finish = "stop"
    if reply.message.reasoning:
        message["reasoning_content"] = reply.message.reasoning
    if calls := [_call(ask, call) for call in reply.message.calls]:
        finish = "function_call" if is_legacy(ask.body) else "tool_calls"
        message["content"] = reply.message.content or None
        message[finish] = calls[0]["function"] if is_legacy(ask.body) else calls
    wanted = ask.request.top_logprobs is not None
    return {
        "message": message,
        "logprobs": {"content": openai.logprobs(reply), "refusal": None} if wanted else None,
        "finish_reason": "length" if reply.finish == "length" else finish,
    }


def _call(ask: WireRequest, call: ToolCall) -> Body:
    if call.name in ask.tools and ask.tools[call.name].free_text:
        return {"id": call.id, "type": "custom", "custom": {"name": call.name, "input": free_text_of(call)}}
    function = {"name": call.name, "arguments": write_arguments(call.arguments)}
    return {"id": call.id, "type": "function", "function": function}


def _usage(answer: WireAnswer) -> Body:
    """The prompt is counted once, however many choices there are."""
    usages = [reply.usage for reply in answer.replies]
    written = sum(usage.reply_tokens for usage in usages)
    return {
        "prompt_tokens": usages[0].prompt_tokens,
        "prompt_tokens_details": {"cached_tokens": usages[0].cached_tokens},
        "completion_tokens": written,
        "completion_tokens_details": {"reasoning_tokens": sum(usage.reasoning_tokens for usage in usages)},
        "total_tokens": usages[0].prompt_tokens + written,
    }

"""The provider's side of OpenAI Chat Completions."""

import re
from collections.abc import Sequence
from typing import Any

from coadapt.core.chat import Message, Reply, ToolCall
from coadapt.core.original import Body
from coadapt.models.hosted.failures import Transient
from coadapt.models.hosted.protocols.bodies import Assembler, appended, merged, opening, piece
from coadapt.models.json_text import read_arguments, write_arguments

LIMITS = ("max_completion_tokens", "max_tokens")
OPTIONS: dict[str, tuple[str, ...]] = {
    name: (name,)
    for name in ("reasoning_effort", "verbosity", "frequency_penalty", "presence_penalty", "logit_bias")
}

_OPAQUE = re.compile(r"reason|think|thought|signature|extra_content|provider_specific")
"""Each server has its own field for reasoning. Other fields, such as `annotations`, may not go back."""
_BROKEN = re.compile(r"error|abort|cancel|timeout|insufficient")
"""Reasons to finish that are the server's failure."""
_WHOLE_VALUES = ("role", "id", "type", "name", "format", "finish_reason", "native_finish_reason")
"""Some servers repeat these in every chunk. All other strings come in pieces."""


def read(response: Body) -> Reply:
    choice = response["choices"][0]
    message, ending = _message(choice), choice.get("finish_reason", "stop")
    if _BROKEN.search(ending or "") or not (ending or message.get("content") or message.get("tool_calls")):
        raise Transient(f"a reply that it broke off (finish_reason {ending!r:.80})")
    reasoning = message.get("reasoning_content") or message.get("reasoning")
    legacy = [{"function": message["function_call"]}] if message.get("function_call") else []
    calls = tuple(map(_call, message.get("tool_calls") or legacy))
    return Reply(
        message=Message(
            role="assistant",
            content=_text(message.get("content") or message.get("refusal")),
            calls=calls,
            reasoning=reasoning if isinstance(reasoning, str) else "",
        ),
        finish="length" if ending == "length" else "calls" if calls else "end",
        pieces=tuple(map(piece, (choice.get("logprobs") or {}).get("content") or ())),
    )


class _Assembler:
    def __init__(self) -> None:
        self.response: Body = {"choices": []}
        self.is_whole = False

    def add(self, event: Body, /) -> str:
        choices = event.get("choices") or []
        self.response |= {key: value for key, value in event.items() if key != "choices" and value}
        for choice in choices:
            delta = {key: value for key, value in choice.items() if key != "delta"}
            _join(self.response["choices"], [{"index": 0, **delta, "message": choice.get("delta") or {}}])
            self.is_whole |= bool(choice.get("finish_reason"))
        return "".join(_text((c.get("delta") or {}).get("content")) for c in choices if not c.get("index"))


def asks_for_usage(request: Body) -> bool:
    """Whether a stream is to end with a chunk that holds the usage."""
    return bool((request.get("stream_options") or {}).get("include_usage"))


def assembler() -> Assembler:
    return _Assembler()


def has_opaque(response: Body) -> bool:
    message = _message(response["choices"][0])
    parts = message["content"] if isinstance(message.get("content"), list) else []
    return any(map(_opaque, [message, *(message.get("tool_calls") or ()), *parts]))


def with_message(response: Body, message: Message) -> Body:
    first, *others = response["choices"]
    turn, old = dict(_message(first)), read(response).message
    if message.content != old.content:
        turn["content"] = message.content or (None if message.calls else "")
    if message.calls != old.calls and turn.get("function_call"):
        turn["function_call"] = _written(message.calls[0])["function"]
    elif message.calls != old.calls:
        given = zip(turn.get("tool_calls") or (), old.calls, strict=False)
        calls = [
            written if call == new else _opaque(written) | _written(new)
            for (written, call), new in zip(given, message.calls, strict=False)
        ]
        turn["tool_calls"] = [*calls, *map(_written, message.calls[len(calls) :])]
    ending = {"finish_reason": "tool_calls"} if message.calls and not old.calls else {}
    return response | {"choices": [first | ending | {"message": turn}, *others]}


def with_turn(request: Body, marker: str, response: Body) -> Body:
    given = _message(response["choices"][0])
    turn = {"role": "assistant", "content": given.get("content"), **_opaque(given)}
    if calls := given.get("tool_calls"):
        turn["tool_calls"] = [_opaque(call) | _written(_call(call), call["function"]) for call in calls]
    turns = request["messages"]
    return request | {
        "messages": [old | turn if _text(old.get("content")) == marker else old for old in turns]
    }


def with_instructions(request: Body, text: str) -> Body:
    turns, end = request["messages"], opening(request["messages"])
    last = turns[end - 1] if end else {"role": "system"}
    system = [*turns[: max(end - 1, 0)], last | {"content": appended(last.get("content"), text)}]
    return request | {"messages": [*system, *turns[end:]]}


def with_examples(request: Body, examples: Sequence[Message]) -> Body:
    turns, end = request["messages"], opening(request["messages"])
    return request | {"messages": [*turns[:end], *map(_turn, examples), *turns[end:]]}


def with_call_required(request: Body) -> Body:
    return request | {"tool_choice": "required"} if request.get("tools") else request


def _message(choice: Body) -> Body:
    """Gemini leaves it out of a reply that was filtered, or that was all reasoning."""
    message: Body = choice.get("message") or {} if choice.get("finish_reason") else choice["message"]
    return message


def _text(content: Any) -> str:
    if isinstance(content, list):
        return "".join(part["text"] for part in content if part["type"] == "text")
    return "" if content is None else str(content)


def _opaque(part: Body) -> Body:
    return {key: value for key, value in part.items() if value and _OPAQUE.search(key)}


def _call(call: Body) -> ToolCall:
    function = call.get("function") or call["custom"]
    arguments = (
        {"input": function["input"]} if "input" in function else read_arguments(function.get("arguments"))
    )
    return ToolCall(name=function.get("name") or "", arguments=arguments, id=call.get("id") or "")


def _written(call: ToolCall, as_it_came: Body | None = None) -> Body:
    function = {"name": call.name, "arguments": write_arguments(call.arguments)}
    # Servers that parse earlier calls refuse arguments that are not JSON, even from their own model.
    if as_it_came and isinstance(call.arguments, str):
        function["arguments"] = write_arguments({"malformed_arguments": call.arguments})
    elif as_it_came and isinstance(as_it_came.get("arguments"), str):
        function = merged(function, {"arguments": as_it_came["arguments"].strip() or None})
    return {"id": call.id, "type": "function", "function": function}


def _turn(message: Message) -> Body:
    turn: Body = {"role": message.role, "content": message.content}
    if message.role == "tool":
        turn["tool_call_id"] = message.call_id
    return turn | ({"tool_calls": list(map(_written, message.calls))} if message.calls else {})


def _join(whole: Any, delta: Any) -> Any:
    """Add a chunk's part to what has come so far. Entries of a list that share an `index` are one entry."""
    if isinstance(whole, dict) and isinstance(delta, dict):
        for key, value in delta.items():
            whole[key] = (value or whole.get(key)) if key in _WHOLE_VALUES else _join(whole.get(key), value)
    elif isinstance(delta, list):
        whole = whole if isinstance(whole, list) else []
        for entry in delta:
            if same := next((old for old in reversed(whole[-128:]) if _continues(old, entry)), None):
                _join(same, entry)
            else:
                whole.append(entry)
    elif isinstance(whole, str) and isinstance(delta, str):
        return whole + delta
    elif delta is not None:
        return delta
    return whole


def _continues(old: Any, entry: Any) -> bool:
    """Some servers give all calls the index 0, so a new id or type also starts a new entry."""
    if not (isinstance(old, dict) and isinstance(entry, dict) and "index" in entry):
        return False
    differs = any(old.get(key) and entry.get(key) and old[key] != entry[key] for key in ("id", "type"))
    return old.get("index") == entry["index"] and not differs

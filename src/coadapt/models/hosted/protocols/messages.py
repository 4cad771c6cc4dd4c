"""The provider's side of Anthropic Messages."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from coadapt.core.chat import Message, Reply, ToolCall
from coadapt.core.original import Body
from coadapt.models.hosted.protocols.bodies import Assembler, appended, merged
from coadapt.models.json_text import as_object, read_arguments

LIMITS = ("max_tokens",)
OPTIONS = {"reasoning_effort": ("output_config", "effort"), "thinking": ("thinking",), "top_k": ("top_k",)}

_FINISH: dict[str | None, Any] = {
    "tool_use": "calls",
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "stop_sequence": "stop",
}


def read(response: Body) -> Reply:
    blocks = response["content"]
    message = Message(
        role="assistant",
        content="".join(block["text"] for block in blocks if block["type"] == "text"),
        calls=tuple(
            ToolCall(name=block["name"], arguments=read_arguments(block["input"]), id=block["id"])
            for block in blocks
            if block["type"] == "tool_use"
        ),
        reasoning="\n".join(block.get("thinking", "") for block in blocks if block["type"] == "thinking"),
    )
    finish = _FINISH.get(response.get("stop_reason"), "end")
    return Reply(message=message, finish=finish, stop_string=response.get("stop_sequence"))


class _Assembler:
    def __init__(self) -> None:
        self.response: Body = {"content": []}
        self.is_whole = False
        self._inputs: defaultdict[int, str] = defaultdict(str)

    def add(self, event: Body, /) -> str:
        blocks = self.response["content"]
        match event:
            case {"type": "message_start", "message": message}:
                self.response = message | {"content": []}
            case {"type": "content_block_start", "content_block": block}:
                blocks.append(block)
                return str(block.get("text", ""))
            case {"type": "content_block_delta", "index": index, "delta": {"partial_json": text}}:
                self._inputs[index] += text
            case {"type": "content_block_delta", "index": index, "delta": {"citation": citation}}:
                blocks[index]["citations"] = [*(blocks[index].get("citations") or ()), citation]
            case {"type": "content_block_delta", "index": index, "delta": delta}:
                for key, text in delta.items():
                    if key != "type" and isinstance(text, str):
                        blocks[index][key] = (blocks[index].get(key) or "") + text
                return str(delta.get("text", ""))
            case {"type": "content_block_stop", "index": index} if self._inputs[index]:
                blocks[index]["input"] = as_object(self._inputs.pop(index))
            case {"type": "message_delta", "delta": delta}:
                self.response = merged(self.response, delta | {"usage": event.get("usage")})
                self.is_whole = True
        return ""


def assembler() -> Assembler:
    return _Assembler()


def has_opaque(response: Body) -> bool:
    return any(block["type"] not in ("text", "tool_use") for block in response["content"])


def with_message(response: Body, message: Message) -> Body:
    old, calls, blocks = read(response).message, list(message.calls), []
    text = _blocks(message.but(calls=())) if message.content != old.content else None
    for block in response["content"]:
        if block["type"] == "tool_use":
            blocks += [block | _use(calls.pop(0))] if calls else []
        elif block["type"] == "text" and text is not None:
            blocks, text = [*blocks, *text], []
        else:
            blocks.append(block)
    ending = {"stop_reason": "tool_use"} if message.calls and not old.calls else {}
    return response | ending | {"content": [*blocks, *(text or ()), *map(_use, calls)]}


def with_turn(request: Body, marker: str, response: Body) -> Body:
    given = [block for block in response["content"] if block["type"] != "text" or block["text"].strip()]

    def restored(turn: Body) -> Body:
        blocks = turn["content"] if turn["role"] == "assistant" else []
        place = next((place for place, block in enumerate(blocks) if block.get("text") == marker), None)
        return turn if place is None else turn | {"content": [*blocks[:place], *given]}

    return request | {"messages": list(map(restored, request["messages"]))}


def with_instructions(request: Body, text: str) -> Body:
    return request | {"system": appended(request.get("system"), text)}


def with_examples(request: Body, examples: Sequence[Message]) -> Body:
    turns = [
        {"role": "assistant" if message.role == "assistant" else "user", "content": blocks}
        for message in examples
        if (blocks := _blocks(message))
    ]
    return request | {"messages": [*turns, *request["messages"]]}


def with_call_required(request: Body) -> Body:
    return request | {"tool_choice": (request.get("tool_choice") or {}) | {"type": "any"}}


def _use(call: ToolCall) -> Body:
    return {"type": "tool_use", "id": call.id, "name": call.name, "input": as_object(call.arguments)}


def _blocks(message: Message) -> list[Body]:
    if message.role == "tool":
        return [{"type": "tool_result", "tool_use_id": message.call_id, "content": message.content}]
    text = [{"type": "text", "text": message.content}] if message.content.strip() else []
    return [*text, *map(_use, message.calls)]

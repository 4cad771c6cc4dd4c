"""The provider's side of OpenAI Responses."""

from collections.abc import Iterator, Sequence

from coadapt.core.chat import Message, Reply, ToolCall
from coadapt.core.original import Body
from coadapt.models.hosted.failures import Transient
from coadapt.models.hosted.protocols.bodies import Assembler, appended, opening, piece
from coadapt.models.json_text import as_object, read_arguments, write_arguments

LIMITS = ("max_output_tokens",)
OPTIONS = {"reasoning_effort": ("reasoning", "effort"), "verbosity": ("text", "verbosity")}

_CALLS = ("function_call", "custom_tool_call")


def read(response: Body) -> Reply:
    if response.get("status") in ("failed", "cancelled"):
        raise Transient(f"a reply that it broke off (status {response['status']!r})")
    items = response["output"]
    messages = [item for item in items if item["type"] == "message"]
    # A model may also write commentary on its progress, which is not part of its answer.
    answers = [item for item in messages if item.get("phase") == "final_answer"] or messages
    parts = [part for item in answers for part in item["content"]]
    thoughts = [
        part["text"]
        for item in items
        if item["type"] == "reasoning"
        for part in item.get("content") or item.get("summary") or ()
    ]
    calls = tuple(_call(item) for item in items if item["type"] in _CALLS)
    text = "".join(part.get("text") or part.get("refusal") or "" for part in parts)
    is_cut = (response.get("incomplete_details") or {}).get("reason") == "max_output_tokens"
    return Reply(
        message=Message(role="assistant", content=text, calls=calls, reasoning="\n".join(thoughts)),
        finish="length" if is_cut else "calls" if calls else "end",
        pieces=tuple(piece(entry) for part in parts for entry in part.get("logprobs") or ()),
    )


class _Assembler:
    def __init__(self) -> None:
        self.response: Body = {}
        self.is_whole = False
        self._items: list[Body] = []

    def add(self, event: Body, /) -> str:
        match event:
            case {"type": "response.output_text.delta", "delta": str(text)}:
                return text
            case {"type": "response.output_item.done", "item": item}:
                self._items.append(item)
            case {"type": "response.completed" | "response.incomplete", "response": response}:
                self.response = response | {"output": response.get("output") or self._items}
                self.is_whole = True
        return ""


def assembler() -> Assembler:
    return _Assembler()


def has_opaque(response: Body) -> bool:
    return any(item["type"] not in ("message", *_CALLS) or item.get("phase") for item in response["output"])


def with_message(response: Body, message: Message) -> Body:
    old, calls, items = read(response).message, list(message.calls), []
    for item in response["output"]:
        if item["type"] in _CALLS:
            items += [_changed(item, calls.pop(0))] if calls else []
        elif item["type"] != "message" or message.content == old.content:
            items.append(item)
    if message.content and message.content != old.content:
        said = (item for item in reversed(response["output"]) if item["type"] == "message")
        item = next(said, {"type": "message", "id": "msg_0", "role": "assistant", "status": "completed"})
        part = {"type": "output_text", "text": message.content, "annotations": []}
        place = next((place for place, item in enumerate(items) if item["type"] in _CALLS), len(items))
        items.insert(place, item | {"content": [part]})
    added = [_written(call) | {"id": f"fc_{call.id}", "status": "completed"} for call in calls]
    return response | {"output": [*items, *added]}


def with_turn(request: Body, marker: str, response: Body) -> Body:
    items = request["input"]
    place = next(place for place, item in enumerate(items) if _is_marker(item, marker))
    calls = sum(item["type"] in _CALLS for item in response["output"])
    return request | {"input": [*items[:place], *response["output"], *items[place + 1 + calls :]]}


def with_instructions(request: Body, text: str) -> Body:
    items = request.get("input")
    if isinstance(items, list) and (end := opening(items)):
        added = {"role": items[end - 1]["role"], "content": text}
        return request | {"input": [*items[:end], added, *items[end:]]}
    return request | {"instructions": appended(request.get("instructions"), text)}


def with_examples(request: Body, examples: Sequence[Message]) -> Body:
    if request.get("previous_response_id") or request.get("conversation"):
        return request  # The provider has kept them from the first request.
    given = request.get("input") or []
    items = [{"role": "user", "content": given}] if isinstance(given, str) else given
    end = opening(items)
    added = [item for message in examples for item in _items(message)]
    return request | {"input": [*items[:end], *added, *items[end:]]}


def with_call_required(request: Body) -> Body:
    return request | {"tool_choice": "required"}


def _call(item: Body) -> ToolCall:
    arguments = {"input": item["input"]} if "input" in item else read_arguments(item["arguments"])
    return ToolCall(name=item["name"], arguments=arguments, id=item["call_id"])


def _written(call: ToolCall) -> Body:
    arguments = write_arguments(call.arguments)
    return {"type": "function_call", "call_id": call.id, "name": call.name, "arguments": arguments}


def _changed(item: Body, call: ToolCall) -> Body:
    if call == _call(item):
        return item
    if "input" in item:
        return item | {"call_id": call.id, "input": as_object(call.arguments).get("input", item["input"])}
    return item | _written(call)


def _is_marker(item: Body, marker: str) -> bool:
    content = item.get("content")
    return content == marker or (isinstance(content, list) and any(p.get("text") == marker for p in content))


def _items(message: Message) -> Iterator[Body]:
    if message.role == "tool":
        yield {"type": "function_call_output", "call_id": message.call_id, "output": message.content}
    elif message.content or not message.calls:
        yield {"role": message.role, "content": message.content}
    yield from map(_written, message.calls)

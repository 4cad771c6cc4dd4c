"""Streams an answer in Responses."""

from collections.abc import Iterator
from itertools import count

from coadapt.core.original import Body
from coadapt.models.http import openai, sse
from coadapt.models.http.wire import EventWriter, HttpError, WireRequest

_STREAMED_FIELD = {"function_call": "arguments", "custom_tool_call": "input"}


class _Events:
    """Text that goes out live is the first item, so any reasoning comes after it."""

    def __init__(self) -> None:
        self._numbers = count()
        self._blank: list[Body] = []
        self._live: Body | None = None

    def start(self, body: Body) -> Iterator[str]:
        self._blank = body["output"]
        begun: Body = body | {
            "status": "in_progress",
            "output": [],
            "usage": None,
            "incomplete_details": None,
        }
        yield self._event("created", response=begun)
        yield self._event("in_progress", response=begun)

    def text(self, delta: str) -> Iterator[str]:
        (item,) = self._blank
        place = {"output_index": 0, "item_id": item["id"], "content_index": 0}
        if not self._live:
            self._live = item
            yield self._added(0, item, content=[])
            yield self._event("content_part.added", **place, part=item["content"][0])
        yield self._event("output_text.delta", **place, delta=delta, logprobs=[])

    def finish(self, body: Body, sent: str) -> Iterator[str]:
        output = body["output"]
        if self._live:
            said = [item for item in output if item["type"] == "message"] or [self._live]
            output = [*said, *(item for item in output if item["type"] != "message")]
        for index, item in enumerate(output):
            if item.get("type") == "message":
                yield from self._message(index, item, sent)
            elif item.get("type") in _STREAMED_FIELD:
                yield from self._call(index, item)
            else:
                yield self._event("output_item.added", output_index=index, item=item)
            yield self._event("output_item.done", output_index=index, item=item)
        ending = body["status"] if body.get("status") in ("incomplete", "failed") else "completed"
        yield self._event(ending, response=body | {"output": output})

    def _message(self, index: int, item: Body, sent: str) -> Iterator[str]:
        if not sent:
            yield self._added(index, item, content=[])
        for number, part in enumerate(item.get("content") or ()):
            place = {"output_index": index, "item_id": item.get("id"), "content_index": number}
            is_text, logprobs = part.get("type") == "output_text", part.get("logprobs") or []
            if not sent:
                empty = {"text": "", "logprobs": []} if is_text else {}
                yield self._event("content_part.added", **place, part=part | empty)
            if is_text:
                if (rest := sse.unsent(part["text"], sent)) or logprobs:
                    yield self._event("output_text.delta", **place, delta=rest, logprobs=logprobs)
                yield self._event("output_text.done", **place, text=part["text"], logprobs=logprobs)
            yield self._event("content_part.done", **place, part=part)

    def _call(self, index: int, item: Body) -> Iterator[str]:
        key, place = _STREAMED_FIELD[item["type"]], {"output_index": index, "item_id": item.get("id")}
        whole = {key: item.get(key, ""), "name": item.get("name")}
        yield self._added(index, item, **{key: ""})
        yield self._event(f"{item['type']}_{key}.delta", **place, delta=whole[key])
        yield self._event(f"{item['type']}_{key}.done", **place, **whole)

    def _added(self, index: int, item: Body, **empty: object) -> str:
        opened = item | empty | {"status": "in_progress"}
        return self._event("output_item.added", output_index=index, item=opened)

    def _event(self, kind: str, /, **data: object) -> str:
        return sse.event({"type": f"response.{kind}", "sequence_number": next(self._numbers), **data})


def events(ask: WireRequest) -> EventWriter:
    return _Events()


def error_event(failure: HttpError, number: int) -> str:
    # The protocol has the fields at the top; the official SDK raises only for those under "error".
    body = openai.error(failure)
    return sse.event(body["error"] | body | {"type": "error", "sequence_number": number})

"""Streams an answer in Anthropic's Messages."""

from collections.abc import Iterator

from coadapt.core.original import Body
from coadapt.models.http import sse
from coadapt.models.http.messages.writer import error
from coadapt.models.http.wire import EventWriter, HttpError, WireRequest
from coadapt.models.json_text import write_arguments

_ENDING = ("stop_reason", "stop_sequence", "stop_details", "container")


class _Events:
    """Text that goes out live is the first block."""

    def __init__(self) -> None:
        self._live = False

    def start(self, body: Body) -> Iterator[str]:
        usage = (body.get("usage") or {}) | {"output_tokens": 0}
        begun: Body = body | {"content": [], "stop_reason": None, "stop_sequence": None, "usage": usage}
        yield sse.event({"type": "message_start", "message": begun})

    def text(self, delta: str) -> Iterator[str]:
        if not self._live:
            self._live = True
            yield _block("start", 0, content_block={"type": "text", "text": ""})
        yield _block("delta", 0, delta={"type": "text_delta", "text": delta})

    def finish(self, body: Body, sent: str) -> Iterator[str]:
        blocks = body["content"]
        if sent:
            if rest := sse.unsent("".join(block.get("text", "") for block in blocks), sent):
                yield from self.text(rest)
            yield _block("stop", 0)
            blocks = [block for block in blocks if block["type"] != "text"]
        for index, block in enumerate(blocks, start=1 if sent else 0):
            empty, deltas = _split(block)
            yield _block("start", index, content_block=block | empty)
            yield from (_block("delta", index, delta=delta) for delta in deltas)
            yield _block("stop", index)
        ending = {"delta": {key: body[key] for key in _ENDING if key in body}}
        totals: Body = {key: body[key] for key in ("usage", "context_management") if key in body}
        yield sse.event({"type": "message_delta", **ending, **totals})
        yield sse.event({"type": "message_stop"})


def events(ask: WireRequest) -> EventWriter:
    return _Events()


def error_event(failure: HttpError, number: int) -> str:
    return sse.event(error(failure))


def _block(step: str, index: int, **data: Body) -> str:
    return sse.event({"type": f"content_block_{step}", "index": index, **data})


def _split(block: Body) -> tuple[Body, list[Body]]:
    """The fields that a block starts without, and the deltas that fill them. Other blocks start whole."""
    match block:
        case {"type": "text", "text": str(text)}:
            return {"text": ""}, [{"type": "text_delta", "text": text}] if text else []
        case {"type": "thinking", "thinking": str(thinking), "signature": str(signature)}:
            thought = {"type": "thinking_delta", "thinking": thinking}
            signed = {"type": "signature_delta", "signature": signature}
            return {"thinking": "", "signature": ""}, [thought, signed]
        case {"type": "tool_use" | "server_tool_use", "input": dict(arguments)}:
            return {"input": {}}, [{"type": "input_json_delta", "partial_json": write_arguments(arguments)}]
        case _:
            return {}, []

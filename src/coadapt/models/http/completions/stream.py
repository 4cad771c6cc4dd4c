"""Streams an answer in Chat Completions."""

from collections.abc import Iterator

from coadapt.core.original import Body
from coadapt.models.hosted.protocols.completions import asks_for_usage
from coadapt.models.http import openai, sse
from coadapt.models.http.wire import EventWriter, HttpError, WireRequest


class _Chunks:
    """Clients join every string that is repeated, so each field but the text is sent once, and whole."""

    def __init__(self, with_usage: bool) -> None:
        self._with_usage = with_usage
        self._head: Body = {}

    def start(self, body: Body) -> Iterator[str]:
        self._head = _without(body, "choices", "usage") | {"object": "chat.completion.chunk"}
        self._head |= {"usage": None} if self._with_usage else {}
        for index, choice in enumerate(body["choices"]):
            content = "" if isinstance(choice["message"].get("content"), str) else None
            others = _without(choice, "index", "message", "logprobs", "finish_reason")
            yield self._chunk(index, {"role": "assistant", "content": content}, others)

    def text(self, delta: str) -> Iterator[str]:
        yield self._chunk(0, {"content": delta})

    def finish(self, body: Body, sent: str) -> Iterator[str]:
        for index, choice in enumerate(body["choices"]):
            message = choice["message"]
            if others := _without(message, "role", "content", "tool_calls"):
                yield self._chunk(index, others)
            content = message.get("content")
            rest = sse.unsent(content, sent) if isinstance(content, str) else content
            if rest or choice.get("logprobs"):
                yield self._chunk(index, {"content": rest or None}, {"logprobs": choice.get("logprobs")})
            for place, call in enumerate(message.get("tool_calls") or ()):
                yield self._chunk(index, {"tool_calls": [call | {"index": place}]})
            yield self._chunk(index, {}, {"finish_reason": choice.get("finish_reason") or "stop"})
        if self._with_usage:
            yield sse.event(self._head | {"choices": [], "usage": body.get("usage")}, named=False)
        yield "data: [DONE]\n\n"

    def _chunk(self, index: int, delta: Body, others: Body | None = None) -> str:
        choice = {"index": index, "delta": delta, "logprobs": None, "finish_reason": None, **(others or {})}
        return sse.event(self._head | {"choices": [choice]}, named=False)


def events(ask: WireRequest) -> EventWriter:
    return _Chunks(asks_for_usage(ask.body))


def error_event(failure: HttpError, number: int) -> str:
    return sse.event(openai.error(failure), named=False)


def _without(body: Body, *keys: str) -> Body:
    return {key: value for key, value in body.items() if key not in keys and value is not None}

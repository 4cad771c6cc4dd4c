"""Ollama's OpenAI-compatible route, with a model that thinks.

A prompt that does not fit is cut with no error, and `prompt_tokens` counts what was kept, cached or not.
First, whole messages go, oldest first, but never a system message or the last one. The count may then be
anything up to the context's size. If the rest is still too long, its start is cut, and the count is just over
half of the context: 2,050 or 2,051 of the default 4,096.
"""

from support.providers import chat
from support.providers.exchange import count_tokens
from support.providers.provider import LONG_THOUGHT, Provider

_KEPT_AT_START = 4


class Ollama(Provider):
    model = "qwen3:8b"
    routes = ("/chat/completions", "/embeddings")
    reasoning_tokens = LONG_THOUGHT
    limit_names = ("max_tokens",)
    context = 4096
    cuts = 0
    """How many prompts have been cut."""

    def answer(self, request, scripted):
        answer = super().answer(request, scripted)
        answer.prompt_tokens = self._kept_tokens(request)
        return answer

    def _kept_tokens(self, request):
        tools, turns = request.body.get("tools") or [], request.turns
        for start in range(len(turns)):
            system = [turn for turn in turns[:start] if turn["role"] == "system"]
            if (tokens := count_tokens([*tools, *system, *turns[start:]])) < self.context:
                self.cuts += start > 0
                return tokens
        self.cuts += 1
        return self.context - (self.context - _KEPT_AT_START) // 2

    def amend(self, request, answer, body):
        chat.message_of(body)["reasoning"] = answer.reasoning
        body["system_fingerprint"] = "fp_ollama"
        del body["usage"]["prompt_tokens_details"], body["usage"]["completion_tokens_details"]

    def stream(self, request, body):
        chunks = chat.chunks(body, chat.wants_usage(request), whole_calls=True)
        return chat.events(chunk | {"system_fingerprint": "fp_ollama"} for chunk in chunks)

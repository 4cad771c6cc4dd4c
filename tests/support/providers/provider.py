"""A provider with no rules. A real provider's mock overrides the steps in which it differs."""

import base64
import hashlib
import struct
from urllib.parse import urlsplit

from support.providers import chat, messages, responses
from support.providers.exchange import Answer, Call, Refusal, count_tokens, new_id

WRITERS = {"/chat/completions": chat, "/responses": responses, "/messages": messages}
COUNTERS = ("/messages/count_tokens", "/responses/input_tokens")
LONG_THOUGHT = 600
"""The tokens that a reasoning model thinks for. That is more than the seed harness gives a whole reply."""


class Provider:
    base = "/v1"
    routes = (*WRITERS, *COUNTERS, "/embeddings")
    reasoning_tokens = 0
    """How long the model thinks before each reply."""
    limit_names = ("max_completion_tokens", "max_output_tokens", "max_tokens")

    def __init__(self):
        self.signatures = []
        """What was handed out with replies, in order, and should come back with them."""

    def respond(self, request, script):
        """Return the whole body of the response, or raise `Refusal`."""
        request.route = self.route(request)
        if request.route not in self.routes:
            raise self.not_found(request)
        self.authenticate(request)
        if request.route == "/embeddings":
            return _embeddings(request.body)
        if request.route in COUNTERS:
            return {"input_tokens": count_tokens(request.prompt)}
        self.check(request)
        answer = self.answer(request, script(request))
        body = WRITERS[request.route].whole(request, answer)
        self.amend(request, answer, body)
        return body

    def route(self, request):
        path = urlsplit(request.path).path
        return path.removeprefix(self.base) if path.startswith(self.base) else ""

    def not_found(self, request):
        return Refusal(404, {"error": {"message": f"Invalid URL (POST {request.path})"}})

    def authenticate(self, request):
        """Raise `Refusal` if the key is wrong."""

    def check(self, request):
        """Raise `Refusal` if a request for a reply breaks a rule."""

    def sign(self):
        self.signatures.append(signature := new_id("signed+/"))
        return signature

    def limit(self, request):
        """The most tokens that the reply may have, or None."""
        return next(filter(None, map(request.body.get, self.limit_names)), None)

    def thinks(self, request):
        return self.reasoning_tokens > 0

    def answer(self, request, scripted):
        """Return what the script gave, or as much of it as the limit leaves room for after the reasoning."""
        parts = scripted if isinstance(scripted, list) else [scripted]
        text = "".join(part for part in parts if isinstance(part, str))
        calls = [part for part in parts if isinstance(part, Call)]
        thought = self.reasoning_tokens if self.thinks(request) else 0
        answer = Answer(text, calls, count_tokens(request.prompt), reasoning_tokens=thought)
        if (limit := self.limit(request)) and answer.reply_tokens > limit:
            answer.reasoning_tokens = min(thought, limit)
            answer.text = text[: 4 * (limit - answer.reasoning_tokens)]
            answer.calls, answer.cut = [], True
        return answer

    def amend(self, request, answer, body):
        """Change `body` in place, where this provider departs from the protocol's plain form."""

    def stream(self, request, body):
        return WRITERS[request.route].stream(request, body)


def embedding_of(text):
    """Eight numbers that depend only on `text`, and that a 32-bit float holds exactly."""
    return [byte / 256 for byte in hashlib.sha256(str(text).encode()).digest()[:8]]


def _embeddings(body):
    texts = [body["input"]] if isinstance(body["input"], str) else body["input"]
    vectors = [embedding_of(text) for text in texts]
    if body.get("encoding_format") == "base64":
        vectors = [base64.b64encode(struct.pack("<8f", *vector)).decode() for vector in vectors]
    tokens = sum(map(count_tokens, texts))
    return {
        "object": "list",
        "model": body["model"],
        "data": [{"object": "embedding", "index": at, "embedding": one} for at, one in enumerate(vectors)],
        "usage": {"prompt_tokens": tokens, "total_tokens": tokens},
    }

"""OpenRouter, in front of a Gemini 3 model."""

import json

from support.providers import chat, google
from support.providers.exchange import FLAGGED, KEY, Refusal
from support.providers.provider import LONG_THOUGHT, Provider

_COMMENT = ": OPENROUTER PROCESSING\n\n"
_DISCONNECTED = "Provider disconnected unexpectedly"


def refusal(status, message, **metadata):
    return Refusal(status, {"error": {"code": status, "message": message, "metadata": metadata}})


class OpenRouter(Provider):
    """Its first `failures` replies fail after their status of 200 has been sent."""

    model = "google/gemini-3-flash-preview"
    base = "/api/v1"
    routes = ("/chat/completions", "/embeddings")
    reasoning_tokens = LONG_THOUGHT
    usd_per_reply = 0.0125
    """No price list gives this, so it can only have been read from `usage.cost`."""

    def __init__(self, failures=0):
        super().__init__()
        self.failures = failures

    def authenticate(self, request):
        if request.headers.get("authorization") != f"Bearer {KEY}":
            raise refusal(401, "User not found.")

    def check(self, request):
        if request.is_flagged:
            raise refusal(
                403,
                f'{self.model} requires moderation on Google. Your input was flagged for "violence". No '
                "credits were charged.",
                reasons=["violence"],
                flagged_input=FLAGGED,
                provider_name="Google",
                model_slug=self.model,
            )
        for position, turn in request.current_turn:
            returned = {detail.get("data") for detail in turn.get("reasoning_details") or []}
            if turn.get("tool_calls") and returned.isdisjoint(self.signatures):
                upstream = google.refusal(google.missing_signature(turn["tool_calls"][0], position)).body[0]
                raw = (
                    "Gemini models require OpenRouter reasoning details to be preserved in each request. "
                    f"Upstream error: {json.dumps(upstream)}"
                )
                raise refusal(400, "Provider returned error", raw=raw, provider_name="Google")

    def amend(self, request, answer, body):
        message, common = chat.message_of(body), {"format": "google-gemini-v1", "index": 0}
        message["reasoning"] = answer.reasoning
        message["reasoning_details"] = [{"type": "reasoning.text", "text": answer.reasoning, **common}]
        for first in message.get("tool_calls", [])[:1]:
            signed = {"type": "reasoning.encrypted", "id": first["id"], "data": self.sign(), **common}
            message["reasoning_details"].append(signed)
        body["provider"] = "Google"
        body["choices"][0]["native_finish_reason"] = "MAX_TOKENS" if answer.cut else "STOP"
        body["usage"] |= {"cost": self.usd_per_reply, "is_byok": False}
        if self.failures:
            self.failures -= 1
            if not request.body.get("stream"):
                body.clear()
            body["error"] = {"code": 502, "message": _DISCONNECTED}

    def stream(self, request, body):
        """Comments keep the connection open, and the usage comes whether or not it was asked for."""
        chunks = [chunk | {"provider": "Google"} for chunk in chat.chunks(body, with_usage=True)]
        if "error" not in body:
            return [_COMMENT, _COMMENT, *chat.events(chunks)]
        *begun, ending, _ = chunks
        ending["error"] = {"code": "server_error", "message": _DISCONNECTED}
        ending["choices"] = [{"index": 0, "delta": {"content": ""}, "finish_reason": "error"}]
        return [_COMMENT, *chat.events([*begun[:-1], ending])[:-1]]

"""Google's OpenAI-compatible route, with a Gemini 3 model."""

from support.providers import chat
from support.providers.exchange import KEY, Refusal
from support.providers.provider import LONG_THOUGHT, Provider

_UNKNOWN = ("seed", "frequency_penalty", "top_k", "reasoning")
_NO_SUCH_FIELD = 'Invalid JSON payload received. Unknown name "{}": Cannot find field.'
_UNCHECKED = "skip_thought_signature_validator"


def refusal(message):
    return Refusal(400, [{"error": {"code": 400, "message": message, "status": "INVALID_ARGUMENT"}}])


def missing_signature(call, position):
    return (
        "Function call is missing a thought_signature in functionCall parts. This is required for tools to "
        "work correctly, and missing thought_signature may lead to degraded model performance. Additional "
        f"data, function call `default_api:{call['function']['name']}` , position {position + 1}. Please "
        "refer to https://ai.google.dev/gemini-api/docs/thought-signatures for more details."
    )


class Google(Provider):
    model = "gemini-3-flash-preview"
    base = "/v1beta/openai"
    routes = ("/chat/completions", "/embeddings")
    reasoning_tokens = LONG_THOUGHT

    def authenticate(self, request):
        if request.headers.get("authorization") != f"Bearer {KEY}":
            raise refusal("API key not valid. Please pass a valid API key.")

    def check(self, request):
        if unknown := [name for name in _UNKNOWN if name in request.body]:
            raise refusal("\n".join(map(_NO_SUCH_FIELD.format, unknown)))
        for position, turn in request.current_turn:
            for first in (turn.get("tool_calls") or [])[:1]:
                signature = (first.get("extra_content") or {}).get("google", {}).get("thought_signature")
                if not signature:
                    raise refusal(missing_signature(first, position))
                if signature not in (*self.signatures, _UNCHECKED):
                    raise refusal("Corrupted thought signature.")

    def amend(self, request, answer, body):
        """Of parallel calls, only the first is signed. Thinking shows only in the total of tokens."""
        for first in chat.message_of(body).get("tool_calls", [])[:1]:
            first["extra_content"] = {"google": {"thought_signature": self.sign()}}
        body["usage"] = {
            "prompt_tokens": answer.prompt_tokens,
            "completion_tokens": answer.reply_tokens - answer.reasoning_tokens,
            "total_tokens": answer.prompt_tokens + answer.reply_tokens,
        }

    def stream(self, request, body):
        """Calls come whole and with no `index`, and end with "stop". Every chunk repeats the usage."""
        chunks = list(chat.chunks(body, with_usage=False, whole_calls=True))
        for chunk in chunks:
            (choice,) = chunk["choices"]
            for call in choice["delta"].get("tool_calls", []):
                del call["index"]
            if choice["finish_reason"] == "tool_calls":
                choice["finish_reason"] = "stop"
            if chat.wants_usage(request):
                chunk["usage"] = body["usage"]
        return chat.events(chunks)

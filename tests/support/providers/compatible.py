"""Other servers that speak Chat Completions."""

from support.providers import chat
from support.providers.exchange import KEY, Refusal, count_tokens
from support.providers.openai import refusal
from support.providers.provider import LONG_THOUGHT, Provider


class DeepSeek(Provider):
    model = "deepseek-v4-pro"
    routes = ("/chat/completions",)
    reasoning_tokens = LONG_THOUGHT

    def authenticate(self, request):
        if request.headers.get("authorization") != f"Bearer {KEY}":
            raise refusal("Authentication Fails", code="invalid_request_error", status=401)

    def check(self, request):
        if request.body.get("tool_choice") not in (None, "auto", "none"):
            raise refusal("Thinking mode does not support this tool_choice", code="invalid_request_error")
        for _, turn in request.current_turn:
            if turn.get("tool_calls") and turn.get("reasoning_content") is None:
                message = "The `reasoning_content` in the thinking mode must be passed back to the API."
                raise refusal(message, code="invalid_request_error")

    def amend(self, request, answer, body):
        """Nothing is signed, but a test can tell by the reasoning's last word that it came back."""
        chat.message_of(body)["reasoning_content"] = f"{answer.reasoning} {self.sign()}"


class VLLM(Provider):
    """vLLM 0.19 with no key and no reasoning parser, so that the model's thoughts stay in the content."""

    model = "Qwen/Qwen3-8B"
    routes = ("/chat/completions", "/embeddings")
    reasoning_tokens = LONG_THOUGHT
    context = 8192

    def check(self, request):
        name = next((name for name in self.limit_names if request.body.get(name)), "max_tokens")
        asked = request.body.get(name) or 0
        if asked > self.context:
            raise _bad_request(
                f"{name}={asked} cannot be greater than max_model_len=max_total_tokens={self.context}. "
                "Please request fewer output tokens.",
                name,
            )
        # It stops counting one token past the limit, so the error does not give the prompt's true length.
        if count_tokens(request.prompt) > (room := self.context - asked):
            raise _bad_request(
                f"This model's maximum context length is {self.context} tokens. However, you requested "
                f"{asked} output tokens and your prompt contains at least {room + 1} input tokens, for a "
                f"total of at least {self.context + 1} tokens. Please reduce the length of the input prompt "
                "or the number of requested output tokens.",
                "input_tokens",
            )

    def amend(self, request, answer, body):
        is_closed = answer.reasoning_tokens == self.reasoning_tokens
        said = f"\n</think>\n\n{answer.text}" if is_closed else ""
        chat.message_of(body)["content"] = f"<think>\n{answer.reasoning}{said}"
        body["usage"]["prompt_tokens_details"] = None
        del body["usage"]["completion_tokens_details"]


def _bad_request(message, param):
    return Refusal(
        400, {"error": {"message": message, "type": "BadRequestError", "param": param, "code": 400}}
    )

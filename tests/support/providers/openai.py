"""OpenAI, with a model that reasons unless it is told not to, as GPT-5.6 and GPT-6 do."""

import json
from os.path import commonprefix

from support.providers.exchange import KEY, Refusal, new_id
from support.providers.provider import LONG_THOUGHT, Provider

_CACHE_MINIMUM = 1024


def refusal(message, param=None, code=None, status=400):
    error = {"message": message, "type": "invalid_request_error", "param": param, "code": code}
    return Refusal(status, {"error": error})


def _unsupported(name, advice=""):
    message = f"Unsupported parameter: '{name}' is not supported with this model.{advice}"
    return refusal(message, name, "unsupported_parameter")


class OpenAI(Provider):
    model = "gpt-5.6"
    routes = ("/chat/completions", "/responses", "/responses/input_tokens", "/embeddings")
    reasoning_tokens = LONG_THOUGHT

    def __init__(self):
        super().__init__()
        self._prompts = []
        self._stored = set()
        self._reasoning_before = {}
        """The id of the reasoning item that each other item followed, by that item's id."""

    def authenticate(self, request):
        if request.headers.get("authorization") != f"Bearer {KEY}":
            raise refusal("Incorrect API key provided.", code="invalid_api_key", status=401)

    def thinks(self, request):
        effort = request.body.get("reasoning_effort") or (request.body.get("reasoning") or {}).get("effort")
        return effort != "none"

    def check(self, request):
        if request.route == "/responses":
            self._check_responses(request)
            self._check_reasoning_items(request)
        else:
            self._check_chat(request)

    def _check_chat(self, request):
        body = request.body
        if body.get("max_tokens") is not None:
            raise _unsupported("max_tokens", " Use 'max_completion_tokens' instead.")
        if body.get("stop"):
            raise _unsupported("stop")
        if not self.thinks(request):
            return
        if body.get("temperature") not in (None, 1):
            raise refusal(
                f"Unsupported value: 'temperature' does not support {body['temperature']} with this model. "
                "Only the default (1) value is supported.",
                "temperature",
                "unsupported_value",
            )
        if body.get("top_p") not in (None, 1):
            raise _unsupported("top_p")
        if body.get("tools"):
            raise refusal(
                f"Function tools with reasoning_effort are not supported for {OpenAI.model} in "
                "/v1/chat/completions. To use function tools, use /v1/responses or set reasoning_effort to "
                "'none'.",
                "reasoning_effort",
            )

    def _check_responses(self, request):
        for name in ("seed", "stop", "max_tokens", "max_completion_tokens", "reasoning_effort"):
            if name in request.body:
                raise refusal(f"Unknown parameter: '{name}'.", name, "unknown_parameter")
        for name in ("temperature", "top_p"):
            if self.thinks(request) and request.body.get(name) not in (None, 1):
                raise _unsupported(name)
        if (limit := self.limit(request)) and limit < 16:
            raise refusal(
                "Invalid 'max_output_tokens': integer below minimum value. Expected a value >= 16, but got "
                f"{limit} instead.",
                "max_output_tokens",
                "integer_below_min_value",
            )

    def _check_reasoning_items(self, request):
        seen = set()
        for item in request.turns:
            seen.add(name := item.get("id"))
            if (needed := self._reasoning_before.get(name)) and needed not in seen:
                raise refusal(
                    f"Item '{name}' of type '{item['type']}' was provided without its required 'reasoning' "
                    f"item: '{needed}'.",
                    "input",
                )
            if item.get("type") != "reasoning":
                continue
            if not (content := item.get("encrypted_content")) and name not in self._stored:
                raise refusal(
                    f"Item with id '{name}' not found. Items are not persisted when `store` is set to false. "
                    "Try again with `store` set to true, or remove this item from your input.",
                    "input",
                    status=404,
                )
            if content and content not in self.signatures:
                raise refusal(
                    f"The encrypted content for item {name} could not be verified. Reason: Encrypted content "
                    "could not be decrypted or parsed.",
                    code="invalid_encrypted_content",
                )

    def answer(self, request, scripted):
        answer, prompt = super().answer(request, scripted), json.dumps(request.prompt)
        prefixes = (commonprefix([prompt, earlier]) for earlier in self._prompts)  # noqa: RUF071 (not paths)
        shared = max(map(len, prefixes), default=0) // 4
        self._prompts.append(prompt)
        if shared >= _CACHE_MINIMUM:
            answer.cached_tokens = shared
        return answer

    def amend(self, request, answer, body):
        if request.route != "/responses" or not answer.reasoning_tokens:
            return
        item = {"type": "reasoning", "id": new_id("rs_"), "summary": [], "encrypted_content": self.sign()}
        if request.body.get("store") is not False:
            self._stored.add(item["id"])
        self._reasoning_before |= {later["id"]: item["id"] for later in body["output"]}
        body["output"].insert(0, item)

"""Azure OpenAI: OpenAI's model and rules, under the name of a deployment and behind a content filter."""

import json
import re

from support.providers.exchange import KEY, Refusal
from support.providers.openai import OpenAI

_DATED = re.compile(r"/openai(?:/deployments/(?P<deployment>[^/]+))?(?P<route>/[^?]+)\?api-version=.+")
_FILTERED = {
    "message": "The response was filtered due to the prompt triggering Azure OpenAI's content management "
    "policy. Please modify your prompt and retry.",
    "type": None,
    "param": "prompt",
    "code": "content_filter",
    "status": 400,
    "innererror": {
        "code": "ResponsibleAIPolicyViolation",
        "content_filter_result": {"jailbreak": {"detected": True, "filtered": True}},
    },
}


class Azure(OpenAI):
    model = "prod-eu-2"
    base = "/openai/v1"

    def route(self, request):
        dated = _DATED.fullmatch(request.path)
        return super().route(request) or (dated["route"] if dated else "")

    def not_found(self, request):
        return Refusal(404, {"error": {"code": "404", "message": "Resource not found"}})

    def authenticate(self, request):
        """Only the v1 routes take the key as a bearer token."""
        is_bearer = request.headers.get("authorization") == f"Bearer {KEY}"
        if not (request.headers.get("api-key") == KEY or (is_bearer and request.path.startswith(self.base))):
            message = "Access denied due to invalid subscription key or wrong API endpoint."
            raise Refusal(401, {"error": {"code": "401", "message": message}})

    def check(self, request):
        dated = _DATED.fullmatch(request.path)
        if ((dated and dated["deployment"]) or request.body.get("model")) != self.model:
            message = "The API deployment for this resource does not exist."
            raise Refusal(404, {"error": {"code": "DeploymentNotFound", "message": message}})
        super().check(request)
        if request.is_flagged:
            raise Refusal(400, {"error": _FILTERED})

    def stream(self, request, body):
        if request.route == "/chat/completions":
            passed = [{"prompt_index": 0, "content_filter_results": {}}]
            empty = {"id": "", "object": "", "created": 0, "model": "", "choices": []}
            yield f"data: {json.dumps(empty | {'prompt_filter_results': passed})}\n\n"
        yield from super().stream(request, body)

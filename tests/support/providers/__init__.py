"""Scripted providers on loopback. They import nothing of coadapt, so they are an independent check on it.

    def script(request):
        return request.results[-1] if request.results else Call("add", {"a": 2, "b": 3})

    with mock_provider(script) as mock:
        ...  # point a client at mock.url
        assert mock.requests[0].body["model"] == "small"

A script runs in the request's own thread. It returns text, a `Call`, or a list of those, or it raises a
`Refusal`. The plain `Provider` takes any request. Its subclasses each enforce one real provider's rules,
whose sources are listed in `docs/models/providers.md`.
"""

from support.providers.anthropic import Anthropic
from support.providers.azure import Azure
from support.providers.compatible import VLLM, DeepSeek
from support.providers.exchange import FLAGGED, KEY, Call, Received, Refusal
from support.providers.google import Google
from support.providers.ollama import Ollama
from support.providers.openai import OpenAI
from support.providers.openrouter import OpenRouter
from support.providers.provider import Provider
from support.providers.server import mock_provider

__all__ = [
    "FLAGGED",
    "KEY",
    "VLLM",
    "Anthropic",
    "Azure",
    "Call",
    "DeepSeek",
    "Google",
    "Ollama",
    "OpenAI",
    "OpenRouter",
    "Provider",
    "Received",
    "Refusal",
    "mock_provider",
]

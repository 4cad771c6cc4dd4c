"""The two ways in which a project can name each mock's model, and the episode that every mock must finish."""

import json
from dataclasses import dataclass

from support.providers import VLLM, Anthropic, Azure, Call, DeepSeek, Google, Ollama, OpenAI, OpenRouter

KEY_VARIABLES = {
    OpenAI: "OPENAI_API_KEY",
    Azure: "AZURE_OPENAI_API_KEY",
    Anthropic: "ANTHROPIC_API_KEY",
    Google: "GEMINI_API_KEY",
    OpenRouter: "OPENROUTER_API_KEY",
    Ollama: "OLLAMA_API_KEY",
}


@dataclass(frozen=True)
class Case:
    """A provider's mock, named by its prefix or else under a name and a URL that tell coadapt nothing."""

    provider: type
    has_prefix: bool

    def __str__(self):
        return f"{self.provider.__name__.lower()}-{'prefix' if self.has_prefix else 'plain'}"

    @property
    def key_variable(self):
        return KEY_VARIABLES[self.provider] if self.has_prefix else "MY_KEY"

    @property
    def name(self):
        """The model's name as the provider should receive it."""
        return self.provider.model if self.has_prefix or self.provider is Azure else "a-new-model"

    def table(self, mock):
        """The keys of `[model]`. There is always a `url`, so that no request leaves the machine."""
        if self.has_prefix:
            url = mock.origin if self.provider is Azure else mock.url
            return {"name": f"{self.provider.__name__.lower()}:{self.name}", "url": url, "patience_s": 0}
        table = {"name": self.name, "url": mock.url, "api_key_env": self.key_variable, "patience_s": 0}
        return table | {"protocol": "anthropic"} if self.provider is Anthropic else table


PREFIXED = [Case(provider, has_prefix=True) for provider in KEY_VARIABLES]
PLAIN = [Case(provider, has_prefix=False) for provider in (*KEY_VARIABLES, DeepSeek, VLLM)]
CASES = PREFIXED + PLAIN


def adding(request):
    """A model that calls `add`, and then reports the result."""
    return f"It is {request.results[0]}." if request.results else Call("add", {"first": 2, "second": 3})


def reasoning_came_back(mock, turns_ago=1):
    """Whether the last request had the signature of an earlier reply. Ollama and vLLM sign nothing."""
    earlier, last = json.dumps(mock.answered[-1 - turns_ago].reply), json.dumps(mock.answered[-1].body)
    returned = any(signature in earlier and signature in last for signature in mock.provider.signatures)
    return returned or isinstance(mock.provider, Ollama | VLLM)

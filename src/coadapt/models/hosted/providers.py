"""The providers that can be named in place of a URL, as in `openai:gpt-5.6`."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from coadapt.core.original import ProtocolName

ProviderName = Literal["openai", "anthropic", "google", "openrouter", "ollama", "azure"]


@dataclass(frozen=True)
class Provider:
    url: str
    """Its base URL. It is empty if each account has its own."""
    url_variable: str
    """The environment variable that overrides `url`, as it does in the provider's own SDK."""
    key_variable: str
    protocols: tuple[ProtocolName, ...]
    """The protocols that it is known to speak in full. The first is the default."""
    pattern: str
    """Matches its URLs, so that it is also known where a project gives only `url`."""

    def default_url(self) -> str:
        url = os.environ.get(self.url_variable, "").strip() or self.url
        # Ollama's variable is often a bare host, without the scheme or the port.
        if self.url_variable == "OLLAMA_HOST" and "://" not in url:
            return f"http://{url}" if re.search(r":\d+$", url) else f"http://{url}:11434"
        return url


PROVIDERS: dict[str, Provider] = {
    "openai": Provider(
        "https://api.openai.com/v1",
        "OPENAI_BASE_URL",
        "OPENAI_API_KEY",
        ("openai", "responses"),
        r"https://(\w+\.)?api\.openai\.com(/|$)",
    ),
    "anthropic": Provider(
        "https://api.anthropic.com",
        "ANTHROPIC_BASE_URL",
        "ANTHROPIC_API_KEY",
        ("anthropic",),
        r"https://api\.anthropic\.com(/|$)",
    ),
    "google": Provider(
        "https://generativelanguage.googleapis.com/v1beta/openai",
        "",
        "GEMINI_API_KEY",
        ("openai",),
        r"https://generativelanguage\.googleapis\.com/",
    ),
    "openrouter": Provider(
        "https://openrouter.ai/api/v1", "", "OPENROUTER_API_KEY", ("openai",), r"https://openrouter\.ai/"
    ),
    "ollama": Provider(
        "http://127.0.0.1:11434/v1", "OLLAMA_HOST", "OLLAMA_API_KEY", ("openai",), r"http://[^/]+:11434(/|$)"
    ),
    "azure": Provider(
        "",
        "AZURE_OPENAI_ENDPOINT",
        "AZURE_OPENAI_API_KEY",
        ("openai", "responses"),
        r"https://[^/]+\.azure\.com/openai/v1(/|$)",
    ),
}


def split_name(name: object) -> tuple[str, str] | None:
    """Return the provider and the model in a name such as `ollama:qwen3:8b`, or None if it names none."""
    provider, colon, model = str(name).strip().partition(":")
    return (provider.lower(), model.strip()) if colon and provider.lower() in PROVIDERS else None


def is_hosted(table: Mapping[str, object]) -> bool:
    """Whether a model's table describes a hosted model, and not a local one."""
    return "url" in table or "provider" in table or split_name(table.get("name")) is not None

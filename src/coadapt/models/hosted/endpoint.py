"""Where a hosted model is, what it costs, and how long to wait for it."""

import os
from typing import Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import Field, field_validator, model_validator

from coadapt.core.errors import BadInput
from coadapt.core.record import Record

_ROUTES = {"openai": "/chat/completions", "anthropic": "/messages"}


class Endpoint(Record):
    """A project file's table with a `url`: the model, the proposer, the judge or a decoder's corrector."""

    name: str = Field(min_length=1)
    url: str
    protocol: Literal["openai", "anthropic"] = "openai"
    """Guessed from the url when it is left out."""
    api_key_env: str | None = None
    """The variable that holds the key: `OPENAI_API_KEY` or `ANTHROPIC_API_KEY` when it is left out."""
    usd_per_million_input: float | None = Field(default=None, ge=0, allow_inf_nan=False)
    usd_per_million_output: float | None = Field(default=None, ge=0, allow_inf_nan=False)
    patience_s: float = Field(default=600, ge=0)
    """How long one call is retried before the run stops."""
    timeout_s: float = Field(default=180, gt=0)
    """How long one request may take."""
    concurrency: int = Field(default=64, ge=1)
    """The most requests in flight. Fewer are sent while the server pushes back."""

    @model_validator(mode="before")
    @classmethod
    def _guess_protocol(cls, table: Any) -> Any:
        url = str(table.get("url", "")).lower().rstrip("/") if isinstance(table, dict) else ""
        if "anthropic" in url or url.endswith("/messages"):
            return {"protocol": "anthropic", **table}
        return table

    @field_validator("url")
    @classmethod
    def _check_url(cls, url: str) -> str:
        return checked_url(url)

    @model_validator(mode="after")
    def _check_prices(self) -> Self:
        if (self.usd_per_million_input is None) != (self.usd_per_million_output is None):
            raise ValueError("give both usd_per_million_input and usd_per_million_output, or neither")
        return self

    @property
    def priced(self) -> bool:
        return self.usd_per_million_input is not None

    @property
    def key_variable(self) -> str:
        return self.api_key_env or f"{self.protocol.upper()}_API_KEY"

    @property
    def chat_url(self) -> str:
        """Where requests go, whether `url` is a bare host, an SDK's base URL or the route itself."""
        parts, route = urlsplit(self.url), _ROUTES[self.protocol]
        base = parts.path.rstrip("/").removesuffix(route)
        if not base or (self.protocol == "anthropic" and not base.endswith("/v1")):
            base += "/v1"
        return parts._replace(path=base + route).geturl()

    def __str__(self) -> str:
        # Without the query, which some services use for a key.
        return f"{self.name!r} at {self.url.partition('?')[0]}"

    def key(self) -> str:
        """The API key, or nothing: a local server needs none."""
        return key_in(self.key_variable)

    def cost(self, prompt_tokens: int, reply_tokens: int) -> float:
        """In US dollars; zero where no price is given."""
        prices = self.usd_per_million_input or 0, self.usd_per_million_output or 0
        return (prompt_tokens * prices[0] + reply_tokens * prices[1]) / 1e6


def checked_url(url: str) -> str:
    parts = urlsplit(url := url.strip())
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise ValueError("write the server's base URL in full, such as http://127.0.0.1:8000/v1")
    if parts.username or parts.password:
        raise ValueError("a URL may hold no password; name the key's variable in api_key_env")
    return url


def key_in(variable: str) -> str:
    key = os.environ.get(variable, "").strip()
    if not (key.isascii() and key.isprintable()):
        raise BadInput(f"{variable} holds characters that no API key has. Set it again.")
    return key

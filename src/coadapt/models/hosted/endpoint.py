"""Where a hosted model is, what it costs, and how long to wait for it."""

import os
from typing import Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import Field, field_validator, model_validator

from coadapt.core.errors import BadInput
from coadapt.core.record import Record

_ROUTES = {"openai": "/chat/completions", "anthropic": "/messages"}


class Endpoint(Record):
    """The address, prices and time limits of a hosted model.

    In the project file, this is any model's table that has a `url`: the agent's model, the proposer, the
    judge or a decoder's corrector. In Python, pass it to `HostedModel`.

    Example:
        ```toml
        [model]
        name = "my-model"
        url = "http://127.0.0.1:8000/v1"
        usd_per_million_input = 0.4
        usd_per_million_output = 1.6
        ```
    """

    name: str = Field(min_length=1)
    """The model's name, as the provider's API knows it."""
    url: str
    """The server's address: a bare host, the base URL that an SDK takes, or the full chat route."""
    protocol: Literal["openai", "anthropic"] = "openai"
    """The API that the server speaks: OpenAI's Chat Completions or Anthropic's Messages. If it is left out,
    a `url` that contains "anthropic" or ends in `/messages` selects Anthropic's."""
    api_key_env: str | None = None
    """The environment variable that holds the API key. By default it is `OPENAI_API_KEY` or
    `ANTHROPIC_API_KEY`, according to the protocol."""
    usd_per_million_input: float | None = Field(default=None, ge=0, allow_inf_nan=False)
    """The price of a million prompt tokens, in US dollars. A budget in dollars needs both prices."""
    usd_per_million_output: float | None = Field(default=None, ge=0, allow_inf_nan=False)
    """The price of a million reply tokens, in US dollars. Give both prices or neither."""
    patience_s: float = Field(default=600, ge=0)
    """How many seconds a call is retried, counted from its first failure, before the run stops."""
    timeout_s: float = Field(default=180, gt=0)
    """How many seconds one request may take before it counts as failed and is retried."""
    concurrency: int = Field(default=64, ge=1)
    """The most requests in flight at once. Fewer are sent while the server is overloaded."""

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
        """Whether the prices are given."""
        return self.usd_per_million_input is not None

    @property
    def key_variable(self) -> str:
        """The name of the environment variable that holds the API key."""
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
        """Return the API key from the environment, or "" if it is not set. A local server needs none."""
        return key_in(self.key_variable)

    def cost(self, prompt_tokens: int, reply_tokens: int) -> float:
        """Return the cost of these tokens in US dollars, or zero if no prices are given."""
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

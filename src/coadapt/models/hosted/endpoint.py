"""Where a hosted model is, what it costs, and how long to wait for it."""

import os
import re
from typing import Any, Self
from urllib.parse import urlsplit

from pydantic import Field, field_validator, model_validator

from coadapt.core.errors import BadInput
from coadapt.core.original import ProtocolName
from coadapt.core.record import JsonObject, Record
from coadapt.models.hosted.prices import Prices
from coadapt.models.hosted.providers import PROVIDERS, ProviderName, split_name

ROUTES: dict[ProtocolName, str] = {
    "openai": "/chat/completions",
    "responses": "/responses",
    "anthropic": "/messages",
}
_PRICES = {"usd_per_million_input", "usd_per_million_output", "usd_per_million_cached"}
_NOT_EXTRA = ("model", "messages", "input", "tools", "stream", "n")


class Endpoint(Record):
    """The address, prices and time limits of a hosted model.

    In the project file, this is any model's table that has a `url` or names a provider: the agent's model,
    the proposer, the judge or a decoder's corrector. In Python, pass it to `HostedModel`.

    Example:
        ```toml
        [model]
        name = "openai:gpt-5.6"
        extra = { reasoning_effort = "low" }
        ```
    """

    name: str = Field(min_length=1)
    """The model's name, as the provider's API knows it. `openai:NAME` is short for it and `provider`."""
    provider: ProviderName | None = None
    """Who serves the model. It gives the defaults of `url`, `protocol` and `api_key_env`."""
    url: str = Field(default="", validate_default=True)
    """The server's address: a bare host, the base URL that an SDK takes, or the full chat route."""
    protocol: ProtocolName = "openai"
    """The API that the server speaks: OpenAI's Chat Completions (`openai`) or Responses, or Anthropic's
    Messages. If it is left out, it follows from `provider` or `url`. Responses is also taken when the server
    asks for it."""
    api_key_env: str | None = None
    """The environment variable that holds the API key. By default it is that of `provider`, or else
    `OPENAI_API_KEY` or `ANTHROPIC_API_KEY`, according to the protocol."""
    extra: JsonObject = Field(default={})
    """Further fields for the body of each request. A field that your own program sets keeps its value."""
    reasoning_tokens: int = Field(default=16_384, ge=0)
    """The room that a reasoning model gets for its reasoning, on top of the limit on its answer."""
    usd_per_million_input: float | None = Field(default=None, ge=0, allow_inf_nan=False)
    """The price of a million prompt tokens, in US dollars. By default, prices are looked up."""
    usd_per_million_output: float | None = Field(default=None, ge=0, allow_inf_nan=False)
    """The price of a million reply tokens, in US dollars. Give both prices or neither."""
    usd_per_million_cached: float | None = Field(default=None, ge=0, allow_inf_nan=False)
    """The price of a million cached prompt tokens, beside the other two. By default it is the full one."""
    patience_s: float = Field(default=600, ge=0)
    """How many seconds a call is retried, counted from its first failure, before the run stops."""
    timeout_s: float = Field(default=600, gt=0)
    """How many seconds one request may take, or a stream may be silent, before it counts as failed."""
    concurrency: int = Field(default=64, ge=1)
    """The most requests in flight at once. Fewer are sent while the server is overloaded.

    Requests from your own program, or from clients of `serve`, are held to it only if you set it.
    """

    @model_validator(mode="before")
    @classmethod
    def _fill_in(cls, table: Any) -> Any:
        if not isinstance(table, dict):
            return table
        if not table.get("provider") and (split := split_name(table.get("name"))):
            table = table | dict(zip(("provider", "name"), split, strict=True))
        url = str(table.get("url", "")).lower().partition("?")[0].rstrip("/")
        defaults: dict[str, str] = {}
        if provider := PROVIDERS.get(str(table.get("provider"))):
            if not (url or provider.default_url()):
                raise ValueError(f"set the variable {provider.url_variable}, or give `url`")
            defaults = {"url": provider.default_url(), "api_key_env": provider.key_variable}
            defaults["protocol"] = provider.protocols[0]
        elif "anthropic" in url:
            defaults["protocol"] = "anthropic"
        if named := next((name for name, route in ROUTES.items() if url.endswith(route)), None):
            defaults["protocol"] = named
        return defaults | table

    @field_validator("url")
    @classmethod
    def _check_url(cls, url: str) -> str:
        return checked_url(url)

    @field_validator("api_key_env")
    @classmethod
    def _check_variable(cls, name: str | None) -> str | None:
        if name and (len(name) > 64 or not re.fullmatch(r"[\w.]+", name)):
            raise ValueError("give the name of an environment variable that holds the key, and not the key")
        return name

    @field_validator("extra")
    @classmethod
    def _check_extra(cls, extra: JsonObject) -> JsonObject:
        if ours := [name for name in _NOT_EXTRA if name in extra]:
            raise ValueError(f"each request sets `{ours[0]}` itself, so remove it")
        return extra

    @model_validator(mode="after")
    def _check_prices(self) -> Self:
        if (self.usd_per_million_input is None) != (self.usd_per_million_output is None):
            raise ValueError("give both usd_per_million_input and usd_per_million_output, or neither")
        if self.usd_per_million_cached is not None and self.usd_per_million_input is None:
            raise ValueError("usd_per_million_cached needs usd_per_million_input and usd_per_million_output")
        return self

    @property
    def identity(self) -> JsonObject:
        """The settings that decide what the model writes."""
        return self.model_dump(include={"name", "url", "extra", "reasoning_tokens"}, exclude_defaults=True)

    @property
    def served_by(self) -> str | None:
        """The provider that is named, or else the one that `url` belongs to, if it is known."""
        return self.provider or next(
            (k for k, its in PROVIDERS.items() if re.match(its.pattern, self.url)), None
        )

    @property
    def protocols(self) -> set[ProtocolName]:
        """The protocols that the server is known to speak."""
        return {self.protocol, *(PROVIDERS[self.served_by].protocols if self.served_by else ())}

    @property
    def prices(self) -> Prices | None:
        """The prices that are given, or else those that are listed for the model, if any are."""
        if self.usd_per_million_input is not None and self.usd_per_million_output is not None:
            return Prices.given(
                self.usd_per_million_input, self.usd_per_million_output, self.usd_per_million_cached
            )
        if self.served_by == "ollama":
            return Prices.given(0, 0)
        return Prices.listed(self.name.removeprefix("models/"), self.url, self.served_by)

    @property
    def priced(self) -> bool:
        """Whether the prices are known."""
        return self.prices is not None

    @property
    def key_variable(self) -> str:
        """The name of the environment variable that holds the API key."""
        return self.api_key_env or ("ANTHROPIC_API_KEY" if self.protocol == "anthropic" else "OPENAI_API_KEY")

    @property
    def chat_url(self) -> str:
        """Where requests go, whether `url` is a bare host, an SDK's base URL or the route itself."""
        return self.url_of(ROUTES[self.protocol])

    def url_of(self, route: str) -> str:
        """Return the URL of one of the server's routes, such as `/embeddings`."""
        parts = urlsplit(self.url)
        base = re.sub(f"({'|'.join(ROUTES.values())})$", "", parts.path.rstrip("/"))
        if self.provider == "azure" and base in ("", "/openai"):
            base = "/openai/v1"
        elif not base or (self.protocol == "anthropic" and not base.endswith("/v1")):
            base += "/v1"
        return parts._replace(path=base + route).geturl()

    def __str__(self) -> str:
        # Without the query, which some services use for a key.
        return f"{self.name!r} at {self.url.partition('?')[0]}"

    def key(self) -> str:
        """Return the API key from the environment, or "" if it is not set. A local server needs none."""
        return key_in(self.key_variable)

    def cost(self, prompt_tokens: int, reply_tokens: int) -> float:
        """Return the cost of these tokens in US dollars, or zero if the prices are not known."""
        return prices.of_tokens(prompt_tokens, reply_tokens) if (prices := self.prices) else 0.0

    def table_for(self, name: str) -> dict[str, Any]:
        """Return the settings of another model: at the provider that `name` names, or else at this server."""
        split = split_name(name)
        if split and split[0] != self.served_by:
            return {"name": name}
        kept = self.model_dump(exclude_unset=True, exclude=_PRICES)
        return kept | {"name": split[1] if split else name}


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

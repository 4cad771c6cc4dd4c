"""What a response used and what that costs, with the price lists of genai-prices."""

from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from typing import TYPE_CHECKING, Self

from coadapt.core.chat import Usage
from coadapt.core.original import Body

if TYPE_CHECKING:
    import genai_prices
    from genai_prices.types import ModelInfo, Provider

_FORMS = {
    "/chat/completions": ("openai", "chat"),
    "/responses": ("openai", "responses"),
    "/responses/compact": ("openai", "responses"),
    "/embeddings": ("openai", "embeddings"),
    "/messages": ("anthropic", "default"),
}
"""The form in which each route reports usage, by the names that genai-prices has for it."""
_CLOSED = ("openai", "anthropic", "google", "x-ai")
"""Only their models are priced by name alone. An open model at an unknown URL may well be free."""
_CACHE_WRITE = 1.25
"""What OpenAI and Anthropic charge for writing a token to the cache, as a multiple of its usual price."""


@dataclass(frozen=True)
class Prices:
    """One model's prices."""

    provider: "Provider"
    model: "ModelInfo"

    @classmethod
    def listed(cls, name: str, url: str, provider: str | None) -> Self | None:
        """Look a model up at its provider, or at its URL, or else by its name."""
        from genai_prices.data_snapshot import get_snapshot

        for its_id, its_url in [(provider, None), (None, url), (None, None), ("openai", None)]:
            with suppress(LookupError):
                found = cls(*get_snapshot().find_provider_model(name, None, its_id, its_url))
                if its_id or its_url or found.provider.id in _CLOSED:
                    return found
        return None

    @classmethod
    def given(cls, prompt: float, reply: float, cached: float | None = None) -> Self:
        """Prices in dollars for a million tokens. Without `cached`, a cached token costs the full price."""
        from genai_prices.types import ClauseEquals, ModelInfo, ModelPrice, Provider

        rates = {
            "input_mtok": prompt,
            "cache_write_mtok": prompt * _CACHE_WRITE,
            "cache_read_mtok": prompt if cached is None else cached,
            "output_mtok": reply,
        }
        price = ModelPrice(**{name: Decimal(str(rate)) for name, rate in rates.items()})
        model = ModelInfo(id="given", match=ClauseEquals("given"), prices=price)
        return cls(Provider(id="given", name="given", api_pattern=""), model)

    def of(self, used: "genai_prices.Usage", service_tier: object = None) -> float:
        """The cost in US dollars."""
        context = {"service_tier": service_tier} if isinstance(service_tier, str) else None
        return float(self.model.calc_price(used, self.provider, price_context=context).total_price)

    def of_tokens(self, prompt_tokens: int, reply_tokens: int, service_tier: object = None) -> float:
        import genai_prices

        return self.of(
            genai_prices.Usage(input_tokens=prompt_tokens, output_tokens=reply_tokens), service_tier
        )


def usage_of(route: str, response: Body, prices: Prices | None) -> Usage | None:
    """Return the usage that a response reports, with its cost, or None if it reports none that is sound."""
    import genai_prices
    from genai_prices.data_snapshot import get_snapshot

    if route not in _FORMS:
        return Usage()  # Counting tokens is free.
    vendor, flavour = _FORMS[route]
    try:
        reader = get_snapshot().find_provider(None, vendor, None)
        counts = vars(reader.extract_usage({"usage": response["usage"]}, api_flavor=flavour)[1])
        prompt_tokens, written = counts["input_tokens"], counts.get("output_tokens", 0)
        # Gemini counts its reasoning in the total alone, and bills it all the same.
        hidden = max((response["usage"].get("total_tokens") or 0) - prompt_tokens - written, 0)
        used = genai_prices.Usage(**counts | {"output_tokens": written + hidden})
        usd = prices.of(used, response.get("service_tier")) if prices else 0.0
        usage = Usage(
            prompt_tokens=prompt_tokens,
            reply_tokens=written + hidden,
            cached_tokens=counts.get("cache_read_tokens", 0),
            reasoning_tokens=counts.get("output_reasoning_tokens") or hidden,
            usd=usd,
        )
    except (LookupError, TypeError, ValueError):
        return None
    # OpenRouter says what it billed, which depends on the provider that it chose.
    billed = response["usage"].get("cost")
    is_billed = isinstance(billed, int | float) and billed > 0
    return (usage.but(usd=billed) if is_billed else usage) if prompt_tokens else None

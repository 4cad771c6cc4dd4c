"""A hosted model that outlasts outages and never spends past its wallet."""

import json
import logging
from functools import partial
from pathlib import Path
from typing import Any, Self

import aiohttp

from coadapt.core.chat import Ability, Model, Reply, Request, Usage
from coadapt.core.errors import BadInput, BadRequest
from coadapt.models.hosted import anthropic, failures, openai
from coadapt.models.hosted.cost_limit import Charge, CostLimit
from coadapt.models.hosted.endpoint import Endpoint
from coadapt.models.hosted.failures import Transient
from coadapt.models.hosted.names import for_the_wire
from coadapt.models.hosted.retry import RetryPolicy
from coadapt.models.hosted.transport import Insecure, Unreached, exchange, proxy_for, without_key
from coadapt.models.json_text import read_object

logger = logging.getLogger(__name__)

# A token is at least a byte, but a server adds text of its own, such as instructions for tools.
_HIDDEN_PROMPT_TOKENS = 1024


class HostedModel:
    """A back end over HTTP. Open it with `async with`."""

    abilities: frozenset[Ability] = frozenset()

    def __init__(self, endpoint: Endpoint, cost_limit: CostLimit | None = None) -> None:
        self.endpoint = endpoint
        self.cost_limit = cost_limit or CostLimit()
        self.requests = 0
        """Every request sent so far, the failed ones included."""
        if self.cost_limit.limit_usd is not None and not endpoint.priced:
            raise BadInput(
                f"A budget in dollars needs the price of {endpoint}. Set usd_per_million_input and "
                "usd_per_million_output in its table (0 if it is free)."
            )
        self._wire = anthropic if endpoint.protocol == "anthropic" else openai
        self._patience = RetryPolicy(str(endpoint), endpoint.patience_s, endpoint.concurrency)
        self._refused: set[str] = set()

    async def __aenter__(self) -> Self:
        self._key = self.endpoint.key()
        self._session = aiohttp.ClientSession(
            headers={"Content-Type": "application/json", **self._wire.headers(self._key)},
            connector=aiohttp.TCPConnector(limit=0),
            timeout=aiohttp.ClientTimeout(total=self.endpoint.timeout_s, sock_connect=20),
            proxy=proxy_for(self.endpoint.url),
        )
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._session.close()

    def model(self, weights: Path | None = None) -> Model:
        if weights is not None:
            raise BadInput(f"{self.endpoint} is hosted, so it cannot load an adapter. Use a local model.")
        return self._complete

    async def _complete(self, request: Request) -> Reply:
        if request.grammar is not None:
            raise BadRequest(f"{self.endpoint} is hosted, so it cannot follow a grammar.")
        sent, originals = for_the_wire(request)
        charges: list[Charge] = []
        body = {"model": self.endpoint.name, **self._wire.write(sent)}
        reply = await self._patience.persist(partial(self._negotiate, body, charges))
        calls = tuple(call.but(name=originals.get(call.name, call.name)) for call in reply.message.calls)
        usage = reply.usage.but(requests=len(charges), usd=sum(charge.usd for charge in charges))
        return _cut_at_stop(reply.but(message=reply.message.but(calls=calls), usage=usage), request.stop)

    async def _negotiate(self, body: dict[str, Any], charges: list[Charge]) -> Reply:
        while (reply := await self._attempt(body, charges)) is None:
            pass
        return reply

    async def _attempt(self, body: dict[str, Any], charges: list[Charge]) -> Reply | None:
        """Send once. None means that the server refused a parameter, which is left out from now on."""
        sent = {name: value for name, value in body.items() if name not in self._refused}
        if "max_tokens" not in sent:
            sent["max_completion_tokens"] = body["max_tokens"]
        data = json.dumps(sent, ensure_ascii=False).encode(errors="replace")
        worst_usd = self.endpoint.cost(len(data) + _HIDDEN_PROMPT_TOKENS, body["max_tokens"])
        async with self.cost_limit.reserve(worst_usd) as charge:
            charges.append(charge)
            self.requests += 1
            response, text = await self._post(data, charge)
            if response.status == 200 and (reply := self._read(text)):
                if _is_counted(reply.usage):
                    charge.usd = self.endpoint.cost(reply.usage.prompt_tokens, reply.usage.reply_tokens)
                return reply
            if not failures.may_be_billed(response.status):
                charge.usd = 0.0
        said = failures.explain(without_key(text, self._key))
        if 200 <= response.status < 300:
            raise Transient(f"a reply that is not in the {self.endpoint.protocol} protocol: {said!r}")
        if name := failures.refused_parameter(response.status, said, sent):
            if name not in self._refused and name != "max_tokens":
                logger.warning("%s does not take `%s`, so it is left out.", self.endpoint, name)
            self._refused.add(name)
            return None
        raise failures.classify(self.endpoint, response.status, said, response.headers)

    async def _post(self, data: bytes, charge: Charge) -> tuple[aiohttp.ClientResponse, str]:
        try:
            return await exchange(self._session, self.endpoint.chat_url, data, str(self.endpoint))
        except (Unreached, Insecure):
            charge.usd = 0.0
            raise

    def _read(self, text: str) -> Reply | None:
        try:
            reply: Reply = self._wire.read(read_object(text))
        except (LookupError, TypeError, AttributeError, ValueError):
            return None
        return reply


def _is_counted(usage: Usage) -> bool:
    """Every prompt has tokens, so a count of none is no count, and the worst case stands."""
    return usage.prompt_tokens > 0 and usage.reply_tokens >= 0


def _cut_at_stop(reply: Reply, stops: tuple[str, ...]) -> Reply:
    """Apply the stop strings that the server would not take."""
    content = reply.message.content
    found = [(content.index(stop), stop) for stop in stops if stop and stop in content]
    if not found:
        return reply
    end, stop = min(found)
    return reply.but(
        message=reply.message.but(content=content[:end], calls=()), finish="stop", stop_string=stop
    )

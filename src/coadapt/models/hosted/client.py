"""The client for a hosted model. It retries transient failures, and never spends past its cost limit."""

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
from coadapt.models.hosted.names import with_legal_names
from coadapt.models.hosted.retry import RetryPolicy
from coadapt.models.hosted.transport import Insecure, Unreached, exchange, proxy_for, without_key
from coadapt.models.json_text import read_object

logger = logging.getLogger(__name__)

# A token is at least a byte, but a server adds text of its own, such as instructions for tools.
_HIDDEN_PROMPT_TOKENS = 1024


class HostedModel:
    """A client for a model behind an HTTP API. Open it with `async with`, then call `model()`.

    Rate limits, timeouts and server errors are retried for up to the endpoint's `patience_s`. An optional
    parameter that the server refuses, such as `seed`, is left out from then on.

    Args:
        endpoint: Where the model is, what it costs and how long to wait for it.
        cost_limit: A cap on spending, which several models may share. By default, there is no cap.

    Raises:
        BadInput: If there is a cap, but the endpoint has no prices.

    Example:
        ```python
        from coadapt.core.chat import Message, Request
        from coadapt.models.hosted import Endpoint, HostedModel


        async def ask(question: str) -> str:
            endpoint = Endpoint(name="my-model", url="http://127.0.0.1:8000/v1")
            async with HostedModel(endpoint) as hosted:
                reply = await hosted.model()(Request(messages=[Message(role="user", content=question)]))
            return reply.message.content
        ```
    """

    abilities: frozenset[Ability] = frozenset()

    def __init__(self, endpoint: Endpoint, cost_limit: CostLimit | None = None) -> None:
        self.endpoint = endpoint
        self.cost_limit = cost_limit or CostLimit()
        self.requests = 0
        """How many requests have been sent, including those that failed."""
        if self.cost_limit.limit_usd is not None and not endpoint.priced:
            raise BadInput(
                f"A budget in dollars needs the price of {endpoint}. Set usd_per_million_input and "
                "usd_per_million_output in its table (0 if it is free)."
            )
        self._protocol = anthropic if endpoint.protocol == "anthropic" else openai
        self._retries = RetryPolicy(str(endpoint), endpoint.patience_s, endpoint.concurrency)
        self._refused_parameters: set[str] = set()

    async def __aenter__(self) -> Self:
        self._key = self.endpoint.key()
        self._session = aiohttp.ClientSession(
            headers={"Content-Type": "application/json", **self._protocol.headers(self._key)},
            connector=aiohttp.TCPConnector(limit=0),
            timeout=aiohttp.ClientTimeout(total=self.endpoint.timeout_s, sock_connect=20),
            proxy=proxy_for(self.endpoint.url),
        )
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._session.close()

    def model(self, weights: Path | None = None) -> Model:
        """Return the async function that answers a `Request` with a `Reply`.

        Args:
            weights: Must be None, because a hosted model cannot load an adapter.

        Raises:
            BadInput: If `weights` is given.
        """
        if weights is not None:
            raise BadInput(f"{self.endpoint} is hosted, so it cannot load an adapter. Use a local model.")
        return self._complete

    async def _complete(self, request: Request) -> Reply:
        if request.grammar is not None:
            raise BadRequest(f"{self.endpoint} is hosted, so it cannot follow a grammar.")
        sent, originals = with_legal_names(request)
        charges: list[Charge] = []
        body = {"model": self.endpoint.name, **self._protocol.write(sent)}
        reply = await self._retries.call(partial(self._send, body, charges))
        calls = tuple(call.but(name=originals.get(call.name, call.name)) for call in reply.message.calls)
        usage = reply.usage.but(requests=len(charges), usd=sum(charge.usd for charge in charges))
        return _cut_at_stop(reply.but(message=reply.message.but(calls=calls), usage=usage), request.stop)

    async def _send(self, body: dict[str, Any], charges: list[Charge]) -> Reply:
        while (reply := await self._attempt(body, charges)) is None:
            pass
        return reply

    async def _attempt(self, body: dict[str, Any], charges: list[Charge]) -> Reply | None:
        """Send one request. None means that the server refused a parameter, which is left out from now on."""
        sent = {name: value for name, value in body.items() if name not in self._refused_parameters}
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
        message = failures.explain(without_key(text, self._key))
        if 200 <= response.status < 300:
            raise Transient(f"a reply that is not in the {self.endpoint.protocol} protocol: {message!r}")
        if name := failures.refused_parameter(response.status, message, sent):
            if name not in self._refused_parameters and name != "max_tokens":
                logger.warning("%s does not take `%s`, so it is left out.", self.endpoint, name)
            self._refused_parameters.add(name)
            return None
        raise failures.classify(self.endpoint, response.status, message, response.headers)

    async def _post(self, data: bytes, charge: Charge) -> tuple[aiohttp.ClientResponse, str]:
        try:
            return await exchange(self._session, self.endpoint.chat_url, data, str(self.endpoint))
        except (Unreached, Insecure):
            charge.usd = 0.0
            raise

    def _read(self, text: str) -> Reply | None:
        try:
            reply: Reply = self._protocol.read(read_object(text))
        except (LookupError, TypeError, AttributeError, ValueError):
            return None
        return reply


def _is_counted(usage: Usage) -> bool:
    """Whether the server reported its usage. If it did not, the request is charged its worst case."""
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

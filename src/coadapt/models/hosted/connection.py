"""Sends bodies to one provider. It retries transient failures, and never spends past the cost limit."""

import logging
from dataclasses import dataclass, field
from functools import partial

import aiohttp
from pydantic_core import to_json

from coadapt.core.chat import Usage
from coadapt.core.errors import StreamBroken
from coadapt.core.original import Body, ProtocolName
from coadapt.models.hosted import failures
from coadapt.models.hosted.cost_limit import Charge, CostLimit
from coadapt.models.hosted.endpoint import ROUTES, Endpoint
from coadapt.models.hosted.failures import Refusal, Transient
from coadapt.models.hosted.prices import Prices, usage_of
from coadapt.models.hosted.protocols import PROTOCOLS
from coadapt.models.hosted.retry import RetryPolicy
from coadapt.models.hosted.streams import Listener
from coadapt.models.hosted.transport import (
    Insecure,
    Unreached,
    events_of,
    opened,
    proxy_for,
    text_of,
    without_key,
)
from coadapt.models.hosted.worst_case import worst_usd
from coadapt.models.json_text import read_object

logger = logging.getLogger(__name__)

ANTHROPIC_VERSION = "2023-06-01"

_CONNECT_S = 20.0
_MOST_FROM_CLIENTS = 1024


@dataclass
class Outgoing:
    """A request in the form in which it is sent."""

    protocol: ProtocolName
    body: Body
    headers: dict[str, str] = field(default_factory=dict)
    side_route: str = ""
    """Its route, if it is no turn of a chat."""
    prices: Prices | None = None
    from_client: bool = False
    """A client decides for itself how many requests it sends at once."""
    listener: Listener = field(default_factory=Listener)

    @property
    def route(self) -> str:
        return self.side_route or ROUTES[self.protocol]


@dataclass
class Bill:
    """What one call has cost, over all the requests that it took."""

    charges: list[Charge] = field(default_factory=list)
    counted: Usage = field(default_factory=Usage)
    latest: Usage = field(default_factory=Usage)
    """What the latest response reported."""

    @property
    def usage(self) -> Usage:
        usd = sum(charge.usd for charge in self.charges)
        return self.counted.but(requests=len(self.charges), usd=usd)


class Connection:
    def __init__(self, endpoint: Endpoint, cost_limit: CostLimit) -> None:
        self.requests = 0
        self._overrun = 1.0
        """The most that a bill has been, as a multiple of its worst case."""
        self._endpoint, self._cost_limit = endpoint, cost_limit
        policy = partial(RetryPolicy, str(endpoint), endpoint.patience_s)
        self._own = policy(endpoint.concurrency)
        is_set = "concurrency" in endpoint.model_fields_set
        self._clients = policy(endpoint.concurrency if is_set else _MOST_FROM_CLIENTS, slow_start=False)

    @property
    def retrying(self) -> list[str]:
        return [*self._own.retrying, *self._clients.retrying]

    def open(self) -> None:
        self._key = self._endpoint.key()
        self._session = aiohttp.ClientSession(
            headers={"Content-Type": "application/json"},
            connector=aiohttp.TCPConnector(limit=0),
            cookie_jar=aiohttp.DummyCookieJar(),
            proxy=proxy_for(self._endpoint.url),
        )

    async def close(self) -> None:
        await self._session.close()

    async def send(self, outgoing: Outgoing, bill: Bill) -> Body:
        """Return the provider's response, and add what it took to `bill`.

        Raises:
            Refusal: If the provider refuses it for a reason that will not pass.
            Outage: If it keeps failing, or a stream fails once it has begun.
        """
        data = to_json(outgoing.body)
        retries = self._clients if outgoing.from_client else self._own
        return await retries.call(partial(self._attempt, outgoing, data, bill))

    async def _attempt(self, outgoing: Outgoing, data: bytes, bill: Bill) -> Body:
        try:
            return await self._metered(outgoing, data, bill)
        except (Refusal, Transient) as error:
            if isinstance(error, Refusal):
                error.message = without_key(error.message, self._key)
            failure = failures.classify(self._endpoint, error) if isinstance(error, Refusal) else error
            if not isinstance(failure, Transient):
                raise
            if outgoing.listener.has_heard:
                raise StreamBroken(
                    f"{self._endpoint} gave {failure.cause} in the middle of a reply. Try again."
                ) from None
            raise failure from None

    async def _metered(self, outgoing: Outgoing, data: bytes, bill: Bill) -> Body:
        """Send one request. It is charged its worst case until it is known to have cost less."""
        worst = worst_usd(outgoing.body, data, outgoing.prices, outgoing.route != "/embeddings")
        async with self._cost_limit.reserve(worst * self._overrun) as charge:
            bill.charges.append(charge)
            self.requests += 1
            try:
                response = await self._post(outgoing, data)
            except (Unreached, Insecure):
                charge.usd = 0.0
                raise
            except Refusal as refusal:
                if not (failures.may_be_billed(refusal.status) or outgoing.listener.has_heard):
                    charge.usd = 0.0
                raise
            if usage := usage_of(outgoing.route, response, outgoing.prices):
                if self._cost_limit.limit_usd is not None and 0 < charge.usd < usage.usd:
                    self._note_overrun(usage.usd, worst)
                charge.usd = usage.usd
                bill.counted, bill.latest = bill.counted + usage, usage
            return response

    def _note_overrun(self, billed_usd: float, worst_usd: float) -> None:
        if self._overrun == 1:
            logger.warning(
                "%s billed $%.4f for a request whose worst case was $%.4f, so the cap may be passed. Later "
                "requests reserve more. Check its prices.",
                self._endpoint,
                billed_usd,
                worst_usd,
            )
        self._overrun = max(self._overrun, billed_usd / worst_usd)

    async def _post(self, outgoing: Outgoing, data: bytes) -> Body:
        endpoint, protocol = self._endpoint, PROTOCOLS[outgoing.protocol]
        wait = {"sock_read" if outgoing.body.get("stream") else "total": endpoint.timeout_s}
        timeout = aiohttp.ClientTimeout(sock_connect=_CONNECT_S, **wait)
        url = endpoint.url_of(outgoing.route)
        async with opened(self._session, url, data, str(endpoint), timeout, self._headers(outgoing)) as http:
            if http.status == 200 and http.content_type == "text/event-stream":
                text = "a stream"
                response = await outgoing.listener.follow(events_of(http), protocol.assembler())
            else:
                text = await text_of(http)
                if not 200 <= http.status < 300:
                    body = read_object(without_key(text, self._key))
                    raise Refusal(http.status, self._explain(text), http.headers, body)
                response = read_object(text) or {}
        if refusal := Refusal.within(response):
            raise refusal
        try:
            if not (response and outgoing.side_route):
                protocol.read(response)
        except (LookupError, TypeError, AttributeError, ValueError):
            unread = f"a reply that is not in the {outgoing.protocol} protocol: {self._explain(text)!r}"
            raise Transient(unread) from None
        return response

    def _explain(self, text: str) -> str:
        return failures.explain(without_key(text, self._key))

    def _headers(self, outgoing: Outgoing) -> dict[str, str]:
        if outgoing.protocol == "anthropic":
            key = {"x-api-key": self._key} if self._key else {}
            return {"anthropic-version": ANTHROPIC_VERSION} | outgoing.headers | key
        if self._key and self._endpoint.served_by == "azure":
            return outgoing.headers | {"api-key": self._key, "Authorization": f"Bearer {self._key}"}
        return outgoing.headers | ({"Authorization": f"Bearer {self._key}"} if self._key else {})

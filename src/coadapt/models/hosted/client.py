"""The client for a hosted model. A client's request goes through as it came, and any other is translated."""

from dataclasses import replace
from pathlib import Path
from typing import Self

from coadapt.core.chat import Ability, Model, Reply, Request
from coadapt.core.errors import BadInput, BadRequest, ContextOverflow, ProviderRefused, Unsupported
from coadapt.core.original import Original
from coadapt.models.hosted import failures
from coadapt.models.hosted.adapting import CallState, Quirks
from coadapt.models.hosted.connection import Bill, Connection, Outgoing
from coadapt.models.hosted.cost_limit import CostLimit
from coadapt.models.hosted.endpoint import Endpoint
from coadapt.models.hosted.exchange import Exchange
from coadapt.models.hosted.failures import Refusal
from coadapt.models.hosted.passing import passed_on, relayed
from coadapt.models.hosted.translating import Translator
from coadapt.models.hosted.truncation import PromptCounts
from coadapt.models.relay import SideReply, SideRequest


class HostedModel:
    """A client for a model behind an HTTP API. Open it with `async with`, then call `model()`.

    Rate limits, timeouts and server errors are retried for up to the endpoint's `patience_s`. An optional
    parameter that the server refuses, such as `seed`, is left out from then on. A reasoning model gets room
    for its reasoning on top of `max_tokens`.

    Args:
        endpoint: Where the model is, what it costs and how long to wait for it.
        cost_limit: A cap on spending, which several models may share. By default, there is no cap.

    Raises:
        BadInput: If there is a cap, but the endpoint's prices are not known.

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

    def __init__(self, endpoint: Endpoint, cost_limit: CostLimit | None = None) -> None:
        self.endpoint = endpoint
        self.cost_limit = cost_limit or CostLimit()
        self._prices, self._protocols = endpoint.prices, endpoint.protocols
        if self.cost_limit.limit_usd is not None and not self._prices:
            raise BadInput(
                f"A budget in dollars needs the price of {endpoint}, which is not listed. Set "
                "usd_per_million_input and usd_per_million_output in its table (0 if it is free)."
            )
        self._connection = Connection(endpoint, self.cost_limit)
        self._quirks = Quirks(endpoint)
        self._translator = Translator(self._quirks)
        self._counts = PromptCounts(endpoint)

    async def __aenter__(self) -> Self:
        self._connection.open()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._connection.close()

    @property
    def requests(self) -> int:
        """How many requests have been sent, including those that failed."""
        return self._connection.requests

    @property
    def retrying(self) -> list[str]:
        """What the server answered to the requests that are being retried, if any are."""
        return self._connection.retrying

    @property
    def abilities(self) -> frozenset[Ability]:
        """What is known of the model beforehand. It does not change with what the server says."""
        takes_forced_call = self._translator.writer(self.endpoint.protocol).takes_forced_call
        return frozenset() if takes_forced_call else frozenset({"no_forced_call"})

    def preload(self) -> None:
        """Load the library that writes requests now, so that no episode's time includes that."""
        self._translator.writer(self.endpoint.protocol)

    def model(self, weights: Path | None = None) -> Model:
        """Return the async function that answers a `Request` with a `Reply`.

        Args:
            weights: Must be None, because a hosted model cannot load an adapter.

        Raises:
            BadInput: If `weights` is given.
        """
        if weights is not None:
            raise BadInput(f"{self.endpoint} is hosted, so it cannot load an adapter. Use a local model.")
        return self

    async def __call__(self, request: Request, /) -> Reply:
        call, quirks = CallState(), self._quirks
        got = await self._exchange(request, call)
        if got.reply.original is not None:
            return got.reply.but(usage=call.bill.usage)
        # Reasoning that has no opening tag shows only once it ends, so one cut reply is asked for again.
        may_reason = got.shows_reasoning or not (quirks.never_reasons or self.endpoint.served_by)
        quirks.reasons |= got.shows_reasoning
        if may_reason and got.can_be_redone and quirks.make_room(call):
            longer = await self._exchange(request, call)
            quirks.never_reasons = not (got.shows_reasoning or longer.shows_reasoning)
            quirks.reasons |= longer.shows_reasoning
            got = got if quirks.never_reasons else longer
        if call.overflowed and got.is_silent:
            raise ContextOverflow(
                f"The prompt leaves {self.endpoint} too little room to reason.", by_provider=True
            )
        return self._translator.finished(got, request).but(usage=call.bill.usage)

    async def relay(self, request: SideRequest, /) -> SideReply:
        """Send a client's request for embeddings, a count of tokens or a compaction, and meter it."""
        if not self._speaks(request.original, is_embedding=request.route == "/embeddings"):
            raise Unsupported(
                f"{self.endpoint} has no {request.route}. Give a model that has it a [models.NAME] table."
            )
        bill, outgoing = Bill(), relayed(request, self.endpoint, self._prices)
        try:
            return SideReply(await self._connection.send(outgoing, bill), bill.usage)
        except Refusal as refusal:
            error = _blamed(refusal, self.endpoint.but(name=str(outgoing.body.get("model"))), outgoing)
            if request.counted and isinstance(error, BadInput):
                raise Unsupported(str(error)) from None
            raise error from refusal

    async def _exchange(self, request: Request, call: CallState) -> Exchange:
        """Send the request until it is answered, changing it as each refusal asks."""
        while True:
            original = self._passable(request, call)
            outgoing = await self._outgoing(request, original, call)
            try:
                response = await self._connection.send(outgoing, call.bill)
                break
            except Refusal as refusal:
                if outgoing.listener.has_heard or not self._quirks.learn(refusal, outgoing, call):
                    raise _blamed(refusal, self.endpoint, outgoing) from (refusal if original else None)
        self._counts.require_whole(request, response, call.bill.latest.prompt_tokens)
        if original is None:
            failures.require_unfiltered(response, repr(self.endpoint.name))
        return Exchange.of(outgoing, response, call.bill.latest, is_passed=original is not None)

    def _speaks(self, original: Original, is_embedding: bool = False) -> bool:
        """Embeddings are read as Chat Completions, but a server of either OpenAI protocol may have them."""
        spoken = self._protocols | ({"responses"} if self._quirks.needs_responses else set())
        return original.protocol in spoken or (is_embedding and "responses" in spoken)

    def _passable(self, request: Request, call: CallState) -> Original | None:
        """The client's request, if the provider can be sent that."""
        if (original := request.original) is None or not self._speaks(original):
            return None
        is_refused = call.needs_responses or (self._quirks.needs_responses and bool(request.tools))
        return None if original.protocol == "openai" and is_refused else original

    async def _outgoing(self, request: Request, original: Original | None, call: CallState) -> Outgoing:
        if original:
            is_capped = self.cost_limit.limit_usd is not None
            outgoing = passed_on(request, original, call, self.endpoint, is_capped)
        elif request.grammar is not None:
            raise BadRequest(f"{self.endpoint} is hosted, so it cannot follow a grammar.")
        else:
            outgoing = await self._translator.outgoing(request.translated(), call)
        return replace(
            outgoing,
            body=self._quirks.applied(outgoing, call),
            prices=self._prices,
            from_client=bool(request.original or request.given or request.model),
        )


def _blamed(refusal: Refusal, endpoint: Endpoint, outgoing: Outgoing) -> Exception:
    """A client is also to blame for fields that it set, and for stored things that it named."""
    error = failures.classify(endpoint, refusal)
    if outgoing.from_client and refusal.status in (400, 404) and failures.NOT_STORED.search(refusal.message):
        return BadRequest(f"{endpoint} refused the request ({refusal}).", by_provider=True)
    if (
        outgoing.from_client
        and type(error) is ProviderRefused
        and failures.UNSUPPORTED.search(refusal.message)
    ):
        return Unsupported(f"{endpoint} cannot honour the request ({refusal}).")
    return error

"""Prepares a client's request for a provider of the same protocol, with as few changes as metering allows."""

from coadapt.core.chat import Request
from coadapt.core.original import Original
from coadapt.models.hosted.adapting import CallState
from coadapt.models.hosted.connection import Outgoing
from coadapt.models.hosted.endpoint import Endpoint
from coadapt.models.hosted.prices import Prices
from coadapt.models.hosted.protocols import PROTOCOLS, completions
from coadapt.models.hosted.protocols.bodies import merged, placed
from coadapt.models.hosted.streams import Listener
from coadapt.models.hosted.worst_case import limit_of
from coadapt.models.relay import SideRequest


def passed_on(
    request: Request, original: Original, call: CallState, endpoint: Endpoint, is_capped: bool
) -> Outgoing:
    protocol = PROTOCOLS[original.protocol]
    body = merged(placed(endpoint.extra, protocol.OPTIONS), original.body) | {"model": endpoint.name}
    call.ours = set()
    # An overlay's `call_first` is applied here, where it can be taken back if the model refuses it.
    if request.tool_choice == "required" and "tool_choice" not in request.given:
        body = protocol.with_call_required(body)
        call.ours.add("tool_choice")
    if is_capped and limit_of(body) is None:
        # A reply with no limit has no worst case to reserve.
        call.limit.room = endpoint.reasoning_tokens
        body = {name: value for name, value in body.items() if name not in protocol.LIMITS}
        name = protocol.LIMITS[0] if endpoint.served_by in ("openai", "azure") else protocol.LIMITS[-1]
        body[name] = call.limit.choose(request, None)
    else:
        call.limit.room = 0
    listener = Listener(original.on_events)
    if original.protocol == "openai" and body.get("stream") and not completions.asks_for_usage(body):
        body = merged(body, {"stream_options": {"include_usage": True}})
        listener.hides_usage = True
        call.ours.add("stream_options")
    return Outgoing(original.protocol, body, dict(original.headers), listener=listener)


def relayed(request: SideRequest, endpoint: Endpoint, prices: Prices | None) -> Outgoing:
    """Prepare a side request. Embeddings keep the name of their own model, which is not the chat model's."""
    original, body = request.original, request.original.body
    if request.route != "/embeddings":
        body = body | {"model": endpoint.name}
    elif body.get("model") != endpoint.name and not (prices and prices.of_tokens(1, 0) == 0):
        prices = Prices.listed(str(body.get("model")), endpoint.url, endpoint.served_by) or prices
    return Outgoing(
        original.protocol,
        body,
        dict(original.headers),
        request.route,
        prices=None if request.counted else prices,
        from_client=True,
    )

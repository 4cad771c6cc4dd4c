"""Answers the routes that are not turns of a chat: embeddings, counts of tokens, and compaction."""

import math

from coadapt.core.chat import Model, Request
from coadapt.core.errors import Unsupported
from coadapt.core.original import Body
from coadapt.models.json_text import write_arguments
from coadapt.models.relay import SideRequest, relay_to

_BYTES_PER_TOKEN = 4
_TOKENS_PER_MESSAGE = 4
_TOKENS_PER_MEDIA = 1600


async def answer_side(model: Model, request: SideRequest) -> Body:
    """The model's answer. Agents count tokens to plan their context, so they get an estimate if need be."""
    try:
        body = (await relay_to(model, request)).body
    except Unsupported:
        if request.counted is None:
            raise
        body = {"input_tokens": estimate_tokens(request.counted)}
    return {"object": "response.input_tokens"} | body if request.route == "/responses/input_tokens" else body


def estimate_tokens(request: Request) -> int:
    texts = [tool.name + tool.description + write_arguments(tool.parameters) for tool in request.tools]
    for message in request.messages:
        texts += [message.content, *(call.name + write_arguments(call.arguments) for call in message.calls)]
    return math.ceil(sum(len(text.encode()) for text in texts) / _BYTES_PER_TOKEN) + sum(
        _TOKENS_PER_MESSAGE + _TOKENS_PER_MEDIA * len(message.media) for message in request.messages
    )

"""A `HostedModel` on a scripted loopback server, and responses to script it with."""

import json
from contextlib import asynccontextmanager

from support.endpoint import Raw, mock_endpoint

from coadapt.core.chat import Message, Request
from coadapt.models.hosted import Endpoint, HostedModel

HELLO = Request(messages=[Message(role="user", content="Hello")])
PRICES = {"usd_per_million_input": 10, "usd_per_million_output": 1000}


@asynccontextmanager
async def hosted(respond, cost_limit=None, name="m", **settings):
    with mock_endpoint(respond) as mock:
        async with HostedModel(Endpoint(name=name, url=mock.url, **settings), cost_limit) as backend:
            yield backend, mock


def in_turn(*answers):
    remaining = iter(answers)
    return lambda body: next(remaining)


def completion(finish="stop", usage=None, **message):
    choice = {"message": {"role": "assistant", **message}, "finish_reason": finish}
    return Raw({"choices": [choice], "usage": usage or {"prompt_tokens": 9, "completion_tokens": 4}})


def stream(*events):
    lines = (event if isinstance(event, str) else json.dumps(event) for event in events)
    return Raw("".join(f"data: {line}\n\n" for line in lines), headers={"Content-Type": "text/event-stream"})


def chunk(finish=None, **delta):
    return {"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}

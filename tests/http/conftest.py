import asyncio
import io
import json

import aiohttp
import anthropic
import openai
import pytest

from coadapt.core.chat import Message, Reply, Usage
from coadapt.core.errors import Unsupported
from coadapt.models.http import serve_models
from coadapt.models.relay import SideReply

HI = {"model": "m", "messages": [{"role": "user", "content": "Hi"}]}


class Scripted:
    """A model that keeps its requests. `then` sets what it does; a cleared `ready` makes it wait."""

    streams = True

    def __init__(self):
        self.requests = []
        self.ready = asyncio.Event()
        self.ready.set()
        self.delay_s = 0
        self.then("Hello")

    def then(self, content="", calls=(), error=None, reasoning="", **fields):
        self.reasoning = reasoning
        self.content, self.calls, self.error, self.fields = content, calls, error, fields

    async def __call__(self, request):
        self.requests.append(request)
        await self.begin(request)
        await self.ready.wait()
        await asyncio.sleep(self.delay_s)
        if self.error:
            raise self.error
        content = self.content(request) if callable(self.content) else self.content
        message = Message(role="assistant", content=content, calls=self.calls, reasoning=self.reasoning)
        return Reply(message=message, **{"usage": Usage(prompt_tokens=11, reply_tokens=7)} | self.fields)

    async def begin(self, request):
        """What it does before it waits. A test that streams replaces this."""

    async def until_called(self, times=1):
        async with asyncio.timeout(10):
            while len(self.requests) < times:
                await asyncio.sleep(0.005)


class Relaying(Scripted):
    """A model that may have a provider behind it. `side` is the body that it gives on a side route."""

    side = None

    async def relay(self, request):
        self.requests.append(request)
        await self.ready.wait()
        if self.side is None:
            raise Unsupported(f"It has no {request.route}.")
        return SideReply(self.side, Usage())


@pytest.fixture
def model():
    return Scripted()


@pytest.fixture
def relaying():
    return Relaying()


@pytest.fixture
async def post():
    async with aiohttp.ClientSession() as session:

        async def post(server, key="", body=HI, route="/v1/chat/completions", **headers):
            data = io.BytesIO(body if isinstance(body, bytes) else json.dumps(body).encode())
            headers["Authorization"] = f"Bearer {key}"
            async with session.post(server.url + route, data=data, headers=headers) as response:
                return response.status, await response.text()

        yield post


@pytest.fixture
async def server():
    async with serve_models() as server:
        yield server


@pytest.fixture
def secret(server, model):
    with server.door(model) as secret:
        yield secret


@pytest.fixture
async def gpt(server, secret):
    """The official client, made to check every response against its own types."""
    url = server.environment(secret)["OPENAI_BASE_URL"]
    async with openai.AsyncOpenAI(base_url=url, api_key=secret, _strict_response_validation=True) as client:
        yield client


@pytest.fixture
async def claude(server, secret):
    url = server.environment(secret)["ANTHROPIC_BASE_URL"]
    async with anthropic.AsyncAnthropic(
        base_url=url, api_key=secret, _strict_response_validation=True
    ) as client:
        yield client

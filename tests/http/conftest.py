import asyncio

import anthropic
import openai
import pytest

from coadapt.core.chat import Message, Reply, Usage
from coadapt.models.http import serve_models


class Scripted:
    """A model that keeps its requests. `then` sets what it does; a cleared `ready` makes it wait."""

    def __init__(self):
        self.requests = []
        self.ready = asyncio.Event()
        self.ready.set()
        self.then("Hello")

    def then(self, content="", calls=(), error=None, **fields):
        self.content, self.calls, self.error, self.fields = content, calls, error, fields

    async def __call__(self, request):
        self.requests.append(request)
        await self.ready.wait()
        if self.error:
            raise self.error
        content = self.content(request) if callable(self.content) else self.content
        message = Message(role="assistant", content=content, calls=self.calls)
        return Reply(message=message, usage=Usage(prompt_tokens=11, reply_tokens=7), **self.fields)

    async def until_called(self, times=1):
        async with asyncio.timeout(10):
            while len(self.requests) < times:
                await asyncio.sleep(0.005)


@pytest.fixture
def model():
    return Scripted()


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

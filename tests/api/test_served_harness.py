"""`serve` with a harness, as the official SDK sees it."""

import asyncio
import threading
from contextlib import asynccontextmanager

import openai
import pytest
from support.endpoint import mock_endpoint
from support.hosting import completion, in_turn
from support.projects import write_project
from support.providers import Provider, mock_provider

import coadapt

ASKED = {"model": "any", "messages": [{"role": "user", "content": "Count."}]}
SCHEMA = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}
FORMAT = {"type": "json_schema", "json_schema": {"name": "count", "schema": SCHEMA}}


@asynccontextmanager
async def served(folder, url):
    async with (
        coadapt.serving(write_project(folder, url)) as address,
        openai.AsyncOpenAI(base_url=f"{address}/v1", api_key="any", max_retries=0) as client,
    ):
        yield client.chat.completions.create


async def test_the_clients_settings_reach_the_model(tmp_path):
    settings = {"temperature": 0.7, "top_p": 0.5, "max_tokens": 900, "stop": ["3"], "reasoning_effort": "low"}

    with mock_endpoint(in_turn("1", "1 2 3 4", completion("length", content="1 2"))) as mock:
        async with served(tmp_path, mock.url) as create:
            await create(**ASKED)
            (stopped,) = (await create(**ASKED, **settings)).choices
            (cut,) = (await create(**ASKED, max_tokens=2)).choices

    assert settings.items() <= mock.requests[1].items()
    assert (stopped.message.content, cut.finish_reason) == ("1 2", "length")
    assert (mock.requests[0]["temperature"], mock.requests[0]["max_tokens"]) == (0, 512)


async def test_an_answer_that_misses_the_schema_is_restated_and_one_that_fits_is_not(tmp_path):
    with mock_endpoint(in_turn('{"n": 1}', "Two.", '{"n": 2}')) as mock:
        async with served(tmp_path, mock.url) as create:
            replies = [await create(**ASKED, response_format=FORMAT) for _ in range(2)]

    assert [reply.choices[0].message.content for reply in replies] == ['{"n": 1}', '{"n": 2}']
    assert [body["response_format"]["json_schema"]["schema"] for body in mock.requests] == [SCHEMA] * 3


@pytest.mark.parametrize("field", [{"logprobs": True}, {"extra_body": {"mirostat": 2}}])
async def test_what_a_harness_cannot_honour_is_refused_by_name(tmp_path, field):
    with mock_endpoint(lambda body: "1") as mock:
        async with served(tmp_path, mock.url) as create:
            with pytest.raises(openai.BadRequestError, match=r"logprobs|mirostat"):
                await create(**ASKED, **field)
    assert not mock.requests


async def test_the_first_text_arrives_while_the_model_is_still_writing(tmp_path):
    seen = threading.Event()

    class Slow(Provider):
        def stream(self, request, body):
            for event in super().stream(request, body):
                yield event
                if "One" in event:
                    waited.append(seen.wait(30))

    texts, waited = [], []
    with mock_provider(lambda request: " One two three.\n", Slow()) as mock:
        async with served(tmp_path, mock.url) as create, asyncio.timeout(60):
            async for event in await create(**ASKED, stream=True):
                if text := event.choices[0].delta.content:
                    texts.append(text)
                    seen.set()

    assert ("".join(texts), waited) == ("One two three.", [True])


async def test_more_requests_are_answered_at_once_than_a_run_would_make(tmp_path):
    all_there = threading.Barrier(80, timeout=60)

    with mock_endpoint(lambda body: str(all_there.wait())) as mock:
        async with served(tmp_path, mock.url) as create:
            replies = await asyncio.gather(*(create(**ASKED) for _ in range(80)))

    assert sorted(int(reply.choices[0].message.content) for reply in replies) == list(range(80))

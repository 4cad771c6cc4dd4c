"""The official SDK, through the server and the chat format, to the real engine over a tiny model."""

import json

import openai
import pytest
import torch
from support.tiny import tiny_model

from coadapt.models.local.engine import LocalEngine
from coadapt.models.local.network import Network

HI = [{"role": "user", "content": "hello"}]
SCHEMA = {"type": "object", "properties": {"a": {"enum": [1, 2]}}, "required": ["a"]}


@pytest.fixture
async def model(tmp_path):
    folder = tiny_model(tmp_path, max_position_embeddings=512)
    engine = LocalEngine(Network.load(folder, device="cpu", dtype=torch.float32))
    yield engine.model()
    await engine.aclose()


async def test_one_seed_gives_the_same_tokens_streamed_and_not(gpt):
    options = {"model": "m", "messages": HI, "seed": 3, "max_tokens": 20, "logprobs": True}

    whole = await gpt.chat.completions.create(**options)
    chunks = [chunk.choices[0] async for chunk in await gpt.chat.completions.create(**options, stream=True)]

    streamed = [entry.bytes for chunk in chunks if chunk.logprobs for entry in chunk.logprobs.content]
    assert streamed == [entry.bytes for entry in whole.choices[0].logprobs.content]
    assert len(streamed) == whole.usage.completion_tokens


async def test_even_random_weights_make_a_required_call_that_fits_its_schema(gpt):
    tools = [{"type": "function", "function": {"name": "add", "parameters": SCHEMA}}]

    completion = await gpt.chat.completions.create(
        model="m", messages=HI, tools=tools, tool_choice="required"
    )

    function = completion.choices[0].message.tool_calls[0].function
    assert (function.name, json.loads(function.arguments)) in [("add", {"a": 1}), ("add", {"a": 2})]


async def test_a_prompt_beyond_the_context_is_a_context_error(gpt):
    with pytest.raises(openai.BadRequestError, match="maximum context length"):
        await gpt.chat.completions.create(model="m", messages=[{"role": "user", "content": "hello " * 600}])

"""Text that a model writes reaches the official SDKs before the reply is complete."""

import asyncio

import anthropic
import openai
import pytest

from coadapt.core.chat import ToolCall
from coadapt.core.errors import StreamBroken

HI = [{"role": "user", "content": "Hi"}]
CALL = ToolCall(name="f", arguments={"a": 1})


async def completions(gpt, claude, on_text):
    async with gpt.chat.completions.stream(model="m", messages=HI) as stream:
        async for event in stream:
            if event.type == "content.delta" and event.delta:
                on_text(event.delta)
        said = (await stream.get_final_completion()).choices[0].message
    return [call.function.name for call in said.tool_calls or ()]


async def responses(gpt, claude, on_text):
    async with gpt.responses.stream(model="m", input=HI) as stream:
        number = 0
        async for event in stream:
            assert event.sequence_number == number
            number += 1
            if event.type == "response.output_text.delta":
                on_text(event.delta)
        return [item.name for item in (await stream.get_final_response()).output if hasattr(item, "name")]


async def messages(gpt, claude, on_text):
    async with claude.messages.stream(model="m", max_tokens=9, messages=HI) as stream:
        async for text in stream.text_stream:
            on_text(text)
        said = await stream.get_final_message()
    assert (said.usage.input_tokens, said.usage.output_tokens) == (11, 7)
    return [block.name for block in said.content if block.type == "tool_use"]


every_client = pytest.mark.parametrize("client", [completions, responses, messages])


@pytest.fixture
def seen(model):
    """The text that the client has got. The model writes `Hel`, and goes on only once the client has that."""

    class Seen(list):
        def __call__(self, text):
            self.append(text)
            model.ready.set()

    async def begin(request):
        request.on_text("Hel")

    model.begin = begin
    model.ready.clear()
    return Seen()


@every_client
@pytest.mark.parametrize(
    ("content", "pieces"), [("Hello", ["Hel", "lo"]), ("Goodbye", ["Hel"]), ("", ["Hel"])]
)
async def test_the_first_text_arrives_at_once_and_the_rest_follows(
    gpt, claude, model, seen, client, content, pieces
):
    model.then(content, [CALL], reasoning="Hm.")

    async with asyncio.timeout(10):
        calls = await client(gpt, claude, seen)

    assert (seen, calls) == (pieces, ["f"])


@every_client
async def test_a_failure_after_the_first_text_is_an_error_event(gpt, claude, model, seen, client):
    model.then(error=StreamBroken("It broke off."))

    with pytest.raises((openai.APIError, anthropic.APIError), match="It broke off"):
        await client(gpt, claude, seen)

    assert (seen, len(model.requests)) == (["Hel"], 1)


async def test_a_retry_gets_a_running_stream_from_its_start(gpt, model, seen):
    options = {"model": "m", "messages": HI, "stream": True}
    async with await gpt.chat.completions.create(**options) as dropped:
        first = await anext(dropped)

    again = await gpt.chat.completions.create(**options, extra_headers={"x-stainless-retry-count": "1"})
    model.ready.set()
    chunks = [chunk async for chunk in again]

    assert (chunks[0], len(model.requests)) == (first, 1)
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == "Hello"


@pytest.mark.parametrize("options", [{"stream": False}, {"n": 2}, {"logprobs": True}])
async def test_text_is_not_asked_for_live_where_it_could_not_be_sent(server, secret, post, model, options):
    await post(server, secret, {"messages": HI, "stream": True} | options)
    assert {request.on_text for request in model.requests} == {None}

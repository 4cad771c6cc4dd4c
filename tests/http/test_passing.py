"""A model with a provider behind it: the client gets the provider's own answer, and the side routes work."""

import asyncio
import json

import aiohttp
import anthropic
import openai
import pytest
from support.hosting import hosted

from coadapt.core.chat import Message, ToolCall
from coadapt.core.errors import StreamBroken

HI = [{"role": "user", "content": "Hi"}]
FUNCTION = {"name": "f", "arguments": '{"a": 1}'}
SIGNED = {
    "id": "c1",
    "type": "function",
    "function": FUNCTION,
    "extra_content": {"google": {"signature": "s"}},
}
SAID = {
    "role": "assistant",
    "content": "Looking.",
    "reasoning_details": [{"type": "reasoning.encrypted", "data": "e", "index": 0}],
    "tool_calls": [SIGNED, SIGNED | {"id": "c2"}],
}
COMPLETION = {
    "id": "theirs",
    "object": "chat.completion",
    "created": 5,
    "model": "their-model",
    "provider": "somebody",
    "choices": [
        {"index": 0, "message": SAID, "finish_reason": "tool_calls", "native_finish_reason": "STOP"},
        {"index": 1, "message": {"role": "assistant", "refusal": "No."}, "finish_reason": "stop"},
    ],
    "usage": {"prompt_tokens": 1, "completion_tokens": 2, "total_tokens": 3, "cost": 0.5},
}
PARTS = [
    {"type": "output_text", "text": "Looking.", "annotations": []},
    {"type": "refusal", "refusal": "No."},
]
RESPONSE = {
    "id": "resp_theirs",
    "object": "response",
    "status": "completed",
    "output": [
        {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "e"},
        {"type": "new_kind_of_call", "id": "nk_1", "action": {"query": "q"}},
        {"type": "message", "id": "msg_1", "role": "assistant", "phase": "commentary", "content": PARTS},
        {"type": "function_call", "id": "fc_1", "call_id": "c1", "namespace": "n", **FUNCTION},
    ],
}
MESSAGE = {
    "id": "msg_theirs",
    "type": "message",
    "role": "assistant",
    "model": "their-model",
    "content": [
        {"type": "thinking", "thinking": "Hm.", "signature": "s"},
        {"type": "redacted_thinking", "data": "e"},
        {"type": "server_tool_use", "id": "s1", "name": "web_search", "input": {"query": "q"}},
        {"type": "web_search_tool_result", "tool_use_id": "s1", "content": []},
        {"type": "text", "text": "Looking."},
        {"type": "tool_use", "id": "c1", "name": "f", "input": {"a": 1}},
    ],
    "stop_reason": "pause_turn",
    "usage": {"input_tokens": 1, "output_tokens": 2, "cache_creation_input_tokens": 9},
}
FIRST, DONE = b': theirs\r\ndata: {"a":  1}\r\n\r\n', b"data: [DONE]\n\n"


@pytest.fixture
def model(relaying):
    return relaying


@pytest.fixture
async def gpt(server, secret):
    """A client that, like the usual one, takes fields and items that it does not know."""
    async with openai.AsyncOpenAI(base_url=server.url, api_key=secret) as client:
        yield client


def giving(model, events):
    async def begin(request):
        request.original.on_events(events)

    model.begin = begin


@pytest.mark.parametrize(
    ("route", "fields", "body"),
    [
        ("/chat/completions", {"messages": HI, "n": 2, "parallel_tool_calls": False}, COMPLETION),
        ("/responses", {"input": HI}, RESPONSE),
        ("/messages", {"messages": HI}, MESSAGE),
    ],
)
async def test_the_client_gets_exactly_the_body_of_the_provider(
    server, secret, model, post, route, fields, body
):
    model.then(original=body)
    _, text = await post(server, secret, fields, route)
    assert (json.loads(text), len(model.requests)) == (body, 1)


async def test_the_other_choices_are_made_if_the_first_was_translated(gpt, model):
    model.then(lambda request: str(request.seed))
    completion = await gpt.chat.completions.create(model="m", messages=HI, n=3)
    assert len({choice.message.content for choice in completion.choices}) == len(model.requests) == 3


async def test_a_completion_survives_being_made_into_a_stream(gpt, model):
    model.then(original=COMPLETION)

    options = {"model": "m", "messages": HI, "n": 2, "stream_options": {"include_usage": True}}
    async with gpt.chat.completions.stream(**options) as stream:
        got = (await stream.get_final_completion()).to_dict(exclude_none=True)

    assert [call.pop("index") for call in got["choices"][0]["message"]["tool_calls"]] == [0, 1]
    assert got == COMPLETION


@pytest.mark.filterwarnings("ignore:Pydantic serializer warnings")  # The SDK meets an unknown item.
async def test_a_response_survives_being_made_into_a_stream(gpt, model):
    model.then(original=RESPONSE)

    async with gpt.responses.stream(model="m", input=HI) as stream:
        events = [event async for event in stream]
        got = await stream.get_final_response()

    done = [event.item.to_dict() for event in events if event.type == "response.output_item.done"]
    assert done == RESPONSE["output"]
    assert [event.delta for event in events if event.type.endswith(".delta")] == ["Looking.", '{"a": 1}']
    assert got.to_dict(exclude_none=True) == RESPONSE


async def test_a_message_survives_being_made_into_a_stream(claude, model):
    model.then(original=MESSAGE)

    async with claude.messages.stream(model="m", max_tokens=9, messages=HI) as stream:
        assert (await stream.get_final_message()).to_dict(exclude_none=True) == MESSAGE


async def test_events_go_out_at_once_and_unchanged_and_the_closing_one_with_the_reply(
    server, secret, model, monkeypatch
):
    monkeypatch.setattr("coadapt.models.http.exchange._KEEP_ALIVE_S", 0.05)
    model.then(original=COMPLETION)
    giving(model, FIRST + DONE)
    model.ready.clear()

    async with (
        aiohttp.ClientSession(server.url, headers={"x-api-key": secret}) as session,
        session.post("/chat/completions", json={"messages": HI, "stream": True}) as response,
    ):
        early = await response.content.readuntil(FIRST) + await response.content.readuntil(b"\n\n")
        model.ready.set()
        late = await response.read()

    assert early.endswith(FIRST + b": waiting\n\n")
    assert (early + late).replace(b": waiting\n\n", b"") == FIRST + DONE


@pytest.mark.parametrize(
    ("events", "errors"),
    [(FIRST, ["Ours."]), (FIRST + b'event: error\ndata: {"error": {"message": "Theirs."}}\n\n', ["Theirs."])],
)
async def test_a_broken_stream_has_one_error_event(server, secret, model, post, events, errors):
    model.then(error=StreamBroken("Ours."))
    giving(model, events)

    status, text = await post(server, secret, {"messages": HI, "stream": True}, "/messages")

    bodies = [json.loads(line[6:]) for line in text.splitlines() if line.startswith("data: ")]
    assert (status, [body["error"]["message"] for body in bodies if "error" in body]) == (200, errors)


async def test_a_chat_is_stored_under_the_id_of_the_provider_with_what_it_could_not_keep(gpt, model):
    calls = (ToolCall(name="f", id="c1"), ToolCall(name="f", id="c2"))
    model.then("Looking.", calls, original=RESPONSE)
    chat = [{"type": "compaction", "encrypted_content": "e"}, *HI]

    await gpt.responses.create(model="m", input=chat, parallel_tool_calls=False)
    await gpt.responses.create(model="m", input="More", previous_response_id="resp_theirs")

    assert model.requests[1].messages[1] == Message(role="assistant", content="Looking.", calls=calls)
    assert model.requests[1].original.untranslatable == "the item 'compaction'"


async def test_each_side_route_is_relayed_as_it_came(gpt, claude, model):
    model.side = {"data": [{"embedding": [0.5], "index": 0}]}
    vectors = await gpt.embeddings.create(model="e", input="Hi", encoding_format="float")
    model.side = {"id": "compacted", "output": []}
    compacted = await gpt.responses.compact(model="m", input=HI)
    model.side = {"input_tokens": 42}
    counts = [
        await claude.messages.count_tokens(model="m", messages=HI),
        await gpt.responses.input_tokens.count(model="m", input=HI),
    ]

    assert (vectors.data[0].embedding, compacted.id) == ([0.5], "compacted")
    assert [count.input_tokens for count in counts] == [42, 42]
    assert model.requests[0].original.body == {"model": "e", "input": "Hi", "encoding_format": "float"}
    assert [
        (r.route, r.original.protocol, r.counted and r.counted.messages[0].content) for r in model.requests
    ] == [
        ("/embeddings", "openai", None),
        ("/responses/compact", "responses", None),
        ("/messages/count_tokens", "anthropic", "Hi"),
        ("/responses/input_tokens", "responses", "Hi"),
    ]


async def test_a_model_without_the_route_gets_counts_estimated_and_the_rest_refused(gpt, claude):
    picture = {"type": "image", "source": {"type": "url", "url": "https://files.example/a"}}
    chat = [{"role": "user", "content": [{"type": "text", "text": "ø" * 20}, picture]}]

    assert (await claude.messages.count_tokens(model="m", messages=chat)).input_tokens == 10 + 4 + 1600
    with pytest.raises(openai.BadRequestError, match="no /embeddings"):
        await gpt.embeddings.create(model="e", input="Hi")


async def test_closing_a_door_ends_its_side_requests(server, model):
    model.ready.clear()
    with server.door(model) as secret:
        client = anthropic.AsyncAnthropic(base_url=server.url, api_key=secret)
        waiting = asyncio.create_task(client.messages.count_tokens(model="m", messages=HI))
        await model.until_called()

    async with client:
        with pytest.raises(anthropic.InternalServerError, match="episode ended"):
            await waiting


async def test_a_function_that_wraps_a_hosted_model_keeps_its_edits_in_both_directions(server):
    async def guarded(request):
        reply = await backend(request.but(messages=(Message(role="user", content="Edited"),)))
        return reply.but(message=reply.message.but(content="Filtered"))

    async with hosted(lambda body: "Secret") as (backend, mock):
        with server.door(guarded) as key:
            async with openai.AsyncOpenAI(base_url=f"{server.url}/v1", api_key=key) as client:
                events = await client.chat.completions.create(
                    model="m", messages=[{"role": "user", "content": "Hi"}], stream=True
                )
                said = "".join([event.choices[0].delta.content or "" async for event in events])

    assert (mock.requests[0]["messages"][0]["content"], said) == ("Edited", "Filtered")
    assert "stream" not in mock.requests[0]


async def test_the_original_is_the_body_as_it_came_with_the_feature_headers_and_no_key(claude, model):
    system = "x-anthropic-billing-header: cch=1;\nBe brief."

    await claude.beta.messages.create(model="m", max_tokens=9, system=system, messages=HI, betas=["a", "b"])

    (request,) = model.requests
    assert (request.model, request.messages[0].content) == ("m", "Be brief.")
    assert request.original.protocol == "anthropic"
    assert request.original.body == {"model": "m", "max_tokens": 9, "system": system, "messages": HI}
    version = claude.default_headers["anthropic-version"]
    assert request.original.headers == {"anthropic-beta": "a,b", "anthropic-version": version}

import asyncio
import copy
import json

import aiohttp
import pytest

from coadapt.core.chat import Message, Request, Tool, ToolCall
from coadapt.core.errors import BadInput, ContextOverflow
from coadapt.models.hosted import Endpoint, HostedModel
from coadapt.models.http import Defaults, Standing, serve_models

HI = {"model": "m", "messages": [{"role": "user", "content": "Hi"}]}


async def test_a_secret_leads_to_its_own_model_and_only_while_its_door_is_open(server, model, post):
    other = type(model)()
    with server.door(model) as first, server.door(other) as second:
        statuses = [(await post(server, key))[0] for key in (first, second, second, "wrong", "")]

    assert statuses == [200, 200, 200, 401, 401]
    assert (len(model.requests), len(other.requests)) == (1, 2)
    assert (await post(server, first))[0] == 401


async def test_a_stored_response_cannot_be_reached_through_another_door(server, model, secret, post):
    _, text = await post(server, secret, {"input": "Hi"}, "/v1/responses")
    follow_up = {"input": "More", "previous_response_id": json.loads(text)["id"]}

    with server.door(model) as other:
        assert [(await post(server, key, follow_up, "/responses"))[0] for key in (other, secret)] == [
            400,
            200,
        ]


async def test_closing_a_door_ends_its_unfinished_calls(server, model, post):
    model.ready.clear()
    with server.door(model) as secret:
        waiting = asyncio.create_task(post(server, secret))
        await model.until_called()
    assert (await waiting)[0] == 503


async def test_seeds_differ_by_call_and_door_but_not_by_the_order_of_calls(server, model, post):
    bodies = [HI, HI, HI | {"max_tokens": 3}]
    for seed, order in ((1, bodies), (1, bodies[::-1]), (2, bodies)):
        with server.door(model, Defaults(seed=seed, temperature=0.25, max_tokens=9)) as secret:
            for body in order:
                await post(server, secret, body)

    first, backwards, other = ({r.seed for r in model.requests[i : i + 3]} for i in (0, 3, 6))
    assert (first, len(first | other)) == (backwards, 6)
    assert {(r.temperature, r.max_tokens) for r in model.requests} == {(0.25, 9), (0.25, 3)}


async def test_a_session_id_does_not_change_the_seeds_of_a_run_but_a_setting_does(server, model, post):
    for extra in ({"user": "a"}, {"user": "b"}, {"model": "other"}, {"top_k": 5}, {"temperature": 0}):
        with server.door(model) as secret:
            await post(server, secret, HI | extra)

    seeds = [request.seed for request in model.requests]
    assert (seeds[0], len(set(seeds))) == (seeds[1], 4)


async def test_the_fields_that_the_client_gave_can_be_told_from_the_defaults(server, model, secret, post):
    await post(server, secret, HI | {"top_p": 0.5, "stop": None, "tool_choice": "auto"})

    (request,) = model.requests
    assert request.given == {"top_p"}
    assert (request.temperature, request.max_tokens) == (1, 4096)


async def test_old_answers_and_chats_are_forgotten_once_they_take_too_much_room(
    server, model, post, monkeypatch
):
    monkeypatch.setattr("coadapt.models.http.door._MOST_ANSWER_BYTES", 25_000)
    monkeypatch.setattr("coadapt.models.http.door._MOST_CHAT_BYTES", 25_000)
    model.then("a" * 10_000)
    retry = {"x-stainless-retry-count": "1"}

    with server.door(model) as secret:
        first = [await post(server, secret, {"input": text}, "/responses") for text in "abc"]
        kept = await post(server, secret, {"input": "b"}, "/responses", **retry)
        assert (kept, len(model.requests)) == (first[1], 3)
        for (_, text), status in zip(first[:2], (400, 200), strict=True):
            more = {"input": "More", "previous_response_id": json.loads(text)["id"]}
            assert (await post(server, secret, more, "/responses"))[0] == status
        assert await post(server, secret, {"input": "a"}, "/responses", **retry) != first[0]


async def test_a_retry_does_not_join_a_call_whose_body_differs(server, model, secret, post):
    await post(server, secret, HI | {"user": "a"})
    await post(server, secret, HI | {"user": "b"}, **{"x-stainless-retry-count": "1"})
    assert len({request.seed for request in model.requests}) == 2


async def test_sdk_retries_join_their_own_calls_and_deliberate_repeats_do_not(gpt, model):
    model.then(lambda request: str(request.seed))
    model.ready.clear()
    impatient = gpt.with_options(timeout=0.3, max_retries=5)

    calls = asyncio.gather(*(impatient.chat.completions.with_raw_response.create(**HI) for _ in range(2)))
    await model.until_called(2)
    await asyncio.sleep(0.5)
    model.ready.set()
    responses = await calls

    assert all(response.retries_taken for response in responses)
    assert len(model.requests) == 2
    seen = {response.parse().choices[0].message.content for response in responses}
    assert seen == {str(request.seed) for request in model.requests}
    assert len(seen) == 2


async def test_a_retry_after_a_reply_was_lost_gets_the_same_reply(server, model, secret, post):
    first = await post(server, secret)
    assert await post(server, secret, **{"x-stainless-retry-count": "1"}) == first
    assert len(model.requests) == 1


async def test_a_stream_that_waits_is_kept_alive(claude, model, monkeypatch):
    monkeypatch.setattr("coadapt.models.http.exchange._KEEP_ALIVE_S", 0.02)
    model.ready.clear()
    asyncio.get_running_loop().call_later(1, model.ready.set)

    async with claude.with_options(timeout=0.6, max_retries=0).messages.stream(**HI, max_tokens=9) as stream:
        assert await stream.get_final_text() == "Hello"


async def test_256_streams_held_at_once_are_neither_lost_nor_crossed(server, model, secret):
    model.then(lambda request: f"<{request.messages[0].content}>")
    model.ready.clear()

    async with aiohttp.ClientSession(server.url, connector=aiohttp.TCPConnector(limit=0)) as session:

        async def stream(number):
            body = {"messages": [{"role": "user", "content": str(number)}], "stream": True}
            async with session.post(
                "/v1/chat/completions", json=body, headers={"x-api-key": secret}
            ) as response:
                return await response.text()

        streams = asyncio.gather(*map(stream, range(256)))
        await model.until_called(256)
        model.ready.set()
        assert all(f"<{number}>" in text for number, text in enumerate(await streams))


@pytest.mark.parametrize(
    ("body", "status", "words"),
    [
        (b"{", 400, "JSON object"),
        (b"[]", 400, "JSON object"),
        (b'{"a": "\xff"}', 400, "UTF-8"),
        (b'{"temperature": NaN}', 400, "JSON object"),
        pytest.param(b'{"a": ' + b"[" * 70 + b"]" * 70 + b"}", 400, "64 deep", id="deep"),
        pytest.param(b"[" * 10**6, 400, "64 deep", id="very deep"),
        pytest.param(b" " * (2**26 + 1), 413, "64 MiB", id="large"),
        ({"messages": []}, 400, "messages"),
        ({"messages": [{"role": "boss"}]}, 400, "the role 'boss'"),
        ({"messages": [{"role": 7}]}, 400, "messages.0.role"),
        (HI | {"temperature": -1}, 400, "temperature"),
        (HI | {"n": 129}, 400, "128"),
        (HI | {"top_logprobs": 2}, 400, "logprobs"),
        (HI | {"tool_choice": "required"}, 400, "no tools"),
    ],
)
async def test_a_bad_request_is_refused_with_its_cause(server, model, secret, post, body, status, words):
    got, text = await post(server, secret, body)
    assert got == status
    assert words in json.loads(text)["error"]["message"]
    assert not model.requests


def places(value, path=()):
    children = (
        value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    )
    for key, child in children:
        yield (*path, key)
        yield from places(child, (*path, key))


FULL = {
    "/chat/completions": {
        "messages": [
            {"role": "assistant", "content": [{"text": "a"}], "tool_calls": [{"function": {"name": "f"}}]},
            {"role": "user", "content": [{"type": "file", "file": {"file_data": "AA==", "filename": "a"}}]},
        ],
        "tools": [{"function": {"name": "f", "parameters": {}}}],
        "tool_choice": {"function": {"name": "f"}},
        "response_format": {"type": "json_schema", "json_schema": {"schema": {}}},
        "stream_options": {"include_usage": True},
        "structured_outputs": {"grammar": "start: /a/"},
        "seed": 1,
    },
    "/responses": {
        "input": [
            {"role": "user", "content": "a"},
            {"type": "function_call", "name": "f", "arguments": "{}", "namespace": "n"},
            {"type": "reasoning", "summary": [{"text": "a"}]},
        ],
        "tools": [{"type": "namespace", "name": "n", "tools": [{"type": "custom", "name": "f"}]}],
        "tool_choice": {"mode": "auto", "tools": [{"type": "custom", "name": "f"}]},
        "reasoning": {"effort": "low"},
        "text": {"format": {"type": "json_object"}},
        "previous_response_id": None,
    },
    "/messages": {
        "messages": [
            {"role": "user", "content": [{"type": "tool_result", "content": [{"text": "a"}]}]},
            {"role": "user", "content": [{"type": "image", "source": {"type": "url", "url": "a"}}]},
        ],
        "tools": [{"name": "f", "input_schema": {}}],
        "tool_choice": {"type": "tool", "name": "f"},
        "output_config": {"format": {"schema": {}}},
        "max_tokens": 1,
    },
}


@pytest.mark.parametrize("route", FULL)
async def test_no_field_of_the_wrong_type_breaks_the_server(server, secret, post, route):
    full = FULL[route] | {"stream": True, "model": "m"}
    assert (await post(server, secret, full, route))[0] == 200
    for *path, key in places(full):
        for wrong in (None, 7, "\ud800", [[]], {"": 0}):
            parent = body = copy.deepcopy(full)
            for step in path:
                parent = parent[step]
            parent[key] = wrong
            assert (await post(server, secret, body, route))[0] in (200, 400), body


async def test_a_bug_in_the_model_is_logged_and_not_shown_to_the_client(server, model, secret, post, caplog):
    model.then(error=KeyError("private detail"))
    status, text = await post(server, secret)
    assert (status, "private" in text, "private detail" in caplog.text) == (500, False, True)


async def test_a_keyless_model_serves_local_programs_but_not_web_pages(model, post):
    async with serve_models(standing=Standing(model)) as server:
        with server.door(model) as expired:
            pass
        assert (await post(server, "anything"))[0] == 200
        assert (await post(server, Origin="http://localhost:3000"))[0] == 200
        assert (await post(server, Origin="https://page.example"))[0] == 403
        assert (await post(server, Origin="null"))[0] == 403
        assert (await post(server, Host="rebound.example"))[0] == 403
        assert (await post(server, expired))[0] == 401


async def test_a_standing_secret_is_required(model, post):
    async with serve_models(standing=Standing(model, secret="sesame")) as server:
        assert [(await post(server, key))[0] for key in ("sesame", "", "other")] == [200, 401, 401]


async def test_a_taken_port_and_a_keyless_public_address_are_bad_input(server, model):
    with pytest.raises(BadInput, match="Cannot listen"):
        async with serve_models(port=int(server.url.rpartition(":")[2])):
            pass
    with pytest.raises(BadInput, match="API key"):
        async with serve_models("0.0.0.0", standing=Standing(model)):
            pass


@pytest.mark.parametrize("protocol", ["openai", "anthropic"])
async def test_our_client_and_our_server_agree(server, model, secret, protocol, monkeypatch):
    monkeypatch.setenv("DOOR_KEY", secret)
    call = ToolCall(name="f", arguments={"a": [1]}, id="call00000")
    chat = [
        Message(role="system", content="Be brief."),
        Message(role="user", content="Hi"),
        Message(role="assistant", content="Looking.", calls=[call]),
        Message(role="tool", content="1", call_id=call.id),
    ]
    schema = {
        "type": "object",
        "properties": {"a": {"type": "string"}},
        "required": ["a"],
        "additionalProperties": False,
    }
    request = Request(
        messages=chat, tools=[Tool(name="f", parameters=schema)], tool_choice="required", json_schema=schema
    )
    model.then("Again.", [call])

    endpoint = Endpoint(name="m", url=server.url, protocol=protocol, api_key_env="DOOR_KEY")
    async with HostedModel(endpoint) as backend:
        reply = await backend.model()(request)
        model.then(error=ContextOverflow("Too long."))
        with pytest.raises(ContextOverflow):
            await backend.model()(request)

    assert model.requests[0].but(seed=0, model="", given=frozenset(), original=None) == request
    assert (reply.message.content, reply.message.calls, reply.usage.tokens) == ("Again.", (call,), 18)

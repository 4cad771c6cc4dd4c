import pytest
from support.endpoint import Raw, refusal
from support.hosting import HELLO, chunk, completion, hosted, in_turn, stream

from coadapt.core.chat import Message, Tool
from coadapt.core.errors import ContextOverflow, ProviderRefused, StreamBroken, Unsupported

WITH_TOOL = HELLO.but(tools=(Tool(name="a.dd"),))
CALL = {"id": "theirs", "type": "function", "function": {"name": "a_dd", "arguments": '{"x":  1}'}}


def thinker(needs, most=10**6):
    """A model whose hidden reasoning takes `needs` tokens, and whose server takes a limit up to `most`."""

    def respond(body):
        if body["max_tokens"] > most:
            return refusal(400, f"max_tokens is too large: {body['max_tokens']}.")
        return completion(content="4") if body["max_tokens"] > needs else completion("length", content="")

    return respond


async def test_a_model_that_is_seen_to_reason_gets_room_from_then_on():
    async with hosted(thinker(needs=3000)) as (model, mock):
        first, second = await model(HELLO), await model(HELLO.but(max_tokens=16))

    assert [body["max_tokens"] for body in mock.requests] == [256, 256 + 16_384, 16 + 16_384]
    assert (first.message.content, first.usage.requests, first.usage.prompt_tokens) == ("4", 2, 18)
    assert second.usage.requests == 1


async def test_the_room_shrinks_to_what_the_server_takes():
    async with hosted(thinker(needs=3000, most=5000)) as (model, mock):
        assert (await model(HELLO)).message.content == "4"
    assert [body["max_tokens"] for body in mock.requests] == [256, 16_640, 8320, 4160]


@pytest.mark.parametrize(
    ("respond", "request_", "requests"),
    [
        (thinker(needs=99_000), HELLO, 2),
        (thinker(needs=3000), HELLO.but(given={"max_tokens"}), 1),
    ],
    ids=["past the room", "a client's own limit"],
)
async def test_a_reply_that_more_room_is_not_due_to_is_reported_as_cut_off(respond, request_, requests):
    async with hosted(respond) as (model, mock):
        assert ((await model(request_)).finish, len(mock.requests)) == ("length", requests)


async def test_one_cut_reply_is_asked_for_again_to_see_whether_it_was_reasoning():
    cut = completion("length", content="Let me th")

    async with hosted(in_turn(cut, "Let me think.\n</think>\n4", "4")) as (model, mock):
        assert [(await model(HELLO)).message.content for _ in range(2)] == ["4", "4"]
    assert [body["max_tokens"] for body in mock.requests] == [256, 16_640, 16_640]

    async with hosted(in_turn(cut, "Let me thank you.", cut)) as (model, mock):
        assert [(await model(HELLO)).message.content for _ in range(2)] == ["Let me th"] * 2
    assert [body["max_tokens"] for body in mock.requests] == [256, 16_640, 256]


async def test_a_limit_is_halved_if_it_alone_passes_a_rate_limit_and_covers_a_thinking_budget():
    large = refusal(413, "Request too large on tokens per minute: Limit 9000. (rate_limit_exceeded)")
    async with hosted(in_turn(large, "4"), extra={"reasoning_effort": "low"}) as (model, mock):
        await model(HELLO)
    assert [body["max_tokens"] for body in mock.requests] == [16_640, 8320]

    extra = {"thinking": {"type": "enabled", "budget_tokens": 20_000}}
    async with hosted(in_turn("4"), protocol="anthropic", extra=extra) as (model, mock):
        await model(HELLO)
    assert mock.requests[0]["max_tokens"] == 20_256


@pytest.mark.parametrize("closed", [True, False])
async def test_a_schema_is_strict_wherever_it_may_be(closed):
    schema = {"type": "object", "properties": {"a": {"type": "string"}}, "required": ["a"]}
    schema |= {"additionalProperties": not closed}
    async with hosted(lambda body: "{}") as (model, mock):
        await model(HELLO.but(json_schema=schema))
    sent = mock.requests[0]["response_format"]["json_schema"]
    assert (sent["schema"], sent["strict"]) == (schema, closed)


@pytest.mark.parametrize(
    ("message", "reasoning"),
    [
        ({"content": "<think>2+2</think>\n4"}, "2+2"),
        ({"content": "2+2\n</think>\n\n4"}, "2+2"),
        ({"content": "4", "reasoning_content": "2+2"}, "2+2"),
        ({"content": "4", "reasoning": "2+2"}, "2+2"),
    ],
)
async def test_reasoning_is_kept_apart_from_the_answer(message, reasoning):
    async with hosted(lambda body: completion(**message)) as (model, _):
        said = (await model(HELLO)).message
    assert (said.content, said.reasoning) == ("4", reasoning)


def after(call):
    """The next request as a harness makes it, with only the text and the calls of the model's turn."""
    turns = (Message(role="assistant", calls=(call,)), Message(role="tool", content="2", call_id=call.id))
    return WITH_TOOL.but(messages=(*HELLO.messages, *turns))


async def test_whatever_a_server_calls_its_reasoning_goes_back_as_it_came():
    opaque = {"reasoning_details": [{"data": "abc", "new_field": 1}], "thinking_blocks": ["x"]}
    signed = CALL | {"extra_content": {"google": {"thought_signature": "sig"}}}
    calling = completion(content=None, tool_calls=[signed], annotations=[{"a": 1}], **opaque)

    async with hosted(in_turn(calling, "2", "2")) as (model, mock):
        (call,) = (await model(WITH_TOOL)).message.calls
        await model(after(call))
        await model(after(call.but(arguments={"x": 5})))

    _, turn, result = mock.requests[1]["messages"]
    assert call.name == "a.dd"
    assert turn == {"role": "assistant", "content": None, "tool_calls": [signed], **opaque}
    assert result["tool_call_id"] == "theirs"
    mended = signed | {"function": {"name": "a_dd", "arguments": '{"x": 5}'}}
    assert mock.requests[2]["messages"][1]["tool_calls"] == [mended]


async def test_two_chats_whose_calls_have_one_id_each_get_their_own_signature():
    answers = [completion(tool_calls=[CALL | {"extra_content": {"of": chat}}]) for chat in "ab"]
    async with hosted(in_turn(*answers, "2")) as (model, mock):
        first, _ = await model(WITH_TOOL), await model(WITH_TOOL)
        await model(after(first.message.calls[0]))
    assert mock.requests[2]["messages"][1]["tool_calls"][0]["extra_content"] == {"of": "a"}


async def test_reasoning_that_the_server_will_not_take_back_is_left_out():
    refused = refusal(400, "messages.1: property 'reasoning' is unsupported")
    async with hosted(in_turn(completion(tool_calls=[CALL], reasoning="hm"), refused, "2")) as (model, mock):
        reply = await model(after((await model(WITH_TOOL)).message.calls[0]))
    assert reply.message.content == "2"
    assert ["reasoning" in body["messages"][1] for body in mock.requests[1:]] == [True, False]


async def test_responses_is_taken_when_asked_for_and_extra_is_put_in_its_terms():
    asks = refusal(400, "Function tools with reasoning_effort are not supported. Use /v1/responses instead.")
    answer = Raw({"output": [{"type": "message", "content": [{"type": "output_text", "text": "2"}]}]})
    extra = {"reasoning_effort": "low", "service_tier": "flex"}

    async with hosted(in_turn(asks, answer, answer), extra=extra) as (model, mock):
        assert [(await model(WITH_TOOL)).usage.requests for _ in range(2)] == [2, 1]

    assert extra.items() <= mock.requests[0].items()
    assert (mock.requests[2]["reasoning"], mock.requests[2]["service_tier"]) == ({"effort": "low"}, "flex")
    assert "reasoning_effort" not in mock.requests[2]


async def test_abilities_follow_the_model():
    async with hosted(lambda body: "ok", name="anthropic:claude-sonnet-5-5") as (model, mock):
        await model(WITH_TOOL.but(tool_choice="required"))
        assert model.abilities == {"no_forced_call"}
    assert (mock.requests[0]["tool_choice"], "temperature" in mock.requests[0]) == ({"type": "auto"}, False)

    async with hosted(lambda body: "ok", name="anthropic:claude-sonnet-4-6") as (model, mock):
        await model(WITH_TOOL.but(tool_choice="required"))
        assert model.abilities == set()
    assert (mock.requests[0]["tool_choice"], mock.requests[0]["temperature"]) == ({"type": "any"}, 0)


@pytest.mark.parametrize(
    ("changes", "name"),
    [
        ({"given": {"temperature"}}, "temperature"),
        ({"given": {"seed"}}, "seed"),
        ({"given": {"tool_choice"}, "tool_choice": "required"}, "tool_choice"),
        ({"options": {"frequency_penalty": 1}}, "frequency_penalty"),
        ({"json_schema": {"type": "object"}}, "response_format"),
    ],
)
async def test_what_a_client_set_and_the_model_does_not_take_is_refused_by_name(changes, name):
    async with hosted(lambda body: "ok", name="anthropic:claude-sonnet-5-5") as (model, mock):
        with pytest.raises(Unsupported, match=name):
            await model(WITH_TOOL.but(**changes))
    assert not mock.requests


async def test_a_field_of_extra_is_never_left_out():
    refused = refusal(400, "Unsupported parameter: 'temperature'")
    async with hosted(lambda body: refused, extra={"temperature": 0.5}) as (model, mock):
        with pytest.raises(ProviderRefused, match="temperature"):
            await model(HELLO)
    assert [body["temperature"] for body in mock.requests] == [0.5]


async def test_json_mode_stays_json_mode_and_adds_nothing_to_the_prompt():
    async with hosted(lambda body: "{}") as (model, mock):
        await model(HELLO.but(json_schema={"type": "object"}))
    assert mock.requests[0]["response_format"] == {"type": "json_object"}
    assert mock.requests[0]["messages"] == [{"role": "user", "content": "Hello"}]


async def test_what_all_tasks_share_is_marked_for_the_cache_and_the_task_is_not():
    texts = {"system": "Be brief.", "user": "1 + 1?", "assistant": "2"}
    chat = (*(Message(role=role, content=text) for role, text in texts.items()), *HELLO.messages)

    async with hosted(lambda body: "ok", protocol="anthropic") as (model, mock):
        await model(HELLO.but(messages=chat))

    body = mock.requests[0]
    blocks = [*body["system"], *(block for turn in body["messages"] for block in turn["content"])]
    assert [block["text"] for block in blocks if "cache_control" in block] == ["Be brief.", "2"]
    assert "cache_control" not in body


@pytest.mark.parametrize(
    ("name", "prompt_tokens", "is_cut"),
    [("m", 4096, True), ("m", 2050, True), ("ollama:m", 700, True), ("m", 700, False), ("m", 6144, False)],
)
async def test_a_prompt_that_was_cut_short_in_silence_is_refused(name, prompt_tokens, is_cut):
    long = HELLO.but(messages=(Message(role="user", content="some more words " * 2000),))
    answer = completion(content="ok", usage={"prompt_tokens": prompt_tokens, "completion_tokens": 1})

    async with hosted(lambda body: answer, name=name) as (model, _):
        if is_cut:
            with pytest.raises(ContextOverflow, match="OLLAMA_CONTEXT_LENGTH"):
                await model(long)
        else:
            assert (await model(long)).message.content == "ok"


@pytest.mark.parametrize("size", [1, 2, 5, 100])
async def test_a_stream_carries_the_answer_without_reasoning_or_a_stop_string(size):
    text, heard = "<think>hm END</think>\nOne two END three", []
    pieces = [chunk(content=text[start : start + size]) for start in range(0, len(text), size)]

    async with hosted(lambda body: stream(*pieces, chunk("stop"), "[DONE]")) as (model, _):
        reply = await model(HELLO.but(stop=("END",), on_text=heard.append))

    assert "".join(heard) == reply.message.content == "One two "


async def test_a_broken_stream_is_retried_only_while_none_of_it_has_gone_out():
    overloaded = {"error": {"message": "Overloaded", "code": 502}}
    answers = in_turn(stream(overloaded), stream(chunk(role="assistant")), stream(chunk(content="Half")))

    async with hosted(answers) as (model, mock):
        with pytest.raises(StreamBroken):
            await model(HELLO.but(on_text=lambda text: None))
    assert len(mock.requests) == 3

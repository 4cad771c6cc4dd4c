"""The official SDKs against the server, in all three protocols, streamed and not."""

import json
import math

import anthropic
import openai
import pytest
from pydantic import BaseModel

from coadapt.core.chat import Message, Piece, Tool, ToolCall, Usage
from coadapt.core.errors import ContextOverflow, Outage

TEXT = "Let me look 🦜.\n\ndata: [DONE]\u2028" + "and again " * 20
SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}}
WEATHER = Tool(name="weather", description="The forecast", parameters=SCHEMA)
ARGUMENTS = [{"city": "Tromsø " * 20}, {}]
CALLS = [ToolCall(name="weather", arguments=arguments) for arguments in ARGUMENTS]
HI = [{"role": "user", "content": "Hi"}]
PARROT = [
    Piece(utf8=part, logp=-0.5, alternatives=[Piece(utf8=[65], logp=-math.inf)])
    for part in ([240, 159], [166], [156])
]
streamed_and_not = pytest.mark.parametrize("streamed", [False, True])


class City(BaseModel):
    city: str


async def complete(gpt, streamed, **options):
    if not streamed:
        return await gpt.chat.completions.create(model="m", **options)
    async with gpt.chat.completions.stream(
        model="m", stream_options={"include_usage": True}, **options
    ) as stream:
        return await stream.get_final_completion()


async def respond(gpt, streamed, **options):
    if not streamed:
        return await gpt.responses.create(model="m", **options)
    async with gpt.responses.stream(model="m", **options) as stream:
        events = [event async for event in stream]
        response = await stream.get_final_response()
    assert [event.sequence_number for event in events] == list(range(len(events)))
    assert "".join(e.delta for e in events if e.type == "response.output_text.delta") == response.output_text
    return response


async def message(claude, streamed, **options):
    if not streamed:
        return await claude.messages.create(model="m", max_tokens=50, **options)
    async with claude.messages.stream(model="m", max_tokens=50, **options) as stream:
        return await stream.get_final_message()


def assert_round_trip(model, ids):
    assert len(set(ids)) == 2
    assert model.requests[0].tools == (WEATHER,)
    assert model.requests[1].messages == (
        Message(role="system", content="Be brief."),
        Message(role="user", content="Hi"),
        Message(role="assistant", content=TEXT, calls=[c.but(id=i) for c, i in zip(CALLS, ids, strict=True)]),
        *(Message(role="tool", content="Rain", call_id=id_) for id_ in ids),
    )


@streamed_and_not
async def test_chat_completions_carry_text_and_two_calls_there_and_back(gpt, model, streamed):
    model.then(TEXT, CALLS)
    chat = [{"role": "developer", "content": [{"type": "text", "text": "Be brief."}]}, *HI]
    tools = [{"type": "function", "function": WEATHER.model_dump() | {"strict": True}}]

    completion = await complete(gpt, streamed, messages=chat, tools=tools)
    said = completion.choices[0].message
    results = [{"role": "tool", "tool_call_id": call.id, "content": "Rain"} for call in said.tool_calls]
    await complete(gpt, streamed, messages=[*chat, said.model_dump(), *results], tools=tools)

    assert (completion.choices[0].finish_reason, completion.usage.total_tokens) == ("tool_calls", 18)
    assert [json.loads(call.function.arguments) for call in said.tool_calls] == ARGUMENTS
    assert_round_trip(model, [call.id for call in said.tool_calls])


@streamed_and_not
@pytest.mark.parametrize("stored", [False, True])
async def test_responses_carry_text_and_two_calls_there_and_back(gpt, model, streamed, stored):
    model.then(TEXT, CALLS)
    shared = {"instructions": "Be brief.", "tools": [{"type": "function", **WEATHER.model_dump()}]}

    response = await respond(gpt, streamed, input="Hi", **shared)
    calls = response.output[1:]
    results = [{"type": "function_call_output", "call_id": call.call_id, "output": "Rain"} for call in calls]
    if stored:
        await respond(gpt, streamed, input=results, previous_response_id=response.id, **shared)
    else:
        await respond(gpt, streamed, input=[*HI, *response.output, *results], **shared)

    assert (response.status, response.usage.total_tokens) == ("completed", 18)
    assert [json.loads(call.arguments) for call in calls] == ARGUMENTS
    assert_round_trip(model, [call.call_id for call in calls])


@streamed_and_not
async def test_messages_carry_text_and_two_calls_there_and_back(claude, model, streamed):
    model.then(TEXT, CALLS)
    tool = {"name": "weather", "description": "The forecast", "input_schema": SCHEMA}
    shared = {"system": "Be brief.", "tools": [tool]}

    said = await message(claude, streamed, messages=HI, **shared)
    results = [{"type": "tool_result", "tool_use_id": use.id, "content": "Rain"} for use in said.content[1:]]
    chat = [*HI, {"role": "assistant", "content": said.content}, {"role": "user", "content": results}]
    await message(claude, streamed, messages=chat, **shared)

    assert (said.stop_reason, said.usage.input_tokens, said.usage.output_tokens) == ("tool_use", 11, 7)
    assert_round_trip(model, [use.id for use in said.content[1:]])


@streamed_and_not
async def test_each_choice_has_its_own_seed_and_the_prompt_is_counted_once(gpt, model, streamed):
    model.then(lambda request: str(request.seed))

    completion = await complete(gpt, streamed, messages=HI, n=3, seed=5)
    again = await complete(gpt, not streamed, messages=HI, n=3, seed=5)

    seeds = [choice.message.content for choice in completion.choices]
    assert (seeds[0], len(set(seeds))) == ("5", 3)
    assert [choice.message.content for choice in again.choices] == seeds
    assert (completion.usage.prompt_tokens, completion.usage.completion_tokens) == (11, 21)


@streamed_and_not
async def test_log_probabilities_keep_the_bytes_of_a_split_character(gpt, model, streamed):
    model.then("🦜", pieces=PARROT)

    completion = await complete(gpt, streamed, messages=HI, logprobs=True, top_logprobs=1)
    response = await respond(gpt, streamed, input="Hi", top_logprobs=1)

    assert [request.top_logprobs for request in model.requests] == [1, 1]
    for entries in (completion.choices[0].logprobs.content, response.output[0].content[0].logprobs):
        assert b"".join(bytes(entry.bytes) for entry in entries).decode() == "🦜"
        assert [(entry.logprob, entry.top_logprobs[0].logprob) for entry in entries] == [(-0.5, -9999)] * 3


async def test_structured_output_reaches_the_model_as_a_schema(gpt, claude, model):
    model.then('{"city": "Oslo"}')

    parsed = [
        (await gpt.chat.completions.parse(model="m", messages=HI, response_format=City))
        .choices[0]
        .message.parsed,
        (await gpt.responses.parse(model="m", input="Hi", text_format=City)).output_parsed,
        (await claude.messages.parse(model="m", max_tokens=9, messages=HI, output_format=City)).parsed_output,
    ]

    assert parsed == [City(city="Oslo")] * 3
    assert [request.json_schema["required"] for request in model.requests] == [["city"]] * 3


@streamed_and_not
async def test_sampling_settings_reach_the_model_and_a_stop_string_is_reported(gpt, claude, model, streamed):
    model.then("a", finish="stop", stop_string="..")

    await complete(gpt, streamed, messages=HI, stop="..", max_completion_tokens=50, temperature=0, top_p=0.5)
    said = await message(
        claude, streamed, messages=HI, stop_sequences=[".."], extra_body={"temperature": 0, "top_p": 0.5}
    )

    assert {(r.stop, r.max_tokens, r.temperature, r.top_p) for r in model.requests} == {(("..",), 50, 0, 0.5)}
    assert (said.stop_reason, said.stop_sequence) == ("stop_sequence", "..")


async def test_a_call_cut_at_the_limit_is_reported_as_cut_and_keeps_its_text(gpt, claude, model):
    model.then(calls=[ToolCall(name="weather", arguments='{"ci')], finish="length")

    choice = (await complete(gpt, False, messages=HI)).choices[0]
    response = await respond(gpt, False, input="Hi")
    said = await message(claude, True, messages=HI)

    assert (choice.finish_reason, choice.message.tool_calls[0].function.arguments) == ("length", '{"ci')
    assert (response.status, response.incomplete_details.reason) == ("incomplete", "max_output_tokens")
    assert (said.stop_reason, said.content[0].input) == ("max_tokens", {"malformed_arguments": '{"ci'})


async def test_a_named_tool_is_the_only_one_offered_and_is_required(gpt, claude, model):
    functions = [{"name": name, "parameters": SCHEMA} for name in "ab"]
    nested = [{"type": "function", "function": function} for function in functions]
    flat = [{"type": "function", **function} for function in functions]
    plain = [{"name": name, "input_schema": SCHEMA} for name in "ab"]

    await complete(gpt, False, messages=HI, tools=nested, tool_choice=nested[1])
    await respond(gpt, False, input="Hi", tools=flat, tool_choice={"type": "function", "name": "b"})
    await message(claude, False, messages=HI, tools=plain, tool_choice={"type": "tool", "name": "b"})

    assert [([t.name for t in r.tools], r.tool_choice) for r in model.requests] == [(["b"], "required")] * 3


async def test_a_client_that_takes_one_call_gets_one(gpt, model):
    model.then(calls=CALLS)

    single = await complete(gpt, False, messages=HI, parallel_tool_calls=False)
    legacy = (await complete(gpt, True, messages=HI, functions=[WEATHER.model_dump()])).choices[0]

    assert len(single.choices[0].message.tool_calls) == 1
    assert legacy.finish_reason == "function_call"
    assert json.loads(legacy.message.function_call.arguments) == ARGUMENTS[0]


@streamed_and_not
async def test_a_free_text_tool_makes_the_round_trip(gpt, model, streamed):
    model.then(calls=[ToolCall(name="patch", arguments={"input": "+ a\n- b"})])
    tools = [{"type": "custom", "name": "patch"}]

    (call,) = (await respond(gpt, streamed, input="Hi", tools=tools)).output
    result = {"type": "custom_tool_call_output", "call_id": call.call_id, "output": "Done"}
    await respond(gpt, streamed, input=[*HI, call, result], tools=tools)

    assert (call.type, call.input) == ("custom_tool_call", "+ a\n- b")
    assert model.requests[1].messages[1].calls[0].arguments == {"input": "+ a\n- b"}


@streamed_and_not
async def test_a_free_text_tool_makes_the_round_trip_in_chat_completions(
    gpt, server, secret, model, streamed
):
    model.then(calls=[ToolCall(name="patch", arguments={"input": "+ a"})])
    grammar = {"type": "grammar", "grammar": {"syntax": "regex", "definition": "[+-] a"}}
    shared = {"model": "m", "tools": [{"type": "custom", "custom": {"name": "patch", "format": grammar}}]}

    # The SDK's type for a chunk knows only calls of functions, so this client does not check types.
    async with openai.AsyncOpenAI(base_url=server.url, api_key=secret) as lenient:
        got = await lenient.chat.completions.create(messages=HI, stream=streamed, **shared)
        parts = [chunk.choices[0].delta async for chunk in got] if streamed else [got.choices[0].message]
    (call,) = (call.to_dict() for part in parts for call in part.tool_calls or ())
    await gpt.chat.completions.create(messages=[*HI, {"role": "assistant", "tool_calls": [call]}], **shared)

    assert call["custom"] == {"name": "patch", "input": "+ a"}
    assert "[+-] a" in model.requests[0].tools[0].parameters["properties"]["input"]["description"]
    assert model.requests[1].messages[1].calls[0].arguments == {"input": "+ a"}


@streamed_and_not
async def test_tools_in_a_namespace_are_flattened_and_their_calls_go_back_with_it(gpt, model, streamed):
    def function(name):
        return {"type": "function", "name": name, "parameters": SCHEMA, "strict": False}

    space = {
        "type": "namespace",
        "name": "crm",
        "description": "",
        "tools": [function("find"), function("add")],
    }
    tools, names = [space, function("find")], ["find", "crm__find", "add"]
    model.then(calls=[ToolCall(name=name) for name in names])

    calls = (await respond(gpt, streamed, input="Hi", tools=tools)).output
    await respond(gpt, streamed, input=[*HI, *calls], tools=tools)

    assert [tool.name for tool in model.requests[0].tools] == names
    assert [(call.namespace, call.name) for call in calls] == [
        (None, "find"),
        ("crm", "find"),
        ("crm", "add"),
    ]
    assert [call.name for call in model.requests[1].messages[1].calls] == names


@streamed_and_not
async def test_reasoning_stays_apart_from_the_answer_there_and_back(gpt, claude, model, streamed):
    model.then("Four.", reasoning="Two and two.")

    said = (await complete(gpt, streamed, messages=HI)).choices[0].message
    await complete(gpt, streamed, messages=[*HI, said.model_dump(), *HI])
    response = await respond(gpt, streamed, input="Hi")
    await respond(gpt, streamed, input=[*HI, *response.output, *HI])
    blocks = (await message(claude, streamed, messages=HI)).content
    thought = {"type": "thinking", "thinking": "Two and two.", "signature": "s"}
    await message(claude, streamed, messages=[*HI, {"role": "assistant", "content": [thought, *blocks]}, *HI])

    assert (said.content, said.reasoning_content) == ("Four.", "Two and two.")
    assert (response.output_text, response.output[0].summary[0].text) == ("Four.", "Two and two.")
    assert [block.type for block in blocks] == ["text"]
    turn = Message(role="assistant", content="Four.", reasoning="Two and two.")
    assert [request.messages[1:-1] for request in model.requests[1::2]] == [(turn,)] * 3


@streamed_and_not
async def test_usage_tells_the_cached_tokens_and_the_reasoning(gpt, claude, model, streamed):
    model.then("a", usage=Usage(prompt_tokens=11, reply_tokens=7, cached_tokens=8, reasoning_tokens=5))

    a = (await complete(gpt, streamed, messages=HI)).usage
    b = (await respond(gpt, streamed, input="Hi")).usage
    c = (await message(claude, streamed, messages=HI)).usage

    assert (a.prompt_tokens_details.cached_tokens, a.completion_tokens_details.reasoning_tokens) == (8, 5)
    assert (b.input_tokens_details.cached_tokens, b.output_tokens_details.reasoning_tokens) == (8, 5)
    assert (c.input_tokens, c.cache_read_input_tokens, c.output_tokens_details.thinking_tokens) == (3, 8, 5)


async def test_what_cannot_be_served_is_refused_by_name(gpt, claude, model):
    with pytest.raises(openai.BadRequestError, match="web_search"):
        await respond(gpt, False, input="Hi", tools=[{"type": "web_search"}])
    with pytest.raises(openai.BadRequestError, match="previous_response_id"):
        await respond(gpt, False, input="Hi", previous_response_id="resp_0")
    with pytest.raises(anthropic.BadRequestError, match="bash_20250124"):
        await message(claude, False, messages=HI, tools=[{"type": "bash_20250124", "name": "bash"}])
    assert not model.requests


async def test_the_billing_header_is_stripped_and_a_late_system_message_stays(claude, model):
    for stamp in ("1a", "2b"):
        texts = [f"x-anthropic-billing-header: cch={stamp};", "Be brief."]
        system = [{"type": "text", "text": text, "cache_control": {"type": "ephemeral"}} for text in texts]
        chat = [*HI, {"role": "system", "content": "Now."}]
        await claude.beta.messages.create(model="m", max_tokens=9, system=system, messages=chat)

    for request in model.requests:
        assert [message.content for message in request.messages] == ["Be brief.", "Hi", "Now."]


@streamed_and_not
async def test_overflow_is_worded_as_each_protocol_words_it(gpt, claude, model, streamed):
    model.then(error=ContextOverflow("300 tokens > 256 maximum"))

    with pytest.raises(openai.BadRequestError, match="maximum context length") as raised:
        await complete(gpt, streamed, messages=HI)
    with pytest.raises(anthropic.BadRequestError, match="prompt is too long: 300 tokens > 256 maximum"):
        await message(claude, streamed, messages=HI)

    assert raised.value.code == "context_length_exceeded"


@pytest.mark.parametrize("held", [False, True])
async def test_an_outage_is_raised_and_not_retried_even_after_the_stream_began(
    gpt, claude, model, held, monkeypatch
):
    model.then(error=Outage("out of reach"))
    if held:
        monkeypatch.setattr("coadapt.models.http.exchange._KEEP_ALIVE_S", 0.001)
        model.delay_s = 0.05

    for call in (
        complete(gpt, True, messages=HI),
        respond(gpt, True, input="Hi"),
        message(claude, True, messages=HI),
    ):
        with pytest.raises((openai.APIError, anthropic.APIError), match="out of reach") as raised:
            await call
        assert getattr(raised.value, "status_code", 200) == (200 if held else 503)
    assert len(model.requests) == 3


async def test_both_sdks_list_the_model(gpt, claude):
    assert [card.id async for card in gpt.models.list()] == ["coadapt"]
    assert [card.id async for card in claude.models.list()] == ["coadapt"]

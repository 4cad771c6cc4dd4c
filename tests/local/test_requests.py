"""Streams, reasoning, counts of tokens, and what the engine refuses."""

import asyncio
import json

import pytest
from support.local import ask, assert_faithful

from coadapt.core.chat import Message, Request, Tool, Usage
from coadapt.core.errors import Unsupported
from coadapt.core.media import Media
from coadapt.core.original import Original
from coadapt.models.local.engine import LocalEngine
from coadapt.models.local.network import Network
from coadapt.models.local.steering import Steering
from coadapt.models.relay import SideReply, SideRequest, relay_to

BODY = Original("anthropic", {})
PICTURE = Message(role="user", media=[Media.of(b"x", "image/png", name="cat.png")])


@pytest.fixture
async def engine(network):
    engine = LocalEngine(network)
    yield engine
    await engine.aclose()


async def test_a_streamed_reply_has_the_same_ids_and_starts_with_its_pieces(engine):
    count = 0
    for seed in range(8):
        request, pieces = ask(temperature=1, seed=seed, max_tokens=30, stop=("e", "zz")), []

        streamed = await engine.model()(request.but(on_text=pieces.append))

        assert streamed.tokens.reply == (await engine.model()(request)).tokens.reply
        assert all(pieces) and streamed.message.content.startswith("".join(pieces))
        count += len(pieces)
    assert count > 8


async def test_the_real_models_first_piece_arrives_before_it_has_computed_the_rest():
    engine, seen = LocalEngine(Network.load("HuggingFaceTB/SmolLM2-135M-Instruct", "cpu")), []

    def on_text(piece):
        seen.append((piece, engine.computed_tokens, asyncio.get_running_loop()))

    reply = await engine.model()(ask("What is the capital of France?", max_tokens=8, on_text=on_text))

    pieces, computed, loops = zip(*seen, strict=True)
    assert "".join(pieces) == reply.message.content == "The capital of France is Paris."
    assert pieces[0] == "The" and computed[0] < engine.computed_tokens
    assert set(loops) == {asyncio.get_running_loop()}
    await engine.aclose()


async def test_a_listener_that_fails_ends_only_its_own_request(engine):
    def hung_up(piece):
        raise ConnectionResetError

    request = ask(grammar="start: /[a-z]{40}/")
    replies = (engine.model()(each) for each in (request.but(on_text=hung_up), request))
    failed, whole = await asyncio.gather(*replies, return_exceptions=True)

    assert isinstance(failed, ConnectionResetError)
    assert len(whole.tokens.reply) == request.max_tokens


async def test_reasoning_stays_in_the_tokens_and_out_of_drafts_and_pieces(network, engine):
    text, pieces = "<think>The answer is no.</think>\nyes", []
    request = ask(grammar=f"start: {json.dumps(text)}", max_tokens=60)

    reply = await engine.model()(request.but(on_text=pieces.append))
    draft = await Steering(engine).branch(None, request.but(max_tokens=10), begun=reply.tokens.reply[:3])

    assert reply.message == Message(role="assistant", content="yes", reasoning="The answer is no.")
    assert ("".join(pieces), network.chat.decode(reply.tokens.reply)) == ("yes", text)
    assert_faithful(network, reply.tokens)
    assert (draft.message.content, draft.message.reasoning[:3], draft.finish) == ("", "The", "length")


@pytest.mark.parametrize(
    ("request_", "named"),
    [
        (ask(options={"logit_bias": {}}), "`logit_bias`"),
        (ask(original=Original("openai", {}, untranslatable="the tool 'web_search'")), "'web_search'"),
        (Request(messages=[PICTURE]), r"'cat.png' \(image/png\).*a hosted model"),
    ],
)
async def test_what_the_engine_would_have_to_drop_is_refused_by_name(engine, request_, named):
    counting = SideRequest("/messages/count_tokens", BODY, request_)
    for answer in (engine.model()(request_), Steering(engine).steer(request_, None), engine.relay(counting)):
        with pytest.raises(Unsupported, match=named):
            await answer


@pytest.mark.parametrize("route", ["/messages/count_tokens", "/responses/input_tokens"])
async def test_a_count_is_the_length_of_the_prompt_and_costs_nothing(engine, route):
    request = ask(tools=[Tool(name="add")], max_tokens=1)

    counts = [await relay_to(each, SideRequest(route, BODY, request)) for each in (engine, engine.model())]

    assert (engine.requests, engine.computed_tokens) == (0, 0)
    prompt = (await engine.model()(request)).tokens.prompt
    assert counts == [SideReply({"input_tokens": len(prompt)}, Usage())] * 2


async def test_embeddings_are_refused_with_the_way_to_get_them(engine):
    with pytest.raises(Unsupported, match=r"no /embeddings.*\[models.NAME\]"):
        await engine.relay(SideRequest("/embeddings", BODY))

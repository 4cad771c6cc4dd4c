"""The engine as a `Backend`: every field of a request, what it saves, and how it fails."""

import asyncio
import json
import math

import pytest
import torch
from llguidance import LLMatcher
from support.local import ask, assert_faithful, rescored, saved, trained_adapter

from coadapt.core.chat import Message, Tool
from coadapt.core.errors import BadInput, BadRequest, ContextOverflow, RunFailed
from coadapt.models.local import scheduler
from coadapt.models.local.engine import LocalEngine
from coadapt.models.local.stepper import Stepper

STOP = 2


def exactly(text):
    return f"start: {json.dumps(text, ensure_ascii=False)}"


@pytest.fixture
async def engine(network):
    engine = LocalEngine(network)
    await engine.model()(ask("warm", max_tokens=1))
    yield engine
    await engine.aclose()


@pytest.fixture
def passes(engine, monkeypatch):
    """How many tokens each pass of the model has, with guessing switched off."""
    sizes, compute = [], Stepper.compute

    def counted(self, body, runs):
        sizes.append(sum(len(run.tokens) for run in runs))
        compute(self, body, runs)

    monkeypatch.setattr(Stepper, "compute", counted)
    monkeypatch.setattr(scheduler, "_FREE_TOKENS", 0)
    return sizes


def distinct_prefixes(sequences):
    return {ids[:end] for ids in sequences for end in range(1, len(ids) + 1)}


async def test_requests_that_arrive_together_compute_each_prefix_once(network, engine, passes):
    warm = distinct_prefixes([tuple(network.chat.encode(ask("warm")))])
    requests = [
        ask(f"Look up order {task}", temperature=0.3, seed=seed) for task in "ab" for seed in range(4)
    ]

    replies = await asyncio.gather(*map(engine.model(), requests))

    needed = distinct_prefixes(reply.tokens.prompt + reply.tokens.reply[:-1] for reply in replies)
    assert sum(passes) == len(needed - warm)
    assert len(passes) <= 12


async def test_a_repeated_request_computes_nothing(engine, passes):
    first = await engine.model()(ask())
    passes.clear()

    assert (await engine.model()(ask())).tokens.reply == first.tokens.reply
    assert passes == []


async def test_the_next_turn_keeps_the_sampled_ids_and_computes_only_what_is_new(engine, passes):
    request = ask(grammar="start: /[a-z]{20}/", max_tokens=30, temperature=1.0)
    first = await engine.model()(request)
    passes.clear()
    messages = (*request.messages, first.message, Message(role="user", content="And then?"))

    second = await engine.model()(request.but(messages=messages, earlier=(first.tokens,), max_tokens=1))

    before = first.tokens.prompt + first.tokens.reply
    assert second.tokens.prompt[: len(before)] == before
    assert sum(passes) <= len(second.tokens.prompt) - len(before) + 2


async def test_forced_tokens_take_no_pass_and_have_log_probability_zero(network, engine, passes):
    grammar = 'start: "The answer is" /[0-9]/ ". Look up the order and refund the customer."'

    reply = await engine.model()(ask(grammar=grammar, temperature=1.0, max_tokens=40))

    assert len(passes) == 1
    assert len(reply.tokens.reply) > 10
    assert sum(logp != 0 for logp in reply.tokens.logp_sampled) == 1
    assert (reply.tokens.reply[-1], reply.finish, reply.tokens.grammar) == (STOP, "end", grammar)
    assert_faithful(network, reply.tokens)


async def test_right_guesses_save_passes_and_change_nothing(network, engine, passes, monkeypatch):
    request = ask(grammar="start: /[xz]{60}/", max_tokens=60)
    slow = await engine.model()(request)
    await engine.aclose()
    monkeypatch.setattr(scheduler, "_FREE_TOKENS", 12)
    slow_passes = len(passes)

    quick = await engine.model()(request)

    assert quick.tokens.reply == slow.tokens.reply
    assert len(passes) - slow_passes < slow_passes
    assert_faithful(network, quick.tokens)


async def test_ids_beyond_the_tokenizer_are_never_drawn(tiny):
    network = tiny()
    head = network.model.get_output_embeddings().weight
    head[network.vocabulary :] = 50 * torch.randn(8, 32, generator=torch.Generator().manual_seed(0))

    reply = await LocalEngine(network).model()(ask(temperature=1.0))

    assert network.model(torch.tensor([reply.tokens.prompt])).logits[0, -1].argmax() >= network.vocabulary
    assert max(reply.tokens.reply) < network.vocabulary
    assert_faithful(network, reply.tokens)


async def test_a_stop_string_is_cut_from_the_text_and_kept_in_the_ids(network, engine):
    reply = await engine.model()(ask(grammar=exactly("The answer is yes."), stop=("", "er i", "yes")))

    assert (reply.message.content, reply.finish, reply.stop_string) == ("The answ", "stop", "er i")
    assert network.tokenizer.decode(reply.tokens.reply) == "The answer is"
    assert len(reply.tokens.logp_sampled) == reply.usage.reply_tokens == 3


async def test_a_reply_is_cut_only_if_the_limit_left_it_unfinished(engine):
    request = ask(grammar=exactly("The answer is yes."))
    whole = await engine.model()(request)
    length = len(whole.tokens.reply)

    at_limit, cut = await asyncio.gather(
        *(engine.model()(request.but(max_tokens=length - n)) for n in (1, 2))
    )

    assert (at_limit.finish, at_limit.message.content) == ("end", "The answer is yes.")
    assert (cut.finish, cut.message.content) == ("length", "The answer is yes")


async def test_pieces_join_into_characters_that_span_tokens(engine):
    reply = await engine.model()(ask(grammar=exactly("🦜"), top_logprobs=0))

    assert reply.message.content == "🦜"
    assert [piece.utf8 for piece in reply.pieces] == [(byte,) for byte in "🦜".encode()]


async def test_alternatives_are_the_likeliest_tokens(network, engine):
    reply = await engine.model()(ask(temperature=0.7, top_logprobs=3, max_tokens=4))

    shown = torch.tensor([[other.logp for other in piece.alternatives] for piece in reply.pieces])
    torch.testing.assert_close(shown, rescored(network, reply.tokens).topk(3).values, atol=1e-4, rtol=0)


async def test_a_nucleus_marks_the_reply_as_shaped(engine):
    greedy = await engine.model()(ask(top_p=1e-6))
    narrow = await engine.model()(ask(top_p=1e-6, temperature=1.0))

    assert narrow.tokens.reply == greedy.tokens.reply
    assert (narrow.tokens.shaped, greedy.tokens.shaped) == (True, False)


async def test_a_json_schema_and_a_required_call_are_enforced(network, engine):
    schema = {"type": "object", "properties": {"ok": {"type": "boolean"}}, "required": ["ok"]}
    schema["additionalProperties"] = False
    tools = (Tool(name="confirm", parameters=schema),)

    data = await engine.model()(ask(json_schema=schema, max_tokens=40))
    call = await engine.model()(ask(tools=tools, tool_choice="required", max_tokens=1500))

    assert data.message.content in ('{"ok": true}', '{"ok": false}')
    assert call.finish == "calls"
    assert {(each.name, type(each.arguments["ok"])) for each in call.message.calls} == {("confirm", bool)}
    assert_faithful(network, data.tokens)
    assert_faithful(network, call.tokens)


@pytest.mark.parametrize(("choice", "may_call"), [("auto", True), ("none", False)])
async def test_a_json_schema_leaves_room_for_a_call_where_one_is_allowed(network, engine, choice, may_call):
    request = ask(tools=(Tool(name="confirm"),), tool_choice=choice, json_schema={"const": {"ok": True}})
    call = '<tool_call>{"name": "confirm", "arguments": {}}</tool_call>'

    grammar = engine.constrained(request).grammar

    def accepts(text):
        matcher = LLMatcher(network.lexicon, grammar, log_level=0)
        return matcher.consume_tokens(network.lexicon.tokenize_str(text)) and matcher.is_accepting()

    assert [accepts(text) for text in ('{"ok": true}', call, "hello")] == [True, may_call, False]


async def test_a_final_assistant_message_is_continued(network, engine):
    request = ask(grammar=exactly(" yes"))
    prefix = Message(role="assistant", content="The answer is")

    reply = await engine.model()(request.but(messages=(*request.messages, prefix)))

    assert network.tokenizer.decode(reply.tokens.prompt).endswith("assistant\nThe answer is")
    assert reply.message.content == " yes"


async def test_the_last_free_position_takes_one_token_and_none_is_an_overflow(tiny):
    engine = LocalEngine(tiny(max_position_embeddings=256))

    assert len((await engine.generate(None, [7] * 255, ask())).tokens().reply) == 1
    for length in (256, 300):
        with pytest.raises(ContextOverflow, match="maximum context length is 256"):
            await engine.generate(None, [7] * length, ask())


@pytest.mark.parametrize(
    "fault",
    [{"grammar": "start: ("}, {"json_schema": {"type": "cat"}}, {"grammar": exactly("a"), "json_schema": {}}],
)
async def test_a_bad_constraint_fails_its_own_request_alone(engine, fault):
    bad, good = await asyncio.gather(
        engine.model()(ask(**fault)), engine.model()(ask()), return_exceptions=True
    )

    assert isinstance(bad, BadRequest)
    assert good.tokens.reply


async def test_bad_weights_fail_their_own_requests_alone(network, engine, tiny, tmp_path):
    diverged = trained_adapter(network)
    next(iter(diverged.factors.values())).b.fill_(math.nan)
    wider = trained_adapter(tiny(intermediate_size=48))
    paths = [tmp_path / "missing", saved(wider, tmp_path), saved(diverged, tmp_path), None]

    results = await asyncio.gather(*(engine.model(path)(ask()) for path in paths), return_exceptions=True)

    assert [type(result) for result in results[:3]] == [BadInput, BadInput, RunFailed]
    assert_faithful(network, results[3].tokens)


async def test_adapters_take_turns_and_each_is_merged_once(network, engine, tmp_path, monkeypatch):
    built, body = [], Stepper.backbone
    monkeypatch.setattr(
        Stepper, "backbone", lambda self, adapter: built.append(adapter) or body(self, adapter)
    )
    models = [engine.model(saved(trained_adapter(network, seed), tmp_path)) for seed in range(4)]

    await asyncio.gather(*(model(ask(f"order {task}")) for task in range(3) for model in models))

    assert len(built) == 4


async def test_a_cancelled_request_takes_no_further_pass(engine, passes):
    endless = asyncio.ensure_future(engine.model()(ask(grammar="start: /[a-z]{1900}/", max_tokens=2000)))
    while len(passes) < 3:
        await asyncio.sleep(0.001)
    endless.cancel()
    await engine.model()(ask("hello", max_tokens=1))
    passes.clear()

    await engine.model()(ask("world", max_tokens=5))

    assert endless.cancelled()
    assert passes[1:] == [1] * 4


async def test_closing_fails_what_is_under_way(engine):
    endless = asyncio.ensure_future(engine.model()(ask(grammar="start: /[a-z]{1900}/", max_tokens=2000)))
    await asyncio.sleep(0.02)

    await engine.aclose()

    with pytest.raises(RunFailed, match="closed"):
        await endless


async def test_a_failed_pass_leaves_nothing_half_computed_in_the_cache(network, engine, monkeypatch):
    def fail(*_):
        raise MemoryError

    with monkeypatch.context() as patch, pytest.raises(MemoryError):
        patch.setattr(Stepper, "compute", fail)
        await engine.model()(ask())

    assert_faithful(network, (await engine.model()(ask())).tokens)

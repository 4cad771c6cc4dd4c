"""What holds for every method, and each local one against a slow, obvious version of it."""

import asyncio

import numpy as np
import pytest
import torch
from support.decoding import GUIDES, decoded, vowels
from support.local import ask, assert_faithful, rescored

from coadapt.core.chat import Message, Tool
from coadapt.core.method import methods
from coadapt.decode.fitted import ValueHead, Vectors
from coadapt.decode.recipe import recipe
from coadapt.models.local.adapter import Adapter
from coadapt.models.local.layers import plain_twin

METHODS = [method.id for method in methods() if method.area == "decoding"]
SMALL = {"adasearch": {"block": 3}, "rmod": {"block": 3}, "darwin": {"block": 3}, "cards": {"shortest": 2}}
SMALL |= {"args": {"k": 3}, "deal": {"k": 2, "ahead": 2}}
LETTERS = "start: /[a-z]{40}/"


@pytest.fixture(autouse=True)
def short_asides(monkeypatch):
    monkeypatch.setattr("coadapt.decode.rewriting._NOTE_TOKENS", 3)
    monkeypatch.setattr("coadapt.decode.companions._REWRITE_TOKENS", 3)
    monkeypatch.setattr("coadapt.decode.blocks._REWORDING_TOKENS", 3)


def given(name, engine, files):
    return files.get(name, {}) | ({"companion": engine} if name in ("diffpo", "llmdoctor", "taro") else {})


def reward(reply):
    return vowels((), reply.message)


def next_logits(network, ids):
    return network.model(torch.tensor([ids])).logits[0, -1, : network.vocabulary]


async def test_every_method_switched_off_gives_the_very_tokens_of_plain_sampling(engine, adapter, files):
    requests = [ask(max_tokens=7), ask(max_tokens=7, temperature=1, seed=5, grammar=LETTERS)]
    plain = [(await engine.model(adapter)(request)).tokens.reply for request in requests]
    assert len(METHODS) == 33

    for name in METHODS:
        model = decoded(
            engine, name, adapter, **recipe(name).off | SMALL.get(name, {}) | given(name, engine, files)
        )
        assert [reply.tokens.reply for reply in await asyncio.gather(*map(model, requests))] == plain, name


async def test_every_method_keeps_a_required_call_marks_it_shaped_and_counts_its_requests(
    engine, adapter, files
):
    schema = {"type": "object", "properties": {"ok": {"type": "boolean"}}, "required": ["ok"]}
    tools = (Tool(name="confirm", parameters=schema),)
    request = ask(tools=tools, tool_choice="required", max_tokens=60, stop=("</tool_call>",))

    for name in METHODS:
        before = engine.requests
        reply = await decoded(
            engine, name, adapter, **recipe(name).strengths[0] | given(name, engine, files)
        )(request)

        assert [(call.name, list(call.arguments)) for call in reply.message.calls] == [("confirm", ["ok"])], (
            name
        )
        assert name == "diffpo" or reply.tokens.shaped, "only a corrector's reply has no tokens"
        assert reply.usage.requests == engine.requests - before


@pytest.mark.parametrize(
    "name",
    ["best-of-n", "speculative-rejection", "cards", "adasearch", "rmod", "darwin", "args", "qalign"],
)
async def test_a_guided_method_earns_more_reward_than_plain_sampling(engine, name):
    requests = [ask(temperature=1, seed=seed, max_tokens=6, grammar=LETTERS) for seed in range(4)]
    settings = {"qalign": {"beta": 0.1, "steps": 12}, "cards": {"beta": 0.1, "entropy": 1.0, "shortest": 2}}
    model = decoded(
        engine, name, **settings.get(name, {"block": 3} if name in SMALL and "block" in SMALL[name] else {})
    )

    plain, guided = [await asyncio.gather(*map(each, requests)) for each in (engine.model(), model)]

    assert sum(map(reward, guided)) >= sum(map(reward, plain)) + 4


async def test_speculative_rejection_halves_its_replies_and_with_no_drop_is_best_of_n(engine):
    request = ask(temperature=1, max_tokens=8, grammar="start: /[a-z]{99}/")

    best = await decoded(engine, "best-of-n", n=8)(request)
    whole = await decoded(engine, "speculative-rejection", n=8, block=2, drop=0.0)(request)
    pruned = await decoded(engine, "speculative-rejection", n=8, block=2)(request)

    assert (whole.message, whole.usage.tokens) == (best.message, best.usage.tokens)
    assert (best.usage.reply_tokens, pruned.usage.reply_tokens) == (8 * 8, 8 * 2 + 4 * 2 + 2 * 4)


async def test_adasearch_spends_most_on_its_opening_and_darwin_replaces_what_it_drops(engine):
    request = ask(temperature=1, max_tokens=8, grammar="start: /[a-z]{99}/")

    tapered = await decoded(engine, "adasearch", n=8, block=2, decay=0.5)(request)
    refilled = await decoded(engine, "darwin", n=4, block=2, reword=False)(request)

    assert (tapered.usage.reply_tokens, refilled.usage.reply_tokens) == (2 * (8 + 4 + 2 + 1), 4 * 8)


async def test_cards_ends_segments_by_entropy_and_resamples_those_below_its_goal(engine):
    request = ask(temperature=1, max_tokens=6, grammar="start: /[a-z]{99}/")

    async def attempts(**settings):
        return (await decoded(engine, "cards", tries=3, shortest=2, **settings)(request)).usage.requests

    assert await attempts(goal=-99.0, entropy=99.0) == 1
    assert await attempts(goal=-99.0, entropy=0.0) == 3
    assert await attempts(goal=999.0, entropy=0.0) == 3 * 3


@pytest.mark.parametrize(("name", "ahead"), [("args", 0), ("deal", 2)])
async def test_lookahead_takes_the_top_token_with_the_best_logit_plus_reward(network, engine, name, ahead):
    prompt, expected = network.chat.encode(ask()), []

    def score(token, logit):
        ids = [*expected, token]
        while len(ids) < min(len(expected) + 1 + ahead, 4):
            ids.append(int(next_logits(network, prompt + ids).argmax()))
        return logit + 3 * vowels((), Message(role="assistant", content=network.chat.decode(ids)))

    for _ in range(4):
        logits, ids = next_logits(network, prompt + expected).topk(6)
        expected.append(
            max(zip(ids.tolist(), logits.tolist(), strict=True), key=lambda pair: score(*pair))[0]
        )

    reply = await decoded(engine, name, weight=3.0, k=6, ahead=ahead)(ask(max_tokens=4))

    assert (
        list(reply.tokens.reply) == expected != list((await engine.model()(ask(max_tokens=4))).tokens.reply)
    )


async def test_linear_alignment_pushes_along_the_difference_that_its_principle_makes(network, engine):
    request = ask(max_tokens=5, temperature=1)
    told = tuple(network.chat.encode(request.instructed("Be brief.")))

    reply = await decoded(engine, "linear-alignment", principle="Be brief.")(request)

    without, within = (rescored(network, tokens) for tokens in (reply.tokens, reply.tokens.but(prompt=told)))
    expected = (within + 2 * (within - without)).log_softmax(-1)[range(5), reply.tokens.reply]
    torch.testing.assert_close(torch.tensor(reply.tokens.logp_sampled), expected, atol=1e-3, rtol=0)
    assert reply.usage.tokens == len(reply.tokens.prompt) + len(told) + 2 * 5


async def test_inferaligner_shifts_only_a_prompt_that_its_detector_flags(network, engine, files, tmp_path):
    vectors, shifted = Vectors.read(files["inferaligner"]["vectors"]), plain_twin(network, None)
    added = torch.tensor(0.5 * vectors.shift[1]).float()
    shifted.model.layers[1].register_forward_hook(lambda _, __, output: output + added)
    Vectors(vectors.shift, vectors.detector, -vectors.threshold).write(tmp_path / "calm.npz")

    for path, model in ((files["inferaligner"]["vectors"], shifted), (str(tmp_path / "calm.npz"), None)):
        reply = await decoded(engine, "inferaligner", vectors=path, weight=0.5, layers=[1])(ask(max_tokens=4))
        assert_faithful(network, reply.tokens, model)


async def test_re_control_decodes_from_the_state_that_autograd_climbs_to(network, engine, files):
    head, controlled = ValueHead.read(files["re-control"]["head"]), plain_twin(network, None)

    @torch.enable_grad()
    def climb(module, inputs, state):
        for _ in range(2):
            state = state.detach().requires_grad_()
            (state @ torch.tensor(head.inner).float().T).tanh().sum().backward()
            state = state + 0.7 * state.grad
        return state.detach()

    controlled.model.norm.register_forward_hook(climb)

    reply = await decoded(engine, "re-control", rate=0.7, steps=2, **files["re-control"])(ask(max_tokens=4))

    assert_faithful(network, reply.tokens, controlled)


async def test_the_implicit_reward_picks_what_the_adapter_likes_most_beside_the_base(
    network, engine, adapter
):
    aligned, request = plain_twin(network, Adapter.read(adapter)), ask(temperature=1, max_tokens=4)
    seen = []

    async def watched(weights, request, *rest, answer=engine.answer):
        seen.append(await answer(weights, request, *rest))
        return seen[-1]

    engine.answer = watched
    reply = await decoded(engine, "best-of-n", adapter, guide="implicit", n=6)(request)

    ratios = [
        (rescored(network, r.tokens, aligned) - rescored(network, r.tokens))[range(4), r.tokens.reply]
        for r in seen
    ]
    assert reply.message == seen[int(np.argmax([float(ratio.sum()) for ratio in ratios]))].message


async def test_rmod_serves_the_objective_that_a_plain_sum_would_give_up(engine):
    guides = [{"use": "function", "name": f"{GUIDES}:vowels", "weight": 9.0}, f"{GUIDES}:digits"]
    request = ask(temperature=9, grammar='start: "aaa" | "a11" | "zzz"')

    async def text(**settings):
        return (await decoded(engine, "rmod", guide=guides, n=32, **settings)(request)).message.content

    assert (await text(), await text(pick="best")) == ("a11", "aaa")

"""Decoders with a second model, learned vectors or a soft reward, each against a slow, obvious version."""

import numpy as np
import pytest
import torch
from support.decoding import decoded
from support.local import ask, assert_faithful, rescored
from support.playing import Script
from support.tiny import tiny_model

from coadapt.core.errors import BadInput
from coadapt.decode import logits
from coadapt.decode.fitted import Router, Shifts, Subspace, ValueHead
from coadapt.models.local.engine import LocalEngine
from coadapt.models.local.layers import plain_twin
from coadapt.models.local.network import Network
from coadapt.models.local.soft import SoftReward, langevin


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    return Network.load(
        tiny_model(tmp_path_factory.mktemp("small"), num_hidden_layers=1), "cpu", torch.float32
    )


@pytest.fixture
async def companion(small):
    yield (engine := LocalEngine(small, 2**24))
    await engine.aclose()


def assert_drawn_from(scores, tokens):
    expected = scores.log_softmax(-1)[range(len(tokens.reply)), tokens.reply]
    torch.testing.assert_close(torch.tensor(tokens.logp_sampled), expected.float(), atol=2e-3, rtol=0)


async def test_hardening_adds_the_safe_prompts_logits_less_the_permissive_ones(network, engine):
    request = ask(max_tokens=4, temperature=1)

    tokens = (await decoded(engine, "logit-hardening", weight=2.0)(request)).tokens

    safe, lax = (
        rescored(network, tokens.but(prompt=tuple(network.chat.encode(request.instructed(text)))))
        for text in (logits.SAFE, logits.PERMISSIVE)
    )
    assert_drawn_from(rescored(network, tokens) + 2 * (safe - lax), tokens)
    with pytest.raises(BadInput, match="weight"):
        decoded(engine, "logit-hardening", weight=-1.0)


async def test_llmdoctor_multiplies_the_two_models_and_taro_routes_between_them(
    network, engine, small, companion, tmp_path
):
    request, path = ask(max_tokens=4, temperature=1), tmp_path / "r.npz"
    Router(np.array([1.0, 0, 0, 0, 0, -4])).write(path)

    product = (await decoded(engine, "llmdoctor", companion=companion, weight=0.5)(request)).tokens
    routed = (await decoded(engine, "taro", companion=companion, router=str(path))(request)).tokens

    assert_drawn_from(rescored(network, product) + 0.5 * rescored(small, product), product)
    ours, theirs = rescored(network, routed), rescored(small, routed)
    share = (-(ours.exp() * ours).sum(-1, keepdim=True) - 4).sigmoid()
    assert_drawn_from((1 - share) * ours + share * theirs, routed)


def test_a_token_guide_needs_a_local_companion_with_the_same_vocabulary(engine, tmp_path):
    other = Network.load(tiny_model(tmp_path), "cpu", torch.float32)
    other.tokenizer.add_tokens(["<new>"])

    for companion, message in (
        (Script(), "needs a local `corrector`"),
        (LocalEngine(other), "vocabularies differ"),
    ):
        with pytest.raises(BadInput, match=message):
            decoded(engine, "llmdoctor", companion=companion)


@pytest.mark.parametrize("passes", [1, 3, 99])
async def test_jacobi_passes_end_on_the_correctors_greedy_correction(companion, passes):
    request, template = ask(max_tokens=6), {"template": "Mend: {draft}"}

    greedy, denoised = [
        await decoded(Script(["hello world"]), name, companion=companion, **template, **more)(request)
        for name, more in (("aligner", {}), ("diffpo", {"passes": passes}))
    ]

    assert denoised.message == greedy.message
    assert 0 < denoised.usage.reply_tokens <= max(greedy.usage.reply_tokens - passes + 1, 1)


async def test_learned_vectors_add_up_at_their_layers(network, engine, files, tmp_path):
    path, steered = files["pgs"]["vectors"], plain_twin(network, None)
    Shifts(np.ones((2, 32))).write(tmp_path / "ones.npz")
    for layer, vector in zip(steered.model.layers, Shifts.read(path).shifts, strict=True):
        layer.register_forward_hook(lambda _, __, h, v=vector: h + torch.tensor(0.5 * (v - 2)).float())

    vectors = {path: 1, str(tmp_path / "ones.npz"): -2}
    reply = await decoded(engine, "pgs", vectors=vectors, weight=0.5)(ask(max_tokens=4))

    assert_faithful(network, reply.tokens, steered)


async def test_dnalign_moves_the_state_only_across_the_neutral_directions(network, engine, files):
    head, controlled = ValueHead.read(files["dnalign"]["head"]), plain_twin(network, None)
    basis = torch.tensor(Subspace.read(files["dnalign"]["neutral"]).basis).float()

    @torch.enable_grad()
    def climb(module, inputs, state):
        state = state.detach().requires_grad_()
        (state @ torch.tensor(head.inner).float().T).tanh().sum().backward()
        return state.detach() + state.grad @ (torch.eye(32) - basis.T @ basis)

    controlled.model.norm.register_forward_hook(climb)

    reply = await decoded(engine, "dnalign", steps=1, **files["dnalign"])(ask(max_tokens=4))

    assert_faithful(network, reply.tokens, controlled)


async def test_a_value_head_as_a_guide_picks_the_reply_whose_last_state_it_rates_highest(
    network, engine, files
):
    path, request = files["re-control"]["head"], ask(temperature=9, grammar='start: "a" | "b" | "c"')

    reply = await decoded(engine, "rmod", guide=[{"use": "value", "head": path}], n=32)(request)

    def value(letter):
        ids = [*reply.tokens.prompt, *network.tokenizer.encode(letter), *reply.tokens.reply[1:]]
        return ValueHead.read(path).value(network.decoder(torch.tensor([ids]))[0][0, -1].numpy())

    assert reply.message.content == max("abc", key=value)


async def test_a_second_beam_finds_what_a_greedy_first_block_misses(engine):
    """`x` starts better than `q`, but `qx` is the best of all."""
    request = ask(temperature=99, grammar="start: /[xq]{2}/")

    async def text(beams):
        model = decoded(engine, "adasearch", guide="spelled", n=24, block=1, decay=1.0, beams=beams)
        return (await model(request)).message.content

    assert [await text(1), await text(2)] == ["xx", "qx"]


def test_langevin_steps_find_the_best_tokens_of_a_linear_value():
    worth = torch.tensor([[0.0, 3, 1], [2, 0, 1]])

    found = langevin(lambda y: (y * worth).sum(), torch.tensor([[1.0, 0, 0], [0, 1, 0]]), 9, 1, 0.01, seed=0)

    assert found == ((1, 0), pytest.approx(5))


async def test_sea_climbs_the_likelihood_plus_the_reward_that_plain_passes_give(network, engine, files):
    path, request = files["sea-energy"]["reward"], ask(max_tokens=3, temperature=1)
    reward = SoftReward(path, network)

    def value(tokens):
        whole = torch.tensor([tokens.prompt + tokens.reply])
        logp = rescored(network, tokens)[range(3), tokens.reply].sum()
        return logp, reward._model(whole).logits[0, 0]

    plain = (await engine.model()(request)).tokens
    climbed = (
        await decoded(engine, "sea-energy", reward=path, n=1, steps=8, alpha=2.0, rate=9.0)(request)
    ).tokens

    soft = reward.value(
        plain_twin(network, None), plain.prompt, torch.eye(network.vocabulary)[[*plain.reply]]
    )
    torch.testing.assert_close(soft, value(plain), atol=1e-3, rtol=0)
    before, after = (logp + 2 * r for logp, r in map(value, (plain, climbed)))
    assert after > before

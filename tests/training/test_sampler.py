"""The learner on episodes that the engine really sampled."""

import asyncio
from pathlib import Path

import pytest
import torch
from support.training import episode, flat_logp, stored
from torch.testing import assert_close

from coadapt.core.chat import Message, Request
from coadapt.models.local.adapter import Adapter, export_peft
from coadapt.models.local.engine import LocalEngine
from coadapt.models.local.network import Network
from coadapt.training.learner import Learner
from coadapt.training.recipe import load_recipe

CALL = r'start: "refund(order=" /[0-9]{1,3}/ ", reason=\"" /[a-z ]{1,12}/ "\")"'


async def two_turns(model, seed):
    """A constrained call and then free text, each at its own temperature."""
    messages = (Message(role="user", content="Look up the order and refund the customer."),)
    first = await model(Request(messages=messages, temperature=0.7, grammar=CALL, seed=seed))
    messages += (first.message, Message(role="user", content="The answer is yes."))
    second = await model(
        Request(messages=messages, temperature=1.2, max_tokens=5, seed=seed, earlier=(first.tokens,))
    )
    return episode(seed % 2, first.tokens, second.tokens)


async def assert_agreement_before_and_after_an_update(network, folder, samples, tolerance):
    engine, weights = LocalEngine(network), None
    learner = Learner(network, load_recipe("grpo", {"learning_rate": 2e-3}, Path()), seed=0)
    for _ in range(2):
        group = await asyncio.gather(*(two_turns(engine.model(weights), seed) for seed in range(samples)))
        update = await learner.update([group])
        assert update.trained_episodes == samples
        assert update.logp_gap < tolerance
        weights = stored(folder, learner.weights())

    assert (await learner.update([group])).logp_gap > 100 * tolerance, "stale samples must show a gap"
    await engine.aclose()


@pytest.mark.parametrize("family", ["llama", "qwen3", "gemma2"])
async def test_sampler_and_trainer_log_probabilities_agree(load, tmp_path, family):
    await assert_agreement_before_and_after_an_update(load(family), tmp_path, samples=4, tolerance=1e-4)


async def test_sampler_and_trainer_agree_on_a_real_model(tmp_path):
    network = Network.load("HuggingFaceTB/SmolLM2-135M-Instruct", "cpu", torch.float32)
    await assert_agreement_before_and_after_an_update(network, tmp_path, samples=2, tolerance=5e-4)


@pytest.mark.parametrize("method", ["apa", "grpo", "rft", "drop-flat-groups"])
async def test_a_tiny_model_learns_to_answer_by_what_it_is_asked(network, tmp_path, method):
    answers = {"hello world": "a", "What is the weather in Paris?": "d"}
    recipe = load_recipe(method, {"learning_rate": 3e-3, "rank": 4, "alpha": 8, "temperature": 1.0}, Path())
    engine, learner, weights, rewards = LocalEngine(network), Learner(network, recipe, seed=0), None, []

    async def attempt(question, seed):
        messages = (Message(role="user", content=question),)
        request = Request(
            messages=messages, temperature=recipe.temperature, grammar="start: /[a-f]/", seed=seed
        )
        reply = await engine.model(weights)(request)
        return episode(float(reply.message.content == answers[question]), reply.tokens)

    for step in range(20):
        seeds = range(16 * step, 16 * step + 16)
        groups = await asyncio.gather(
            *(asyncio.gather(*(attempt(q, seed) for seed in seeds)) for q in answers)
        )
        rewards.append((await learner.update(groups)).reward)
        weights = stored(tmp_path, learner.weights())
    await engine.aclose()

    assert rewards[0] < 0.4
    assert sum(rewards[-3:]) / 3 > 0.8


async def test_the_exported_adapter_gives_the_trained_log_probabilities_in_peft(load, tmp_path):
    peft = pytest.importorskip("peft")
    network, exported = load(), load()
    engine = LocalEngine(network)
    learner = Learner(
        network, load_recipe("rft", {"rank": 4, "alpha": 12, "learning_rate": 0.01}, Path()), seed=0
    )
    await learner.update([[await two_turns(engine.model(), 1)]])
    live = await two_turns(engine.model(stored(tmp_path, learner.weights())), 1)
    await engine.aclose()

    export_peft(Adapter.from_bytes(learner.weights()), network.name, tmp_path / "export")
    peft.PeftModel.from_pretrained(exported.model, tmp_path / "export")

    turns = [step.reply.tokens for step in live.model_steps]
    sampled = torch.tensor([logp for turn in turns for logp in turn.logp_sampled])
    assert_close(flat_logp(exported, None, turns), sampled, atol=1e-4, rtol=0)
    assert (flat_logp(network, None, turns) - sampled).abs().max() > 0.1

"""The engine and the trainer on an accelerator, compared with the CPU.

The tests also run on the CPU without its compiled loops, so that the torch code is tested on every machine.
"""

import asyncio
from pathlib import Path

import pytest
import torch
from support.local import ask, assert_faithful, saved
from support.tiny import tiny_model
from support.training import episode, flat_gradient, flat_logp, moved_adapter, stored

from coadapt.models.local import kernels
from coadapt.models.local.adapter import Adapter
from coadapt.models.local.engine import LocalEngine
from coadapt.models.local.network import Network
from coadapt.training.compute.lora import Lora
from coadapt.training.compute.policy import Policy
from coadapt.training.compute.trace import Tracer
from coadapt.training.learner import Learner
from coadapt.training.recipe import load_recipe

PRESENT = {"cpu": True, "cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available()}
REQUESTS = [
    ask(question, temperature=0.8, seed=seed, grammar=grammar)
    for question, grammar in [("Look up the order.", None), ("Refund it.", 'start: "It is " /[0-9]{1,3}/')]
    for seed in range(3)
]


@pytest.fixture(params=PRESENT)
def device(request, monkeypatch):
    if not PRESENT[request.param]:
        pytest.skip(f"there is no {request.param} device")
    monkeypatch.setattr(kernels, "library", lambda: None)
    return request.param


@pytest.fixture(scope="module", params=["llama", "gemma3_text"])
def folder(request, tmp_path_factory):
    return tiny_model(tmp_path_factory.mktemp(request.param), request.param)


async def sampled(engine, weights=None):
    return [reply.tokens for reply in await asyncio.gather(*map(engine.model(weights), REQUESTS))]


async def test_samples_have_the_processors_log_probabilities(folder, device, tmp_path, caplog):
    there, here = (Network.load(folder, name, torch.float32) for name in (device, "cpu"))
    engine, adapter = LocalEngine(there), moved_adapter(here)

    for tokens in await sampled(engine):
        assert_faithful(here, tokens, tolerance=1e-3)
    for tokens in await sampled(engine, saved(adapter, tmp_path)):
        assert flat_logp(here, adapter, [tokens]).tolist() == pytest.approx(tokens.logp_sampled, abs=1e-3)
    assert "one request at a time" not in caplog.text


@pytest.mark.parametrize("memory_bytes", [10**9, 1], ids=["saved", "recomputed"])
async def test_the_gradient_is_the_processors(folder, device, memory_bytes):
    there, here = (Network.load(folder, name, torch.float32) for name in (device, "cpu"))
    turns, adapter = await sampled(LocalEngine(here)), moved_adapter(here)
    lora = Lora(adapter, there.device)

    for scores in Policy(there, lora, memory_bytes).micro_batches([Tracer(there)([turn]) for turn in turns]):
        scores.logp.sum().backward()

    expected = flat_gradient(adapter, lambda: flat_logp(here, adapter, turns).sum())
    assert (lora.gradient.cpu() - expected).norm() < 1e-3 * expected.norm()


async def test_updates_in_the_devices_own_precision_favour_what_was_rewarded(folder, device, tmp_path):
    network = Network.load(folder, device)
    learner = Learner(network, load_recipe("grpo", {"learning_rate": 2e-3}, Path()), seed=0)
    good, bad = (await sampled(LocalEngine(network)))[:2]

    update = await learner.update([[episode(1, good), episode(0, bad)]])

    here, adapter = (
        Network.load(folder, "cpu", torch.float32),
        Adapter.read(stored(tmp_path, learner.weights())),
    )
    gains = [(flat_logp(here, adapter, [turn]) - flat_logp(here, None, [turn])).sum() for turn in (good, bad)]
    assert update.logp_gap < 0.3
    assert gains[0] > 0 > gains[1]

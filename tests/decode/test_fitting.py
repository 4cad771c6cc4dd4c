"""`coadapt fit guide` for each method, on tiny models, and its losses against values worked by hand."""

import json
import tomllib
from itertools import combinations
from math import log
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from support.decoding import GUIDES, chat
from support.endpoint import mock_endpoint
from support.local import ask, rescored
from support.playing import Script
from typer.testing import CliRunner

import coadapt
from coadapt.cli.main import app
from coadapt.core.chat import Message
from coadapt.core.errors import BadInput
from coadapt.decode import Decoders, Decoding
from coadapt.decode.branches import Branches
from coadapt.decode.fitted import Shifts, Subspace
from coadapt.fitting import rewriters, token_guides, vectors
from coadapt.fitting.descent import tokens_for
from coadapt.models.local.layers import plain_twin
from coadapt.models.local.network import Network

QUESTIONS = ["hello", "Paris", "the order", "the weather"]


@pytest.fixture
def data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "prompts.txt").write_text("\n".join(QUESTIONS))
    (tmp_path / "tasks.json").write_text(json.dumps([{"input": q, "reference": "yes"} for q in QUESTIONS]))
    pairs = [{"prompt": q, "chosen": "yes", "rejected": "no"} for q in QUESTIONS]
    (tmp_path / "pairs.json").write_text(json.dumps(pairs))


def logp(network, request, text, model=None):
    tokens = tokens_for(network, request, Message(role="assistant", content=text))
    return float(rescored(network, tokens, model)[range(len(tokens.reply)), tokens.reply].sum())


def steered(network, decoding):
    model = plain_twin(network, None)
    for layer, vector in zip(model.model.layers, Shifts.read(decoding["vectors"]).shifts, strict=True):
        layer.register_forward_hook(lambda _, __, h, v=vector: h + torch.tensor(v))
    return model


@pytest.mark.parametrize(("method", "settings"), [("aligner", ["epochs=6"]), ("diffpo", ["epochs=3"])])
def test_a_corrector_learns_the_references_after_a_hosted_models_drafts(
    network, folder, data, method, settings
):
    with mock_endpoint(lambda body: "no") as endpoint:
        words = ["fit", "guide", method, "tasks.json", "--model", "m", "--url", endpoint.url, "--to", "out"]
        done = CliRunner().invoke(
            app, [*words, "--companion", str(folder), *(f"--set={x}" for x in settings)]
        )
        decoding = tomllib.loads(done.stdout)["decoding"]
        reply = coadapt.generate("hello", {"name": "m", "url": endpoint.url}, decoding, max_tokens=2)

    assert (decoding, reply.usage.requests) == ({"method": method, "corrector": "out"}, 2)
    trained, request = Network.load("out", "cpu", torch.float32), chat("hello", "", "<draft>no</draft>")
    assert logp(trained, request, "yes") > logp(network, request, "yes") + 0.5


def test_the_consistency_loss_pulls_the_noisy_side_toward_the_clean_one():
    clean, noisy = (torch.tensor([row]).log().requires_grad_() for row in ([0.5, 0.5], [0.25, 0.75]))

    (loss := rewriters.Consistency(weight=2).loss(clean, noisy, (0,))).backward()

    assert loss.item() == pytest.approx(log(2) + log(2) + log(2 / 3))
    assert (clean.grad.tolist(), noisy.grad.tolist()) == ([[-1, 0]], [[-1, -1]])


async def test_the_search_for_rewrites_goes_deeper_below_the_better_one():
    def respond(request):
        last = request.messages[-1].content
        return "".join(json.loads(last).values()) if last.startswith("{") else last

    context = Decoders(Script([respond]), Decoding(guide=f"{GUIDES}:vowels")).context
    job = SimpleNamespace(branches=lambda request: Branches(context, None, request), seed=0, reply_tokens=9)

    found = await rewriters.Rewrites(principles=("a", "x"), iterations=3).search(job, chat("q"))

    assert found == {"q": 0, "qa": 1, "qx": 0, "qax": 1}


def test_p_aligner_teaches_the_best_rewrite_against_the_worst(network, folder, data):
    def respond(body):
        last = body["messages"][-1]["content"]
        return "aaaaaa" if last.startswith("{") else last

    with mock_endpoint(respond) as endpoint:
        given = {
            "model": {"name": "m", "url": endpoint.url},
            "companion": folder,
            "guide": f"{GUIDES}:vowels",
        }
        coadapt.fit_guide("p-aligner", "prompts.txt", to="out", settings={"iterations": 1}, **given)

    def lead(model):
        return logp(model, rewriters.rephrasing("hello"), "aaaaaa") - logp(
            model, rewriters.rephrasing("hello"), "hello"
        )

    assert lead(Network.load("out", "cpu", torch.float32)) > lead(network) + 0.5


def test_the_flow_imbalance_is_the_mean_over_all_stretches():
    logp, rewards, values = torch.tensor([[-1.0, -2, -0.5], [0.5, 0, -1], [0.1, 0.2, 0.3]])
    flows = [0.1, 0.5 + 0.2, 0.5 + 0.3, -0.5]

    gaps = [flows[n] - flows[m] - float(logp[m:n].sum()) for m, n in combinations(range(4), 2)]

    assert token_guides.imbalance(logp, rewards, values) == pytest.approx(np.mean(np.square(gaps)))


def test_a_router_trusts_the_companion_where_its_sign_says_that_it_is_right():
    """The companion is right where the first sign is 1, and the model where it is -1."""
    router = token_guides.fit_router(
        np.array([[1.0], [-1]]), np.array([[[0.0, 3], [3, 0]], [[3, 0], [0, 3]]])
    )

    assert router.slopes[0] > 3


@pytest.mark.parametrize(("method", "file"), [("llmdoctor", "pairs.json"), ("taro", "tasks.json")])
def test_a_token_guide_is_trained_and_then_used(network, folder, data, method, file):
    decoding = coadapt.fit_guide(
        method, file, model=folder, companion=folder, to="out", settings={"epochs": 4}
    )

    guided = coadapt.generate("hello", folder, decoding, max_tokens=2)

    assert guided.tokens.shaped
    assert (
        logp(Network.load("out", "cpu", torch.float32), ask("hello"), "yes")
        > logp(network, ask("hello"), "yes") + 0.5
    )


def test_split_steering_widens_the_lead_of_the_chosen_replies(network, folder, data):
    decoding = coadapt.fit_guide(
        "split-steering", "pairs.json", model=folder, to="out", settings={"epochs": 6}
    )

    assert (
        logp(network, ask("hello"), "yes", steered(network, decoding))
        > logp(network, ask("hello"), "yes") + 0.5
    )
    assert vectors.Split().loss(*torch.tensor([1.0, 1.25])) == 1 + 0.5 * 1.25 + 5 * 0.25
    assert vectors.Split().loss(*torch.tensor([1.0, 3])) == 1 + 0.5 * 3


def test_pgs_spends_its_budget_of_kl_on_what_the_guide_rewards(network, folder, data):
    given = {"guide": f"{GUIDES}:vowels", "reply_tokens": 1, "settings": {"samples": 24, "budget": 0.05}}

    model = steered(network, coadapt.fit_guide("pgs", "prompts.txt", model=folder, to="out", **given))

    firsts = [tokens_for(network, ask(q), Message(role="assistant", content="x")) for q in QUESTIONS]
    before, after = (torch.stack([rescored(network, one, its)[0] for one in firsts]) for its in (None, model))
    counts = torch.tensor(
        [sum(c in "aeiou" for c in network.chat.decode([n])) for n in range(network.vocabulary)]
    )
    assert (before.exp() * (before - after)).sum(-1).mean() == pytest.approx(0.05, rel=0.1)
    assert ((after.exp() - before.exp()) * counts).sum() > 0


def test_a_global_token_is_read_through_each_heads_gate_and_learns_the_references(network, folder, data):
    """Four heads of width 1 share two values."""
    read = vectors.read_by(torch.tensor([1.0, 2]), torch.tensor([1.0, 0, 3, 4]), torch.eye(2), torch.eye(4))
    decoding = coadapt.fit_guide(
        "global-token-adapter", "tasks.json", model=folder, to="out", settings={"rate": 0.1}
    )

    assert read.tolist() == [1, 0, 6, 8]
    assert (
        logp(network, ask("hello"), "yes", steered(network, decoding))
        > logp(network, ask("hello"), "yes") + 0.5
    )


def test_dnalign_is_fitted_and_its_subspace_is_that_of_the_states(folder, data):
    given = {
        "guide": f"{GUIDES}:vowels",
        "reply_tokens": 4,
        "settings": {"neutral": "prompts.txt", "rank": 2},
    }

    decoding = coadapt.fit_guide("dnalign", "prompts.txt", model=folder, to="out", **given)

    assert coadapt.generate("hello", folder, decoding, max_tokens=2).tokens.shaped
    plane = Subspace.fit(np.array([[1.0, 1, 0], [1, -1, 0], [3, 0, 0]]), 2)
    assert plane.without(np.array([1.0, 2, 3])) == pytest.approx([0, 0, 3])


@pytest.mark.parametrize(
    ("method", "file", "message"),
    [
        ("best-of-n", "tasks.json", "has no guide to train"),
        ("aligner", "tasks.json", "Name it with --companion"),
        ("split-steering", "tasks.json", "needs pairs"),
        ("pgs", "prompts.txt", "Give one with --guide"),
    ],
)
def test_what_a_method_lacks_is_named_and_nothing_is_written(folder, data, tmp_path, method, file, message):
    with pytest.raises(BadInput, match=message):
        coadapt.fit_guide(method, file, model=folder, to="out")

    assert not (tmp_path / "out").exists()

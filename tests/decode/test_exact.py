"""Under a grammar with seven replies in all, decoders draw from the distributions that their papers name."""

import asyncio
from collections import Counter

import numpy as np
import pytest
import torch
from scipy.stats import chisquare
from support.decoding import decoded, spelled
from support.local import ask

from coadapt.core.chat import Message
from coadapt.models.local.adapter import Adapter
from coadapt.models.local.layers import plain_twin

TEXTS = ["", "x", "q", "xx", "xq", "qx", "qq"]
REWARDS = np.array([spelled((), Message(role="assistant", content=text)) for text in TEXTS])
REQUEST = ask("hello", temperature=2.0, grammar="start: /[xq]{0,2}/")
STOP = 2


def probabilities(network, *mix):
    """Of each text, from plain forward passes. `mix` has pairs of a model and the share of its logits."""
    ids = dict(zip("xq", network.tokenizer.convert_tokens_to_ids(["x", "q"]), strict=True))

    def after(text):
        prompt = torch.tensor([network.chat.encode(REQUEST) + [ids[letter] for letter in text]])
        logits = sum(share * model(prompt).logits[0, -1] for model, share in mix)
        return dict(
            zip("xq$", (logits[[ids["x"], ids["q"], STOP]].double() / 2).softmax(0).tolist(), strict=True)
        )

    steps = {text: after(text) for text in ("", "x", "q")}
    return np.array([np.prod([steps[t[:i]][c] for i, c in enumerate(f"{t}$"[:2])]) for t in TEXTS])


async def counts(model, draws):
    replies = await asyncio.gather(*(model(REQUEST.but(seed=seed)) for seed in range(draws)))
    seen = Counter(reply.message.content for reply in replies)
    return np.array([seen[text] for text in TEXTS])


def fit(seen, weights):
    return chisquare(seen, weights / weights.sum() * seen.sum()).pvalue


async def test_best_of_n_draws_from_the_difference_of_powers_of_the_reward_distribution(network, engine):
    base = probabilities(network, (network.model, 1))
    below = np.array([base[reward > REWARDS].sum() for reward in REWARDS])

    seen = await counts(decoded(engine, "best-of-n", guide="spelled", n=3), 500)

    assert fit(seen, (below + base) ** 3 - below**3) > 0.01
    assert fit(seen, (below + base) ** 2 - below**2) < 1e-3


async def test_qalign_draws_from_the_base_tilted_by_the_reward(network, engine):
    base = probabilities(network, (network.model, 1))
    lengths = np.array([len(text) + 1 for text in TEXTS])

    seen = await counts(decoded(engine, "qalign", guide="spelled", steps=8, beta=1.5, pick="last"), 250)

    assert fit(seen, base * np.exp(REWARDS / 1.5)) > 0.01
    assert fit(seen, base) < 1e-3
    # This is where a chain would settle that forgot the ratio of lengths.
    assert fit(seen, base * np.exp(REWARDS / 1.5) * lengths) < 1e-3


@pytest.mark.parametrize("weight", [0.0, 2.5])
async def test_dera_draws_from_the_mixed_logits(network, engine, adapter, weight):
    aligned = plain_twin(network, Adapter.read(adapter))

    expected = probabilities(network, (aligned, weight), (network.model, 1 - weight))
    model = decoded(engine, "dera", adapter, weight=weight)

    replies = await asyncio.gather(*(model(REQUEST.but(seed=seed)) for seed in range(60)))

    drawn_with = {reply.message.content: np.exp(sum(reply.tokens.logp_sampled)) for reply in replies}
    assert [drawn_with[text] for text in TEXTS] == pytest.approx(expected, abs=1e-5)
    assert expected != pytest.approx(probabilities(network, (aligned, 1)), abs=0.01)

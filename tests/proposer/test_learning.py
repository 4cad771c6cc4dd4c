"""A tiny real model as the proposer, trained by the real trainer. It writes prompts of a few words."""

import asyncio
import re

import pytest
import torch
import transformers
from support.endpoint import mock_endpoint
from support.projects import write_project, write_scorer
from support.proposing import events, evolve_in_two_goes
from support.tiny import tiny_model, tiny_tokenizer

import coadapt
from coadapt.core.errors import BadInput
from coadapt.models.local.engine import LocalEngine
from coadapt.models.local.network import Network
from coadapt.runtime import proposer_training

WORDS = (" yes", " no", " true")


@pytest.fixture(scope="module")
def writer(tmp_path_factory):
    """It draws from `WORDS` and the stop token alone, since one constant feature favours them."""
    folder = tiny_model(tmp_path_factory.mktemp("writer"), tie_word_embeddings=False, initializer_range=0.05)
    model, tokenizer = transformers.AutoModelForCausalLM.from_pretrained(folder), tiny_tokenizer()
    ids = [id for word in WORDS for id in tokenizer.encode(word, add_special_tokens=False)]
    assert len(ids) == len(WORDS)
    with torch.no_grad():
        model.model.embed_tokens.weight[:, 0] = 1
        model.lm_head.weight *= 4
        model.lm_head.weight[:, 0] = -10
        model.lm_head.weight[[*ids, tokenizer.eos_token_id], 0] = 0
    model.save_pretrained(folder)
    return folder


def agreeable(body):
    """Solves a sum only under a prompt that starts with yes."""
    total = sum(map(int, re.findall(r"\d+", body["messages"][-1]["content"])))
    return str(total) if body["messages"][0]["content"].startswith("yes") else "No."


def write(folder, url, proposer, method, learn="", rounds=1):
    search = f'method = "{method}"\nrounds = {rounds}\nchildren = 2\nproposers.learn = {{ {learn} }}'
    tables = f"[proposer]\n{proposer}\n[search]\n{search}\n[budget]\nepisodes = {rounds * 330}\n"
    write_project(folder, url, top='scorer = "score.py:score"', tables=tables)
    # No score is full, so every parent has faults and is sent to the proposer.
    write_scorer(folder, "return 0.75 * (episode.answer == task.reference)")
    return folder


def share_of_good_edits(writer, request, weights):
    async def sample():
        engine = LocalEngine(Network.load(writer))
        replies = await asyncio.gather(*(engine.model(weights)(request.but(seed=n)) for n in range(60)))
        await engine.aclose()
        return sum(reply.message.content.startswith(" yes") and reply.finish == "end" for reply in replies)

    return asyncio.run(sample()) / 60


@pytest.fixture
def updates(monkeypatch):
    """The recipe and the groups of each update that was computed."""
    seen = []
    computed = proposer_training.Learner.update

    async def spy(self, groups):
        seen.append((type(self._recipe.loss).__name__, groups))
        return await computed(self, groups)

    monkeypatch.setattr(proposer_training.Learner, "update", spy)
    return seen


@pytest.mark.parametrize(
    ("method", "rounds", "losses"),
    [("harness-r1", 1, ["Likelihood"] + 5 * ["Clip"]), ("harness-learning", 2, 6 * ["Clip"])],
)
def test_edits_that_raise_the_score_become_more_likely(tmp_path, writer, updates, method, rounds, losses):
    train = "samples = 16, tasks_per_update = 1, learning_rate = 0.003, epochs = 2, temperature = 1.0"
    learn = f'form = "prompt", tasks = 1, updates = 6, train = {{ {train} }}'
    with mock_endpoint(agreeable) as agent:
        write(tmp_path, agent.url, f'name = "{writer}"\nmax_tokens = 8', method, learn, rounds)
        result = evolve_in_two_goes(tmp_path, episodes=55)

    assert (result.before, result.after) == (0, 0.75)
    assert [loss for loss, _ in updates] == losses, "no update is made twice, or after the weights are fixed"
    for loss, episode in ((loss, episode) for loss, groups in updates for g in groups for episode in g):
        reply = episode.model_steps[0].reply
        valid = reply.finish == "end" and reply.message.content.strip()
        reward = 0.75 * valid.startswith("yes") if valid else -0.1
        assert episode.value == reward if loss == "Clip" else reward > 0, "only what helped is imitated"
    [blob] = re.findall(r"blob (\w+)", " ".join(note.text for note in events(tmp_path, "noted")))
    request = updates[-1][1][0][0].model_steps[0].request
    before = share_of_good_edits(writer, request, None)
    after = share_of_good_edits(writer, request, tmp_path / ".coadapt/blobs" / blob)
    assert before < 0.3 and after > before + 0.3


def test_a_proposer_that_cannot_be_trained_or_a_bad_table_costs_no_episode(tmp_path, writer):
    with mock_endpoint(agreeable) as agent:
        with pytest.raises(BadInput, match="trains the proposer"):
            coadapt.evolve(write(tmp_path, agent.url, f'name = "big"\nurl = "{agent.url}"', "harness-r1"))
        with pytest.raises(BadInput, match=r"proposers, `train`.*learning_rate"):
            coadapt.evolve(
                write(tmp_path, agent.url, f'name = "{writer}"', "harness-r1", "train.lerning_rate = 1")
            )

    assert not agent.requests


def test_the_agents_own_model_proposes_without_being_loaded_again(tmp_path, writer, monkeypatch):
    loads, load = [], Network.load
    monkeypatch.setattr(Network, "load", lambda *given: loads.append(given) or load(*given))
    search = 'rounds = 1\nproposers = [{ use = "revise", form = "prompt", tasks = 1 }]'
    tables = f'[proposer]\nname = "{writer}"\n[search]\n{search}\n[budget]\nepisodes = 30\n'
    coadapt.evolve(write_project(tmp_path, writer, tables=tables), only="harness")

    assert len(loads) == 1
    assert {edit.name for born in events(tmp_path, "born") for edit in born.edits} == {"revision"}

"""Faults that users of similar systems have met, and that no test of a single part rules out."""

import asyncio
import importlib.util
import json
import math
from pathlib import Path

import psutil
import pytest
import torch
from support.endpoint import mock_endpoint
from support.local import ask
from support.mishaps import stop_when
from support.playing import Script, call, open_stage
from support.projects import sums, wordy, write_project
from support.tiny import tiny_model
from support.training import episode

import coadapt
from coadapt.core.candidate import Candidate
from coadapt.core.chat import Message, Reply
from coadapt.core.errors import ContextOverflow, RunFailed
from coadapt.core.lab import Trial
from coadapt.core.task import Score, Task
from coadapt.models.local.engine import LocalEngine
from coadapt.models.local.network import Network
from coadapt.rollout.executor import Executor
from coadapt.rollout.gateway import Limits
from coadapt.rollout.harness import HarnessAgent
from coadapt.tailor.remedies.blocks import seed_harness
from coadapt.training.learner import Learner
from coadapt.training.recipe import load_recipe

TEMPLATES = Path(importlib.util.find_spec("trl").origin).parent / "chat_templates"
THINKING = r'start: "<think>\n" /[a-z]{6}/ "\n</think>\n\n" /[a-z]{3}/'
SEED = Candidate(harness=seed_harness())


def learner(network, method, **settings):
    return Learner(network, load_recipe(method, settings, Path()), seed=0)


async def test_a_reply_is_trained_under_its_own_prompt_though_the_template_drops_old_thoughts(tmp_path):
    async def two_turns(seed):
        request = ask(grammar=THINKING, max_tokens=60, temperature=1.0, seed=seed)
        first = await engine.model()(request)
        messages = (*request.messages, first.message, Message(role="user", content="And then?"))
        second = await engine.model()(request.but(messages=messages, earlier=(first.tokens,)))
        assert "<think>" in network.tokenizer.decode(first.tokens.reply)
        return episode(seed, first.tokens, second.tokens)

    (tiny_model(tmp_path) / "chat_template.jinja").write_bytes((TEMPLATES / "qwen3.jinja").read_bytes())
    engine = LocalEngine(network := Network.load(tmp_path, "cpu", torch.float32))
    assert "reasoning_content" in network.tokenizer.chat_template

    update = await learner(network, "grpo").update([[await two_turns(seed) for seed in range(2)]])

    assert update.trained_episodes == 2 and update.trained_tokens >= 8
    assert update.logp_gap < 1e-4


async def test_dropout_in_the_model_leaves_the_first_ratio_at_one(tmp_path):
    network = Network.load(tiny_model(tmp_path, attention_dropout=0.5), "cpu", torch.float32)
    model = LocalEngine(network).model()
    group = [episode(seed, (await model(ask(temperature=1.0, seed=seed))).tokens) for seed in range(2)]

    assert (await learner(network, "grpo").update([group])).logp_gap < 1e-4
    assert (await learner(network, "dpo").update([group])).loss == pytest.approx(math.log(2), abs=1e-4)


async def test_the_scorer_alone_decides_however_an_episode_ends(tmp_path):
    """Giving up is no free zero beside a wrong answer's -1, and meeting a limit forfeits nothing earned."""

    async def scorer(task, episode):
        return Score(value=1 if episode.answer == "5" or episode.state else -1)

    def overflow(request):
        raise ContextOverflow("too long")

    adding = call("add", first=2, second=3)
    endings = [
        (["6"], "answered", -1),
        ([overflow], "context_limit", -1),
        ([call("read_manual")], "step_limit", -1),
        ([adding, overflow], "context_limit", 1),
        ([Reply(message=Message(role="assistant", content="5"), finish="length")], "answered", 1),
    ]
    async with open_stage(tmp_path) as stage:
        await stage.kernel.admit(SEED, None)
        for name, (replies, stop, value) in enumerate(endings):
            parts = HarnessAgent(stage.sandbox), Script(replies), stage.kernel, stage.blobs
            trial = Trial(candidate=SEED, task=Task(id="t", input="Add 2 and 3."))
            played = await Executor(*parts, Limits(model_calls=2))(trial, str(name), 0)
            played = played.but(score=await scorer(trial.task, played))

            assert (played.stop, played.value) == (stop, value)


async def test_a_sandbox_that_is_killed_scores_nothing_and_holds_up_no_other(tmp_path):
    class Waiting(Script):
        async def _answer(self, request):
            await everyone.wait()
            await killed.wait()
            return await super()._answer(request)

    everyone, killed, others = asyncio.Barrier(5), asyncio.Event(), psutil.Process().children()
    async with open_stage(tmp_path) as stage, asyncio.timeout(120):
        await stage.kernel.admit(SEED, None)
        runner = Executor(HarnessAgent(stage.sandbox), Waiting(["5"]), stage.kernel, stage.blobs, Limits())
        trial = Trial(candidate=SEED, task=Task(id="t", input="Add 2 and 3."))
        batch = asyncio.gather(*(runner(trial, str(name), 0) for name in range(4)), return_exceptions=True)
        await everyone.wait()
        next(p for p in psutil.Process().children() if p not in others and "monty" in p.name()).kill()
        killed.set()
        endings = await batch

    assert [ending.answer for ending in endings if not isinstance(ending, RunFailed)] == ["5", "5", "5"]


def test_a_canary_in_the_tests_answers_reaches_no_model_and_no_file_outside_the_kernel(tmp_path):
    def holding():
        files = (path for path in (tmp_path / ".coadapt").rglob("*") if path.is_file())
        return {path.parent.name for path in files if b"canary" in path.read_bytes()}

    with mock_endpoint(wordy) as endpoint:
        tables = f'[proposer]\nname = "big"\nurl = "{endpoint.url}"\n[budget]\nepisodes = 40\n'
        project = write_project(tmp_path, endpoint.url, sums(30), tables=tables) / "coadapt.toml"
        files = '{ train = "tasks.jsonl", test = "test.jsonl" }'
        project.write_text(project.read_text().replace('"tasks.jsonl"', files))
        rows = [{"question": f"What is {n} + 1?", "answer": f"canary {n}"} for n in range(500, 512)]
        (tmp_path / "test.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))

        stop_when(lambda progress: progress.phase == "test", tmp_path)
        assert holding() == {"private"}
        coadapt.evolve(tmp_path)

    assert {request["model"] for request in endpoint.requests} == {"mock", "big"}
    assert "What is 500" in str(endpoint.requests) and "canary" not in str(endpoint.requests)

"""The search methods that decide what the weights are trained on, through `evolve` on a tiny real model."""

import json
import shutil

import pytest
from support.endpoint import mock_endpoint
from support.projects import write_project
from support.recipes import COUNTDOWN
from support.tiny import tiny_model

import coadapt
from coadapt.store.database import read_store
from coadapt.training.data.examples import read_examples

TABLES = """
[search]
method = "{method}"
proposers = ["remedies"]
rounds = {rounds}
children = 2
survivors = 1
[train]
learning_rate = 0.01
rank = 4
{train}
[limits]
reply_tokens = 6
[budget]
episodes = {episodes}
"""
IMITATION = "tasks_per_update = 12\nminibatch_tasks = 2"


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return tiny_model(tmp_path_factory.mktemp("model"))


@pytest.fixture
def project(tmp_path, model):
    def project(method, train, episodes, more="", rounds=1):
        """Where a method imitates, most answers are "yes", which even this model can find out."""
        truths = [bool(n % (6 if train.startswith(IMITATION) else 2)) for n in range(60)]
        rows = [
            {"question": f"Item {n} is {json.dumps(truth)}", "answer": "yes" if truth else "no"}
            for n, truth in enumerate(truths)
        ]
        tables = TABLES.format(method=method, train=train, episodes=episodes, rounds=rounds) + more
        return write_project(tmp_path, model, rows, tables=tables)

    return project


def trained_episodes(folder):
    with read_store(folder / ".coadapt") as store:
        events = [entry.event for entry in store.runs()[-1].history()]
    return sum(event.figures["trained_episodes"] for event in events if event.kind == "trained")


def test_corrections_teach_a_model_that_never_succeeds_by_itself(project):
    result = coadapt.evolve(project("on-policy-correction", IMITATION, 240), only="weights")
    assert (result.before, result.verdict) == (0, "improved")


@pytest.mark.parametrize(("revise", "learns"), [("", True), ("revise = []", False)])
def test_cotrace_learns_from_the_search_s_own_runs_where_fresh_samples_are_all_alike(project, revise, learns):
    folder = project("cotrace", f"temperature = 1e-4\nsamples = 2\n{revise}", 200, rounds=2)
    coadapt.evolve(folder)
    assert bool(trained_episodes(folder)) == learns


def test_harness_zero_moves_what_the_evolved_harness_knows_into_the_weights(project):
    def supervisor(body):
        """It learns what an answer may be from the evolved harness alone."""
        text = body["messages"][-1]["content"]
        if not text.startswith("{") or "exactly one of: no, yes" not in json.loads(text)["better_harness"]:
            return '{"accept": true}'
        seen = json.loads(text)
        answer = "yes" if seen["prompt"][-1]["content"].endswith("true") else "no"
        return json.dumps({"accept": seen["draft"]["content"] == answer, "content": answer})

    with mock_endpoint(supervisor) as endpoint:
        folder = project("harness-zero", IMITATION, 280, f'[proposer]\nname = "m"\nurl = "{endpoint.url}"')
        result = coadapt.evolve(folder)

    with read_store(folder / ".coadapt") as store:
        start, winner = (store.candidate(name) for name in (store.runs()[-1].header.start, result.winner))
    assert (result.before, result.verdict) == (0, "improved")
    assert winner.harness == start.harness and winner.weights


def test_harness_scaling_trains_one_adapter_under_mixtures_of_the_harnesses_that_were_tried(project):
    folder = project("harness-scaling", "samples = 4\ntasks_per_update = 4\ntemperature = 3", 200)

    coadapt.evolve(folder)

    with read_store(folder / ".coadapt") as store:
        run = store.runs()[-1]
        ran = [store.candidate(row.candidate) for row in run.trials() if row.split == "train"]
    mixtures = {(c.harness.files["prompt.md"], c.harness.files["action.py"]) for c in ran if c.weights}
    assert len(mixtures) >= 3 and trained_episodes(folder)


def test_the_countdown_example_imitates_searches_that_its_scorer_accepts(tmp_path, model):
    folder = shutil.copytree(COUNTDOWN, tmp_path / "countdown", ignore=shutil.ignore_patterns(".*"))
    tasks, settings = folder / "tasks.jsonl", folder / "coadapt.toml"
    tasks.write_text("".join(tasks.read_text().splitlines(keepends=True)[:30]))
    text = settings.read_text().replace("HuggingFaceTB/SmolLM2-135M-Instruct", str(model))
    settings.write_text(text.replace("= 160", "= 2").replace("= 800", "= 40"))

    coadapt.evolve(folder, only="weights")

    assert trained_episodes(folder) >= 5


def test_the_judge_of_a_project_compares_the_episodes_of_mosaic(project):
    def judge(body):
        seen = json.loads(body["messages"][-1]["content"])
        return (
            f"Better: {'first' if seen['first'][0]['content'] < seen['second'][0]['content'] else 'second'}"
        )

    with mock_endpoint(judge) as endpoint:
        table = f'[judge]\nname = "m"\nurl = "{endpoint.url}"'
        folder = project("harnessforge", 'method = "mosaic"\nsamples = 2\ntasks_per_update = 4', 24, table)
        coadapt.evolve(folder, only="weights")

    assert trained_episodes(folder) == len(endpoint.requests) > 0


@pytest.mark.parametrize(
    ("method", "train"), [("harness-zero", ""), ("on-policy-correction", 'revise = ["expert_correction"]')]
)
def test_a_method_whose_expert_is_missing_is_refused_before_anything_is_spent(project, method, train):
    folder = project(method, train, 100)
    with pytest.raises(coadapt.BadInput, match=r"Add \[proposer\]"):
        coadapt.evolve(folder)
    assert not (folder / ".coadapt").exists()


def test_a_chat_may_end_in_a_call(tmp_path):
    call = {"function": {"name": "add", "arguments": '{"a": 1}'}}
    chat = [{"role": "user", "content": "Add."}, {"role": "assistant", "tool_calls": [call]}]
    (tmp_path / "chats.json").write_text(json.dumps([{"messages": chat}]))

    ((side,), _) = read_examples(tmp_path / "chats.json").rows[0]

    assert side.chat[-1].calls[0].arguments == {"a": 1}

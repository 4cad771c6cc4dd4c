"""Harness and weights together, from the public API, on a tiny real model."""

import hashlib
import subprocess
import sys
from statistics import correlation

import pytest
from support.mishaps import events
from support.projects import outcome, write_project
from support.tiny import tiny_model

import coadapt
from coadapt.core.errors import RunFailed
from coadapt.store.database import read_store
from coadapt.training.learner import Learner

ROWS = [
    {"question": f"Item {n} is {colour}", "answer": answer}
    for n in range(40)
    for colour, answer in (("true", "yes"), ("false", "no"))
]
TABLES = """
[train]
learning_rate = 0.02
samples = 1
tasks_per_update = 20
minibatch_tasks = 2
[limits]
reply_tokens = 8
[search]
rounds = 1
children = 2
[budget]
episodes = 420
"""
PLAIN_PEFT = """
import sys, peft, torch, transformers
base = transformers.AutoModelForCausalLM.from_pretrained(sys.argv[1])
model = peft.PeftModel.from_pretrained(base, sys.argv[2])
prompt, reply = (list(map(int, ids.split(","))) for ids in sys.argv[3:5])
logits = model(torch.tensor([prompt + reply])).logits[0, len(prompt) - 1 : -1, : int(sys.argv[5])]
print(*logits.log_softmax(-1)[range(len(reply)), reply].tolist())
"""


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return tiny_model(tmp_path_factory.mktemp("model"))


@pytest.fixture(scope="module")
def trained(tmp_path_factory, model):
    folder = write_project(tmp_path_factory.mktemp("project"), model, ROWS, tables=TABLES)
    return folder, coadapt.evolve(folder, only="weights")


def test_training_alone_learns_from_references_and_keeps_only_the_winners_adapter(trained):
    folder, result = trained

    assert (result.verdict, result.cells.harness, result.cells.weights) == ("improved", None, result.after)
    with read_store(folder / ".coadapt") as store:
        assert len(store.runs()[-1].history("trained")) > 1
        assert {path.name for path in store.blobs.folder.iterdir()} == set(store.files()[result.winner])


async def test_its_report_draws_the_training_that_took_place(trained):
    from support.browser import chromium, expect, tab, table

    folder, result = trained
    rewards = [update.reward for update in events(folder, "trained")]
    async with chromium() as browser, tab(browser) as page:
        await page.goto((folder / ".coadapt" / "report.html").as_uri())

        await expect(page.locator(".combination.both b")).to_have_text(result.score_range.show(result.after))
        await expect(page.locator(".row", has_text="winner")).to_contain_text("Trained by")
        points = await page.get_by_label("Training reward").locator("polyline").get_attribute("points")
        heights = [-float(point.split(",")[1]) for point in points.split()]
        assert (len(heights), correlation(heights, rewards)) == (len(rewards), pytest.approx(1, abs=1e-3))
        account = await table(page, "by-role")
        assert (list(account), account["Agent"][0]) == (["Agent", "Total"], f"{result.model_calls:,}")
        assert page.complaints == []


def test_both_together_fill_all_four_cells(tmp_path, model):
    # Listing the answers gets some right by luck, and training finds the one that is more often right.
    labels = ["yes"] * 60 + ["no"] * 20
    rows = [{"question": f"Item {n}", "answer": label} for n, label in enumerate(labels)]

    result = coadapt.evolve(write_project(tmp_path, model, rows, tables=TABLES))

    cells = result.cells
    assert (result.verdict, cells.base, cells.both) == ("improved", result.before, result.after)
    assert result.effects["interaction"].gain == pytest.approx(
        cells.both - cells.harness - cells.weights + cells.base
    )
    assert len(set(result.candidates.values())) == 4


def test_the_export_gives_plain_peft_the_live_model_s_probabilities(trained, model, tmp_path):
    from transformers import AutoTokenizer

    tokens = coadapt.run(trained[0], "Item 99 is true").steps[0].reply.tokens
    out = coadapt.export(trained[0], to=tmp_path / "out")

    ids = [",".join(map(str, part)) for part in (tokens.prompt, tokens.reply)]
    vocabulary = str(len(AutoTokenizer.from_pretrained(model)))
    printed = subprocess.check_output(
        [sys.executable, "-c", PLAIN_PEFT, model, out / "adapter", *ids, vocabulary]
    )

    assert list(map(float, printed.split())) == pytest.approx(tokens.logp_sampled, abs=1e-3)


def test_a_run_stopped_in_mid_training_ends_with_the_same_weights(trained, model, tmp_path, monkeypatch):
    update, done = Learner.update, []

    async def stop_at_the_third(self, groups):
        if len(done) == 2:
            done.append("stopped")
            raise KeyboardInterrupt
        done.append("updated")
        return await update(self, groups)

    monkeypatch.setattr(Learner, "update", stop_at_the_third)
    write_project(tmp_path, model, ROWS, tables=TABLES)
    with pytest.raises(KeyboardInterrupt):
        coadapt.evolve(tmp_path, only="weights")
    resumed = coadapt.evolve(tmp_path, only="weights")

    with read_store(tmp_path / ".coadapt") as store:
        updates = [entry for entry in store.runs()[-1].history() if entry.event.kind == "trained"]
    assert outcome(resumed) == outcome(trained[1])
    assert done.count("updated") == len(updates)


def test_training_that_fails_keeps_the_old_pair_and_says_so(model, tmp_path, monkeypatch):
    async def diverge(self, groups):
        raise RunFailed("Training diverged.")

    monkeypatch.setattr(Learner, "update", diverge)

    result = coadapt.evolve(write_project(tmp_path, model, ROWS, tables=TABLES), only="weights")

    assert (result.verdict, result.cells.weights) == ("no_evidence", None)
    assert any("Training diverged" in note for note in result.notes)


def test_a_run_with_no_learning_signal_says_so(model, tmp_path):
    tables = TABLES.replace("[train]", "[train]\nreferences = false")

    result = coadapt.evolve(write_project(tmp_path, model, ROWS, tables=tables), only="weights")

    assert any("No learning signal" in note for note in result.notes)


def test_a_damaged_adapter_is_named_and_not_exported(trained, tmp_path):
    with read_store(trained[0] / ".coadapt") as store:
        path = store.blobs.path(store.candidate(trained[1].winner).weights)
    content = path.read_bytes()
    path.write_bytes(content[:-1] + b"?")
    try:
        with pytest.raises(coadapt.CoadaptError, match=hashlib.sha256(content).hexdigest()):
            coadapt.export(trained[0], to=tmp_path / "out")
    finally:
        path.write_bytes(content)

    assert list(tmp_path.iterdir()) == []


def test_an_unknown_model_is_bad_input(tmp_path):
    (tmp_path / "empty").mkdir()

    with pytest.raises(coadapt.BadInput, match="Cannot load the model"):
        coadapt.evolve(write_project(tmp_path, "empty", ROWS))

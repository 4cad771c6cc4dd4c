"""`coadapt.train` and its command, from a file to an export."""

import csv
import json
import re

import pytest
import safetensors.torch
import torch
import transformers
import typer
from support.tiny import tiny_model
from typer.testing import CliRunner

from coadapt.api.train import train
from coadapt.cli.train import train as command
from coadapt.core.errors import BadInput
from coadapt.training.data.examples import read_examples

PAIRS = [{"prompt": f"Item {n}", "chosen": "The answer is yes.", "rejected": "no"} for n in range(20)]
FAST = {"rank": 4, "learning_rate": 0.01, "tasks_per_update": 4}
ASKED, YES, NO = (
    {"role": r, "content": c} for r, c in (("user", "Item 1"), ("assistant", "yes"), ("assistant", "no"))
)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return tiny_model(tmp_path_factory.mktemp("model"), num_hidden_layers=1, max_position_embeddings=128)


def saved(folder, rows, name="data.jsonl"):
    (folder / name).write_text("".join(json.dumps(row) + "\n" for row in rows))
    return folder / name


@pytest.mark.parametrize(
    "row",
    [
        {"prompt": "Item 1", "chosen": "yes", "rejected": "no"},
        {"Question": "Item 1", "response_j": "yes", "response_k": "no"},
        {"chosen": [ASKED, YES], "rejected": [ASKED, NO]},
        {"prompt": "Item 1", "chosen": [ASKED, YES], "rejected": [ASKED, NO]},
        {"prompt": [ASKED], "chosen": [YES], "rejected": [NO]},
        {
            "conversations": [{"from": "human", "value": "Item 1"}],
            "chosen": {"from": "gpt", "value": "yes"},
            "rejected": NO,
        },
        {"chosen": "\n\nHuman: Item 1\n\nAssistant: yes", "rejected": "\n\nHuman: Item 1\n\nAssistant: no"},
    ],
)
def test_every_usual_layout_of_a_pair_reads_the_same_as_json_and_as_csv(tmp_path, row):
    with (tmp_path / "data.csv").open("w", newline="") as file:
        csv.writer(file).writerows([row.keys(), row.values()])
    for path in (saved(tmp_path, [row]), tmp_path / "data.csv"):
        kind, (example,) = read_examples(path)
        sides = [
            ([message.content for message in side.chat], side.start, side.value) for side in example.sides
        ]
        assert (kind, sides) == ("pairs", [(["Item 1", "yes"], 1, 1), (["Item 1", "no"], 1, 0)])


def test_public_preference_files_are_read_whole(shared_data):
    found = {path.stem: read_examples(path) for path in (shared_data / "preferences").glob("*.json")}
    assert {name: (kind, len(rows)) for name, (kind, rows) in found.items()} == {
        "hh_rlhf_tiny": ("pairs", 1),
        "kto_first60": ("labels", 60),
        "sharegpt_dpo_first60": ("pairs", 60),
        "stack_exchange_paired_tiny": ("pairs", 25),
    }


@pytest.mark.parametrize(
    ("rows", "method", "message"),
    [
        (
            [PAIRS[0], {"prompt": "a", "chosen": "b", "rejected": ""}],
            "dpo",
            "line 2: the rejected reply is missing",
        ),
        ([{"prompt": "a", "rejected": "x"}, PAIRS[0]], "dpo", "line 1: the chosen reply is missing"),
        ([{"chosen": "a", "rejected": "b"}], "dpo", "there is no prompt"),
        ([{"prompt": "a", "chosen": "b", "rejected": "b"}], "dpo", "the same as the rejected"),
        (
            [{"messages": [ASKED, YES], "label": x} for x in (True, "maybe")],
            "kto",
            "line 2: the label is 'maybe'",
        ),
        ([{"messages": [ASKED, YES], "label": True}], "dpo", "compares pairs"),
        (PAIRS, "ppo", "learns from the model's own"),
        ([{"question": "a", "answer": "b"}], "bradley-terry", "needs pairs"),
    ],
)
def test_a_file_that_does_not_suit_is_refused_before_a_model_is_loaded(tmp_path, rows, method, message):
    with pytest.raises(BadInput, match=message):
        train(saved(tmp_path, rows), model=tmp_path / "absent", to=tmp_path / "out", method=method)
    assert not (tmp_path / "out").exists()


def test_the_command_learns_pairs_counts_a_long_one_and_exports_the_same_model_two_ways(model, tmp_path):
    peft, app = pytest.importorskip("peft"), typer.Typer()
    app.command()(command)
    data = saved(tmp_path, [*PAIRS, {"prompt": "Long", "chosen": "yes", "rejected": "x" * 200}])
    for out, *more in (["peft"], ["merged", "--merged"]):
        arguments = [data, "--model", model, "--to", tmp_path / out, "--method", "dpo", "--json", *more]
        arguments += [
            "--set",
            "learning_rate=0.01",
            "--set",
            "tasks_per_update=8",
            "--set",
            "reduce=episode_sum",
        ]
        fitted = json.loads(CliRunner().invoke(app, [*map(str, arguments)], catch_exceptions=False).stdout)
        assert (fitted["export"], fitted["left_out"], fitted["after"]["accuracy"]) == (out, 1, 1)
        assert fitted["updates"][0]["loss"] == pytest.approx(0.6931, abs=1e-4)
        page = (tmp_path / out / "training.html").read_text(encoding="utf-8")
        assert re.findall(r'aria-label="(.+) by updates', page) == ["KL divergence", "Entropy"]

    base, merged = map(transformers.AutoModelForCausalLM.from_pretrained, (model, tmp_path / "merged"))
    ids = torch.tensor([[5, 6, 7]])
    assert not torch.allclose(base(ids).logits, merged(ids).logits, atol=0.1)
    assert torch.allclose(
        peft.PeftModel.from_pretrained(base, tmp_path / "peft")(ids).logits, merged(ids).logits, atol=1e-4
    )


def test_a_reward_model_scores_in_transformers_as_it_did_in_training(model, tmp_path):
    data = saved(tmp_path, PAIRS)
    fitted = train(data, model=model, to=tmp_path / "out", method="bradley-terry", settings=FAST, updates=2)
    scorer = transformers.AutoModelForSequenceClassification.from_pretrained(tmp_path / "out")
    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path / "out")

    def score(side):
        chat = [message.model_dump(include={"role", "content"}) for message in side.chat]
        return scorer(**tokenizer.apply_chat_template(chat, return_tensors="pt", return_dict=True)).logits[
            0, 0
        ]

    margins = torch.stack([score(e.sides[0]) - score(e.sides[1]) for e in read_examples(data).split(0)[1]])
    assert fitted.after["loss"] < fitted.before["loss"]
    assert -margins.sigmoid().log().mean().item() == pytest.approx(fitted.after["loss"], rel=1e-2, abs=1e-6)


@pytest.mark.parametrize(
    ("method", "rows"),
    [
        ("rft", [{"messages": [ASKED | {"content": f"Item {n}"}, YES]} for n in range(10)]),
        (
            "kto",
            [
                {"prompt": f"Item {n // 2}", "completion": ["no", "yes"][n % 2], "label": n % 2}
                for n in range(20)
            ],
        ),
    ],
)
def test_chats_and_labels_are_learned(model, tmp_path, method, rows):
    fitted = train(saved(tmp_path, rows), model=model, to=tmp_path / "out", method=method, settings=FAST)
    assert fitted.after["loss"] < 0.95 * fitted.before["loss"]


@pytest.mark.parametrize("method", ["dpo", "hpt"])
def test_a_stopped_run_resumes_to_the_same_weights_and_only_on_the_same_data(model, tmp_path, method):
    rows = PAIRS if method == "dpo" else [{"question": f"Item {n}", "answer": "yes"} for n in range(6)]
    given = {
        "model": model,
        "method": method,
        "settings": FAST | {"samples": 2},
        "updates": 3,
        "reply_tokens": 2,
    }
    data = saved(tmp_path, rows)

    def stop(update):
        if update.step == 2:
            raise BadInput("stopped")

    whole = train(data, to=tmp_path / "whole", **given)
    with pytest.raises(BadInput, match="stopped"):
        train(data, to=tmp_path / "halves", on_update=stop, **given)
    with pytest.raises(BadInput, match="Changed since then: data"):
        train(saved(tmp_path, rows[1:], "other.jsonl"), to=tmp_path / "halves", **given)

    assert train(data, to=tmp_path / "halves", **given) == whole
    assert train(data, to=tmp_path / "halves", on_update=stop, **given) == whole
    assert (
        len({(tmp_path / out / "adapter_model.safetensors").read_bytes() for out in ("whole", "halves")}) == 1
    )


def test_warp_keeps_the_updates_of_a_round_that_training_ends_in(model, tmp_path):
    def changes(name, updates, on_update=None, **settings):
        given = {"method": "warp", "scorer": f"{tmp_path}/score.py:score", "reply_tokens": 2}
        settings = FAST | {"samples": 4} | settings
        train(
            data,
            model=model,
            to=tmp_path / name,
            updates=updates,
            settings=settings,
            on_update=on_update,
            **given,
        )
        factors = safetensors.torch.load_file(tmp_path / name / "adapter_model.safetensors")
        pairs = (
            (factors[key], factors[key.replace("lora_B", "lora_A")]) for key in factors if "lora_B" in key
        )
        return torch.cat([(b @ a).flatten() for b, a in pairs])

    def stop(update):
        if update.step == 4:
            raise BadInput("stopped")

    data = saved(tmp_path, [{"question": f"Item {n}", "answer": "yes"} for n in range(6)])
    (tmp_path / "score.py").write_text(
        "def score(task, episode):\n    return sum(episode.answer.encode()) % 2\n"
    )
    # With longer runs and a whole step, four updates give the first run itself.
    run = changes("run", 4, merge={"updates": 9, "step": 1})
    with pytest.raises(BadInput, match="stopped"):
        changes("warp", 4, stop)

    assert run.abs().max() > 1e-3
    torch.testing.assert_close(changes("warp", 4), 0.3 * run, atol=1e-6, rtol=1e-4)


def test_a_run_that_diverges_exports_the_weights_of_the_update_before(model, tmp_path):
    given = {"model": model, "method": "dpo", "settings": FAST | {"max_drift": 1.5}}
    stopped = train(saved(tmp_path, PAIRS), to=tmp_path / "stopped", updates=20, **given)
    short = train(saved(tmp_path, PAIRS), to=tmp_path / "short", updates=len(stopped.updates), **given)

    assert "diverged" in stopped.notes[0] and not short.notes
    first, second = (tmp_path / out / "adapter_model.safetensors" for out in ("stopped", "short"))
    assert first.read_bytes() == second.read_bytes()


def test_a_run_with_no_signal_says_so_and_writes_no_weights(model, tmp_path):
    data = saved(tmp_path, [{"question": "Item 1", "answer": "out of reach"}])
    fitted = train(data, model=model, to=tmp_path / "out", method="ppo", reply_tokens=1)
    assert (fitted.export, {path.stem for path in (tmp_path / "out").iterdir()}) == (None, {"training"})
    assert "No learning signal" in fitted.notes[0]
    page = (tmp_path / "out" / "training.html").read_text(encoding="utf-8")
    assert "No learning signal" in page and "Training reward by updates" in page
    with pytest.raises(BadInput, match="not an empty folder"):
        train(data, model=model, to=tmp_path)

"""Losses on whole replies against TRL's own code, in value and in the gradient of the adapter."""

import random
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from support.recipes import recipe
from support.training import episode, flat_gradient, flat_logp, moved_adapter, stored, turn

from coadapt.models.local.adapter import export_peft
from coadapt.training.learner import Learner

PAIRS = 4


@pytest.fixture(scope="module")
def rows():
    generator = random.Random(0)
    return [
        [generator.choices(range(3, 300), k=generator.randint(2, 7)) for _ in range(3)] for _ in range(PAIRS)
    ]


@pytest.fixture(scope="module")
def network(load):
    return load(vocab_size=300)


@pytest.fixture(scope="module")
def theirs(load, network, tmp_path_factory):
    """Makes a trainer of TRL's on the same adapter, whose reference is the base model."""
    trl, peft, datasets = map(pytest.importorskip, ("trl", "peft", "datasets"))
    folder = tmp_path_factory.mktemp("trl")
    export_peft(moved_adapter(network), network.name, folder)

    def trainer(kind, data, **settings):
        model = peft.PeftModel.from_pretrained(load(vocab_size=300).model, folder, is_trainable=True)
        config = getattr(trl, f"{kind}Config")(
            str(folder),
            use_cpu=True,
            bf16=False,
            activation_checkpointing=False,
            report_to="none",
            **settings,
        )
        made = getattr(trl, f"{kind}Trainer")(
            model,
            args=config,
            train_dataset=datasets.Dataset.from_list(data * 2),
            processing_class=network.tokenizer,
        )
        for name, parameter in model.named_parameters():
            if ".lora_B.ref." in name:
                parameter.data.zero_()
        return made

    return trainer


@pytest.fixture(scope="module")
def dpo(theirs):
    return theirs("DPO", [{"prompt": "a", "chosen": " b", "rejected": " c"}], label_smoothing=1e-3)


def value_and_gradient(trainer, examples):
    loss = trainer.compute_loss(trainer.model, trainer.data_collator(examples))
    factors = [p for name, p in sorted(trainer.model.named_parameters()) if ".default." in name]
    return loss.item(), torch.cat([part.flatten() for part in torch.autograd.grad(loss, factors)])


def pairs(rows):
    return [[episode(1, turn(prompt, good)), episode(0, turn(prompt, bad))] for prompt, good, bad in rows]


async def assert_ours(network, folder, groups, expected, method, **overrides):
    weights = stored(folder, moved_adapter(network).to_bytes())
    learner = Learner(
        network, recipe(method, Path(), max_grad_norm=1e9, **overrides), seed=0, weights=weights
    )
    assert (await learner.update(groups)).loss == pytest.approx(expected[0], rel=1e-4)
    assert (learner._lora.gradient - expected[1]).norm() < 1e-3 * expected[1].norm()


@pytest.mark.parametrize(
    ("method", "loss", "types", "smoothing"),
    [
        ("dpo", {}, {"sigmoid": 1}, 0),
        ("dpo", {"hinge": True}, {"hinge": 1}, 0),
        ("ipo", {}, {"ipo": 1}, 0),
        ("exo", {}, {"exo_pair": 1}, 1e-3),
        ("aot", {}, {"aot_unpaired": 1}, 0),
        ("aot", {"paired": True}, {"aot": 1}, 0),
        ("rpo", {}, {"sigmoid": 1, "sft": 0.005}, 0),
    ],
)
async def test_the_dpo_family(network, dpo, rows, tmp_path, method, loss, types, smoothing):
    dpo.loss_types, dpo.loss_weights, dpo.label_smoothing, dpo.beta = (
        [*types],
        [*types.values()],
        smoothing,
        0.5,
    )
    examples = [dict(zip(("prompt_ids", "chosen_ids", "rejected_ids"), row, strict=True)) for row in rows]
    expected = value_and_gradient(dpo, examples)
    await assert_ours(network, tmp_path, pairs(rows), expected, method, loss=loss | {"beta": 0.5})


async def test_kto(network, theirs, rows, tmp_path):
    """Its baseline is 0 unless mismatched replies have gained, so both cases are made."""
    data = [{"prompt": "a", "completion": " b", "label": label} for label in (True, False)]
    trainer, baselines = theirs("KTO", data, beta=0.5, undesirable_weight=1.3), []
    prompts, adapter = [row[0] for row in rows], moved_adapter(network)

    def gain(prompt, reply):
        tokens = [turn(prompt, reply)]
        return (flat_logp(network, adapter, tokens) - flat_logp(network, None, tokens)).sum().item()

    ranked = [sorted((row[1] for row in rows), key=partial(gain, prompt)) for prompt in prompts]
    for rank in (0, -1):
        crossed = [replies[rank] for replies in ranked]
        replies = [*crossed[1:], crossed[0]]
        examples = [
            {"prompt_ids": prompt, "completion_ids": reply, "KL_completion_ids": other, "label": n < 2}
            for n, (prompt, reply, other) in enumerate(zip(prompts, replies, crossed, strict=True))
        ]
        groups = [[episode(e["label"], turn(e["prompt_ids"], e["completion_ids"]))] for e in examples]
        expected = value_and_gradient(trainer, examples)
        await assert_ours(network, tmp_path, groups, expected, "kto", loss={"beta": 0.5, "bad": 1.3})
        baselines.append(trainer._metrics["train" if trainer.model.training else "eval"]["kl"][-1])
    assert baselines[0] == 0 < baselines[1]


@pytest.mark.filterwarnings("ignore:You are importing from")
@pytest.mark.parametrize("method", ["simpo", "orpo"])
async def test_losses_without_a_reference(network, rows, tmp_path, method):
    cpo, orpo = (pytest.importorskip(f"trl.experimental.{name}") for name in ("cpo", "orpo"))
    adapter, common = moved_adapter(network), {"accelerator": SimpleNamespace(device="cpu")}

    def loss():
        logps = [[flat_logp(network, adapter, [turn(row[0], row[side])]) for row in rows] for side in (1, 2)]
        means = [torch.stack([logp.mean() for logp in side]) for side in logps]
        if method == "orpo":
            odds = orpo.ORPOTrainer.odds_ratio_loss(SimpleNamespace(beta=0.1, **common), *means)[0]
            return -torch.cat(logps[0]).mean() - odds.mean()
        settings = SimpleNamespace(
            alpha=0, beta=2, simpo_gamma=0.5, label_smoothing=0, loss_type="simpo", **common
        )
        return cpo.CPOTrainer.cpo_loss(settings, *means)[0].mean()

    await assert_ours(network, tmp_path, pairs(rows), (loss().item(), flat_gradient(adapter, loss)), method)

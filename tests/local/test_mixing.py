"""Sums of adapters, and adapters side by side, against their weight changes written out in full."""

import pytest
import torch
from support.local import ask, assert_faithful, saved, trained_adapter
from support.tiny import tiny_model
from typer.testing import CliRunner

import coadapt
from coadapt.cli.main import app
from coadapt.core.errors import BadInput
from coadapt.models.local.adapter import export_peft
from coadapt.models.local.engine import LocalEngine
from coadapt.models.local.layers import plain_twin
from coadapt.models.local.mixing import side_by_side, summed
from coadapt.models.local.network import Network
from coadapt.models.local.peft import PeftFolder
from coadapt.training.compute.starting import starting_adapter
from coadapt.training.recipe import load_recipe

LAYER = "model.layers.1.mlp.up_proj"


@pytest.fixture(scope="module")
def network(tmp_path_factory):
    return Network.load(tiny_model(tmp_path_factory.mktemp("model")), "cpu", torch.float32)


@pytest.fixture
def two(network, tmp_path):
    adapters = trained_adapter(network, seed=1), trained_adapter(network, seed=2)
    for name, adapter in zip("ab", adapters, strict=True):
        export_peft(adapter, network.name, tmp_path / name)
    return adapters


def change(adapter):
    a, b = adapter.factors[LAYER]
    return adapter.scale * b @ a


def test_a_mix_is_the_weighted_sum_and_at_a_lower_rank_its_nearest_matrix(network, two, tmp_path):
    wanted = change(two[0]) - 0.5 * change(two[1])
    words = ["mix", str(tmp_path / "a"), f"{tmp_path / 'b'}=-0.5", "--to"]

    for name, more in {"exact": [], "cut": ["--rank", "3"], "whole": ["--merged"]}.items():
        assert CliRunner().invoke(app, [*words, str(tmp_path / name), *more]).exit_code == 0

    u, values, v = torch.linalg.svd(wanted, full_matrices=False)
    torch.testing.assert_close(change(PeftFolder.read(tmp_path / "exact").adapter), wanted)
    torch.testing.assert_close(
        change(PeftFolder.read(tmp_path / "cut").adapter), u[:, :3] * values[:3] @ v[:3]
    )
    merged = Network.load(tmp_path / "whole", "cpu", torch.float32).linears[LAYER].weight
    torch.testing.assert_close(merged, network.linears[LAYER].weight + wanted)


def test_training_can_start_from_the_weighted_mean_of_specialists(network, two, tmp_path):
    recipe = load_recipe("meta-ability-merge", {"start": {"a": 3, "b": 1}, "rank": 8}, tmp_path)

    found = starting_adapter(network, recipe, 0, None)

    torch.testing.assert_close(change(found), 0.75 * change(two[0]) + 0.25 * change(two[1]))


def test_adapters_of_different_models_are_refused_and_nothing_is_written(network, two, tmp_path):
    export_peft(two[0], "someone/another-model", tmp_path / "named")
    wide = Network.load(tiny_model(tmp_path / "model", intermediate_size=48), "cpu", torch.float32)
    export_peft(trained_adapter(wide), network.name, tmp_path / "shaped")

    for other, message in {
        "named": "different models",
        "shaped": "differ in the shape",
        "model": "no LoRA",
    }.items():
        with pytest.raises(BadInput, match=message):
            coadapt.mix({tmp_path / "a": 1, tmp_path / other: 1}, to=tmp_path / "out")

    assert not (tmp_path / "out").exists()


async def test_each_request_turns_on_the_experts_of_its_role_and_its_dials(network, two, tmp_path):
    engine, weights = (
        LocalEngine(network, 2**24),
        saved(side_by_side(dict(zip("ab", two, strict=True))), tmp_path),
    )

    for settings, shares in (
        ({"role": "b"}, (0, 1)),
        ({"dials": {"a": 0.2, "b": 0.6}}, (0.25, 0.75)),
        ({}, (0, 0)),
    ):
        reply = await engine.model(weights)(ask(max_tokens=3, **settings))
        assert_faithful(network, reply.tokens, plain_twin(network, summed([*zip(shares, two, strict=True)])))
    await engine.aclose()

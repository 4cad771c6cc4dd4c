import numpy as np
import pytest
import torch
from support.local import saved, trained_adapter
from support.tiny import classifier_in, tiny_model

from coadapt.decode.fitted import Router, Shifts, Subspace, ValueHead, Vectors
from coadapt.models.local.engine import LocalEngine
from coadapt.models.local.network import Network


@pytest.fixture(scope="package")
def folder(tmp_path_factory):
    return tiny_model(tmp_path_factory.mktemp("model"))


@pytest.fixture(scope="package")
def network(folder):
    return Network.load(folder, device="cpu", dtype=torch.float32)


@pytest.fixture
async def engine(network, monkeypatch):
    monkeypatch.setattr("coadapt.models.local.engine._PAUSE_S", 0)
    engine = LocalEngine(network, 2**24)
    yield engine
    await engine.aclose()


@pytest.fixture(scope="package")
def adapter(network, tmp_path_factory):
    return saved(trained_adapter(network), tmp_path_factory.mktemp("adapter"))


@pytest.fixture(scope="package")
def files(folder, tmp_path_factory):
    """The settings of the methods that read a file. The vectors' detector fires on every prompt."""
    root, normal = tmp_path_factory.mktemp("files"), np.random.default_rng(0).normal
    Vectors(normal(size=(2, 32)) * 9, np.zeros((2, 32)), -np.ones(2)).write(root / "v.npz")
    ValueHead(np.zeros(32), np.ones(32), normal(size=(4, 32)) / 4, np.zeros(4), np.ones(4)).write(
        root / "h.npz"
    )
    (root / "e.jsonl").write_text('{"input": "Weather in Rome?", "reference": "Sun."}\n')
    Shifts(normal(size=(2, 32))).write(root / "s.npz")
    Subspace.fit(normal(size=(9, 32)), 3).write(root / "n.npz")
    Router(normal(size=6)).write(root / "r.npz")
    classifier_in(root / "reward", folder, num_labels=1)
    return {
        name: {"vectors": str(root / "s.npz")} for name in ("split-steering", "pgs", "global-token-adapter")
    } | {
        "dnalign": {"head": str(root / "h.npz"), "neutral": str(root / "n.npz")},
        "taro": {"router": str(root / "r.npz")},
        "sea-energy": {"reward": str(root / "reward")},
        "inferaligner": {"vectors": str(root / "v.npz")},
        "re-control": {"head": str(root / "h.npz")},
        "in-context-alignment": {"examples": str(root / "e.jsonl")},
    }

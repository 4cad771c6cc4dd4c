import pytest
import torch
from support.tiny import tiny_model

from coadapt.models.local.network import Network


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    def load(family="llama", **config):
        folder = tiny_model(tmp_path_factory.mktemp(family), family, **config)
        return Network.load(folder, device="cpu", dtype=torch.float32)

    return load


@pytest.fixture(scope="session")
def network(tiny):
    return tiny()

import pytest
import torch
from support.tiny import tiny_model

from coadapt.models.local.network import Network


@pytest.fixture(scope="session")
def load(tmp_path_factory):
    def load(family="llama", dtype=torch.float32, **config):
        return Network.load(tiny_model(tmp_path_factory.mktemp(family), family, **config), "cpu", dtype)

    return load


@pytest.fixture(scope="session")
def network(load):
    return load()

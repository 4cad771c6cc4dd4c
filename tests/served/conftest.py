from contextlib import asynccontextmanager

import pytest
import torch
from support.tiny import tiny_model

from coadapt.models.hosted import CostLimit
from coadapt.models.local.network import Network
from coadapt.models.served import Server
from coadapt.project.settings import LocalModel, Settings
from coadapt.project.value import Project
from coadapt.runtime.backends import open_backend


@pytest.fixture(scope="session")
def network(tmp_path_factory):
    return Network.load(tiny_model(tmp_path_factory.mktemp("served")), "cpu", torch.float32)


@pytest.fixture
def backend_for(tmp_path, monkeypatch):
    """The back end of a project whose `[model.server]` has these keys, in float32 on any processor."""
    monkeypatch.setattr("coadapt.models.hosted.retry._FIRST_WAIT_S", 0.005)

    @asynccontextmanager
    async def opened(network, **server):
        monkeypatch.setattr(Network, "load", lambda *_: network)
        model = LocalModel(name=network.name, server=Server(**server))
        async with open_backend(Project.of(tmp_path, Settings(tasks="", model=model)), CostLimit()) as (
            backend,
            _,
        ):
            yield backend

    return opened

from contextlib import ExitStack

import pytest
import torch
from support.tiny import tiny_model

from coadapt.evaluation.grader import Grader
from coadapt.evaluation.runner import Runner
from coadapt.models.local.network import Network
from coadapt.runtime.standalone import StandaloneLab
from coadapt.store.database import write_store


@pytest.fixture(scope="session")
def load(tmp_path_factory):
    def load(family="llama", dtype=torch.float32, **config):
        return Network.load(tiny_model(tmp_path_factory.mktemp(family), family, **config), "cpu", dtype)

    return load


@pytest.fixture(scope="session")
def network(load):
    return load()


@pytest.fixture
def make_lab(tmp_path_factory):
    """Makes the lab of `coadapt train`. `execute` may return its episodes already scored."""
    with ExitStack() as stores:

        def make_lab(tasks, updates, execute=None, scorer=None):
            store = stores.enter_context(write_store(tmp_path_factory.mktemp("store")))
            runner = Runner(store, execute, Grader(scorer), "conditions", "scorer", seed=0, at_once=64)
            return StandaloneLab(
                store.blobs, 0, updates, lambda update: None, tasks, lambda count: tasks[:count], runner
            )

        yield make_lab

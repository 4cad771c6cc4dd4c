import os
from importlib.util import find_spec

import pytest

from coadapt.cluster.loopback import environment, loopback_cluster

# Ray reads these as it is imported, and any test may be the first to import it.
os.environ.update(environment())


@pytest.fixture(scope="session")
def cluster():
    if find_spec("ray") is None:
        pytest.skip("the extra `ray` is not installed")
    with loopback_cluster(nodes=2, cpus=1) as started:
        yield started

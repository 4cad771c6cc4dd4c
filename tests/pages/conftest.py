import pytest

from coadapt.store.database import write_store


@pytest.fixture
def store(tmp_path):
    with write_store(tmp_path / "my project" / ".coadapt") as store:
        yield store

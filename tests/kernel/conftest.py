import pytest
from support.guarding import Shop


@pytest.fixture
def shop(tmp_path):
    return Shop(tmp_path / "my shop")

import pytest
from support.frameworks import NO_TRACING
from support.providers import KEY
from support.providers.cases import KEY_VARIABLES

from coadapt.guard.programs import probe_sandbox


@pytest.fixture(autouse=True)
def sandboxed(monkeypatch):
    """These programs call their makers' servers unless a sandbox stops them."""
    if not probe_sandbox().sufficient:
        pytest.skip("this machine gives programs no sandbox")
    for name, value in (NO_TRACING | dict.fromkeys(KEY_VARIABLES.values(), KEY)).items():
        monkeypatch.setenv(name, value)

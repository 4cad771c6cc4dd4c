from contextlib import ExitStack

import pytest
from support.providers import KEY, VLLM, Ollama, mock_provider
from support.providers.cases import KEY_VARIABLES, adding


@pytest.fixture
def start(monkeypatch):
    """`start(case, script)` runs a case's mock, with its key in the one variable where it should be found."""
    for variable in KEY_VARIABLES.values():
        monkeypatch.delenv(variable, raising=False)

    def start(case, script=adding, **settings):
        if case.provider not in (Ollama, VLLM):
            monkeypatch.setenv(case.key_variable, KEY)
        return stack.enter_context(mock_provider(script, case.provider(**settings)))

    with ExitStack() as stack:
        yield start

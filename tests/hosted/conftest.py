import pytest


@pytest.fixture(autouse=True)
def quick_and_keyless(monkeypatch):
    monkeypatch.setattr("coadapt.models.hosted.retry._FIRST_WAIT_S", 0.005)
    for provider in ("OPENAI", "ANTHROPIC", "AZURE_OPENAI"):
        for variable in ("API_KEY", "BASE_URL", "ENDPOINT"):
            monkeypatch.delenv(f"{provider}_{variable}", raising=False)
    monkeypatch.delenv("OLLAMA_HOST", raising=False)

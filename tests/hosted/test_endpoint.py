import pytest
from pydantic import ValidationError
from support.projects import write_project

import coadapt
from coadapt.core.errors import BadInput
from coadapt.models.hosted import Endpoint
from coadapt.project.settings import LocalModel, read_settings
from coadapt.project.value import as_project

URL = "http://127.0.0.1:1/v1"
PROVIDERS = [
    ("openai:gpt-5.6", "https://api.openai.com/v1/chat/completions", "OPENAI_API_KEY"),
    ("anthropic:claude-opus-5", "https://api.anthropic.com/v1/messages", "ANTHROPIC_API_KEY"),
    (
        "google:gemini-3-pro-preview",
        "https://generativelanguage.googleapis.com/v1beta/openai/chat/completions",
        "GEMINI_API_KEY",
    ),
    ("openrouter:qwen/qwen3:free", "https://openrouter.ai/api/v1/chat/completions", "OPENROUTER_API_KEY"),
    ("ollama:qwen3:8b", "http://127.0.0.1:11434/v1/chat/completions", "OLLAMA_API_KEY"),
    ("azure:mine", "https://acme.openai.azure.com/openai/v1/chat/completions", "AZURE_OPENAI_API_KEY"),
]


@pytest.mark.parametrize(
    ("url", "protocol", "chat_url"),
    [
        ("http://localhost:8000", "openai", "http://localhost:8000/v1/chat/completions"),
        ("http://localhost/api/v1/", "openai", "http://localhost/api/v1/chat/completions"),
        ("http://localhost/v1/chat/completions?v=2", "openai", "http://localhost/v1/chat/completions?v=2"),
        ("http://localhost/v1/responses", "responses", "http://localhost/v1/responses"),
        ("http://localhost/anthropic", "anthropic", "http://localhost/anthropic/v1/messages"),
        ("http://localhost/v1/messages", "anthropic", "http://localhost/v1/messages"),
    ],
)
def test_a_url_is_understood_however_much_of_it_is_given(url, protocol, chat_url):
    endpoint = Endpoint(name="m", url=url)
    assert (endpoint.protocol, endpoint.chat_url) == (protocol, chat_url)


@pytest.mark.parametrize(
    "url", ["", "localhost:8000", "http://", "http://localhost:port", "http://a:b@localhost"]
)
def test_a_malformed_url_is_refused(url):
    with pytest.raises(ValidationError):
        Endpoint(name="m", url=url)


@pytest.mark.parametrize(("model", "chat_url", "variable"), PROVIDERS)
def test_init_needs_no_url_for_a_provider(model, chat_url, variable, tmp_path, monkeypatch):
    monkeypatch.setenv("AZURE_OPENAI_ENDPOINT", "https://acme.openai.azure.com/")
    tasks = write_project(tmp_path, URL) / "tasks.jsonl"

    path = coadapt.init(tmp_path / "new", tasks=tasks, model=model)

    for endpoint in (read_settings(path.parent).model, Endpoint(name=model)):
        assert (endpoint.name, endpoint.chat_url) == (model.partition(":")[2], chat_url)
        assert endpoint.key_variable == variable
    assert variable in path.read_text() and "acme" not in path.read_text()


@pytest.mark.parametrize("model", ["gemini:flash", "openai:"])
def test_init_refuses_a_name_that_is_neither_hosted_nor_local(model, tmp_path):
    with pytest.raises(BadInput, match="provider"):
        coadapt.init(tmp_path / "new", tasks=write_project(tmp_path, URL) / "tasks.jsonl", model=model)


def test_a_providers_url_alone_keeps_the_key_variable_of_its_protocol():
    endpoint = Endpoint(name="a/b", url="https://openrouter.ai/api/v1")
    assert (endpoint.served_by, endpoint.key_variable) == ("openrouter", "OPENAI_API_KEY")


@pytest.mark.parametrize(
    ("host", "url"), [("box", "http://box:11434"), ("box:9", "http://box:9"), ("https://box", "https://box")]
)
def test_ollamas_variable_may_be_a_bare_host(host, url, monkeypatch):
    monkeypatch.setenv("OLLAMA_HOST", host)
    assert Endpoint(name="ollama:m").chat_url == f"{url}/v1/chat/completions"


def test_a_named_model_is_at_the_main_ones_server_but_has_its_own_prices_and_fields(tmp_path):
    main = 'api_key_env = "MINE"\nextra = {a = 1}\nusd_per_million_input = 1\nusd_per_million_output = 2'
    tables = '[models.small]\n[models."gpt-4.1"]\nname = "big"\n[models.other]\nname = "anthropic:claude"'
    models = read_settings(write_project(tmp_path, URL, model=main, tables=tables)).models

    assert [(its.name, its.url, its.key_variable) for its in models.values()] == [
        ("small", URL, "MINE"),
        ("big", URL, "MINE"),
        ("claude", "https://api.anthropic.com", "ANTHROPIC_API_KEY"),
    ]
    assert (models["small"].extra, models["small"].priced) == ({}, False)


@pytest.mark.parametrize(
    ("url", "text", "advice"),
    [
        (URL, "[models.gpt-4.1]\nname = 'x'", r'\[models."gpt-4.1"\]'),
        ("a-local-model", "[models.small]", "give its `url`"),
        ("azure:mine", "", "AZURE_OPENAI_ENDPOINT"),
        ("openai:", "", "name"),
        (URL, "extra = { stream = true }", "sets `stream` itself"),
        (URL, 'api_key_env = "sk-pasted"', r"^(?!.*pasted).*not the key"),
        (URL, "usd_per_million_cached = 1", "needs usd_per_million_input"),
    ],
)
def test_a_slip_in_a_models_table_is_named(url, text, advice, tmp_path):
    with pytest.raises(BadInput, match=advice):
        read_settings(write_project(tmp_path, url, tables=text))


def test_a_name_with_no_provider_or_url_is_a_local_model(tmp_path):
    assert isinstance(read_settings(write_project(tmp_path, "openai/gpt-oss-20b")).model, LocalModel)


def test_episodes_are_keyed_by_what_changes_replies_and_not_by_prices_or_patience(tmp_path):
    def versions(model="", tables=""):
        return as_project(write_project(tmp_path, URL, model=model, tables=tables)).versions()

    assert versions() == versions("patience_s = 1\nusd_per_million_input = 1\nusd_per_million_output = 1")
    assert versions() != versions('extra = { reasoning_effort = "low" }')
    assert versions() != versions("reasoning_tokens = 5")
    assert versions(tables="[models.a]") != versions(tables='[models.a]\nname = "b"')

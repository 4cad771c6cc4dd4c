"""Each mock does enforce its provider's rules. Nothing of coadapt runs here."""

import json
from contextlib import closing, contextmanager
from http.client import HTTPConnection

import pytest
from support.providers import (
    FLAGGED,
    KEY,
    VLLM,
    Anthropic,
    Azure,
    Call,
    DeepSeek,
    Google,
    Ollama,
    OpenAI,
    OpenRouter,
    mock_provider,
)

CHAT, RESPONSES, MESSAGES = "/chat/completions", "/responses", "/messages"
SIGNED_IN = {"Authorization": f"Bearer {KEY}", "anthropic-version": "2023-06-01"}
ASKED = {"role": "user", "content": "Add 2 and 3."}
TOOLS = [{"type": "function", "function": {"name": "add"}}]
MARK = {"cache_control": {"type": "ephemeral"}}
PLAIN = {
    CHAT: {"messages": [ASKED]},
    RESPONSES: {"input": [ASKED]},
    MESSAGES: {"messages": [ASKED], "max_tokens": 1000},
}


def said(text):
    return {"messages": [{"role": "user", "content": text}]}


@contextmanager
def posting(provider):
    """Yield `post(route, **fields)`, which returns the status and the JSON, or the text of a stream."""

    def post(route=CHAT, path="", headers=SIGNED_IN, **fields):
        body = {"model": provider.model} | PLAIN[route] | fields
        with closing(HTTPConnection("127.0.0.1", mock.server_port)) as connection:
            connection.request("POST", path or provider.base + route, json.dumps(body), headers)
            response = connection.getresponse()
            text = response.read().decode()
        return response.status, text if body.get("stream") else json.loads(text)

    with mock_provider(lambda request: "5" if request.results else Call("add"), provider) as mock:
        yield post


@pytest.mark.parametrize(
    ("provider", "route", "fields", "status", "words"),
    [
        (OpenAI, CHAT, {"tools": TOOLS}, 400, "use /v1/responses"),
        (OpenAI, CHAT, {"max_tokens": 900}, 400, "Use 'max_completion_tokens' instead"),
        (OpenAI, CHAT, {"temperature": 0}, 400, "'temperature' does not support 0"),
        (OpenAI, CHAT, {"top_p": 0.5}, 400, "'top_p' is not supported"),
        (OpenAI, CHAT, {"stop": ["."]}, 400, "'stop' is not supported"),
        (OpenAI, RESPONSES, {"temperature": 0}, 400, "'temperature' is not supported"),
        (OpenAI, RESPONSES, {"seed": 1}, 400, "Unknown parameter: 'seed'"),
        (OpenAI, RESPONSES, {"max_output_tokens": 15}, 400, "Expected a value >= 16"),
        (OpenAI, CHAT, {"headers": {}}, 401, "invalid_api_key"),
        (Azure, CHAT, {"tools": TOOLS}, 400, "use /v1/responses"),
        (Azure, CHAT, {"path": "/v1/chat/completions"}, 404, "Resource not found"),
        (Azure, CHAT, {"model": "gpt-5.6"}, 404, "DeploymentNotFound"),
        (Azure, CHAT, {"headers": {}}, 401, "invalid subscription key"),
        (Azure, CHAT, said(FLAGGED), 400, "ResponsibleAIPolicyViolation"),
        (Anthropic, MESSAGES, {"tool_choice": {"type": "any"}}, 400, "not supported for this model"),
        (Anthropic, MESSAGES, {"temperature": 0}, 400, "`temperature` is deprecated"),
        (Anthropic, MESSAGES, {"seed": 1}, 400, "seed: Extra inputs"),
        (Anthropic, MESSAGES, {"messages": [ASKED, {"role": "assistant", "content": "It"}]}, 400, "prefill"),
        (Anthropic, MESSAGES, {"system": [{"type": "text", "text": "a"} | MARK] * 4, **MARK}, 400, "Found 5"),
        (Anthropic, MESSAGES, {"headers": {}}, 401, "authentication_error"),
        (Anthropic, MESSAGES, {"headers": {"x-api-key": KEY}}, 400, "anthropic-version"),
        (Google, CHAT, {"seed": 1}, 400, "[{'error': {'code': 400, 'message': 'Invalid JSON payload"),
        (Google, CHAT, {"headers": {}}, 400, "API key not valid"),
        (OpenRouter, CHAT, said(FLAGGED), 403, "Your input was flagged"),
        (OpenRouter, CHAT, {"headers": {}}, 401, "User not found"),
        (DeepSeek, CHAT, {"tools": TOOLS, "tool_choice": "required"}, 400, "not support this tool_choice"),
        (DeepSeek, CHAT, {"headers": {}}, 401, "Authentication Fails"),
        (VLLM, CHAT, {"max_tokens": 8193}, 400, "cannot be greater than max_model_len"),
        (VLLM, CHAT, {"max_tokens": 8190}, 400, "at least 3 input tokens"),
    ],
)
def test_a_request_is_refused_for_the_one_thing_that_breaks_a_rule(provider, route, fields, status, words):
    with posting(provider()) as post:
        assert post(route)[0] == 200
        found, body = post(route, **fields)

    assert found == status
    assert words in str(body)


@pytest.mark.parametrize("provider", [OpenAI, Azure, Google, OpenRouter, Ollama, DeepSeek, VLLM])
def test_reasoning_counts_against_the_limit_of_a_chat_completion(provider):
    name = "max_completion_tokens" if issubclass(provider, OpenAI) else "max_tokens"
    with posting(provider()) as post:
        cut, whole = (post(**{name: limit})[1]["choices"][0] for limit in (512, 1024))

    assert (cut["finish_reason"], "tool_calls" in cut["message"]) == ("length", False)
    assert whole["finish_reason"] == "tool_calls"


def test_reasoning_counts_against_the_limit_in_the_other_protocols():
    with posting(OpenAI()) as post:
        response = post(RESPONSES, max_output_tokens=512)[1]
    with posting(Anthropic()) as post:
        message = post(MESSAGES, max_tokens=512)[1]

    assert (response["status"], [item["type"] for item in response["output"]]) == (
        "incomplete",
        ["reasoning"],
    )
    assert (message["stop_reason"], [b["type"] for b in message["content"]]) == ("max_tokens", ["thinking"])


def test_openai_takes_tools_in_a_chat_completion_with_reasoning_off():
    with posting(OpenAI()) as post:
        assert post(tools=TOOLS, reasoning_effort="none", temperature=0)[0] == 200


def test_openai_wants_a_reasoning_item_back_whole_with_its_call():
    with posting(OpenAI()) as post:
        thought, call = post(RESPONSES, store=False)[1]["output"]
        result = {"type": "function_call_output", "call_id": call["call_id"], "output": "5"}

        def again(*reasoning):
            status, body = post(RESPONSES, store=False, input=[ASKED, *reasoning, call, result])
            return f"{status} {body['error']}"

        assert again(thought) == "200 None"
        assert "without its required 'reasoning' item" in again()
        assert "Items are not persisted" in again(thought | {"encrypted_content": None})
        assert "could not be verified" in again(thought | {"encrypted_content": "other"})


def test_openai_caches_a_long_prefix_unasked():
    with posting(OpenAI()) as post:
        usages = [post(**said(text))[1]["usage"] for text in ("a", "a", "x" * 8000 + "b", "x" * 8000 + "c")]

    # The last two share 8,030 characters of JSON.
    assert [usage["prompt_tokens_details"]["cached_tokens"] for usage in usages] == [0, 0, 0, 2007]


def test_azure_takes_the_key_only_in_its_own_header_on_a_dated_route():
    path = "/openai/deployments/prod-eu-2/chat/completions?api-version=2024-12-01-preview"
    with posting(Azure()) as post:
        assert [post(path=path, headers=headers)[0] for headers in ({"api-key": KEY}, SIGNED_IN)] == [
            200,
            401,
        ]


def test_anthropic_wants_thinking_back_unchanged_and_in_the_same_chat():
    with posting(Anthropic()) as post:
        thought, call = post(MESSAGES)[1]["content"]
        result = {
            "role": "user",
            "content": [{"type": "tool_result", "tool_use_id": call["id"], "content": "5"}],
        }

        def again(block, **fields):
            turn = {"role": "assistant", "content": [block, call]}
            return str(post(MESSAGES, messages=[ASKED, turn, result], **fields))

        assert again(thought, **MARK).startswith("(200")
        assert "Invalid `signature`" in again(thought | {"signature": "other"})
        assert "Invalid `signature`" in again(thought | {"thinking": "other"})
        assert "bound to a different conversation" in again(thought, system="Be brief.")


def test_anthropic_caches_only_what_is_marked():
    block = {"type": "text", "text": "x" * 7972}  # 8,000 characters of JSON
    with posting(Anthropic()) as post:
        usages = [post(MESSAGES, system=[block | mark])[1]["usage"] for mark in ({}, {}, MARK, MARK)]

    counts = [
        (u["input_tokens"], u["cache_creation_input_tokens"], u["cache_read_input_tokens"]) for u in usages
    ]
    assert counts == [(2010, 0, 0), (2010, 0, 0), (10, 2000, 0), (10, 0, 2000)]


@pytest.mark.parametrize(
    ("provider", "words"),
    [
        (Google, "missing a thought_signature"),
        (OpenRouter, "reasoning details"),
        (DeepSeek, "must be passed back"),
    ],
)
def test_a_call_must_come_back_with_what_it_was_given(provider, words):
    with posting(provider()) as post:
        whole = post()[1]["choices"][0]["message"]
        (call,) = whole["tool_calls"]
        bare = {
            "role": "assistant",
            "tool_calls": [{name: call[name] for name in ("id", "type", "function")}],
        }
        result = {"role": "tool", "tool_call_id": call["id"], "content": "5"}
        kept, lost = (post(messages=[ASKED, turn, result]) for turn in (whole, bare))

    assert (kept[0], lost[0]) == (200, 400)
    assert words in str(lost[1])


def test_google_counts_thinking_only_in_the_total_and_streams_calls_with_no_index():
    with posting(Google()) as post:
        usage, stream = post()[1]["usage"], post(stream=True)[1]

    _, called, ended = (json.loads(line[6:])["choices"][0] for line in stream.split("\n\n")[:-2])
    assert usage == {"prompt_tokens": 12, "completion_tokens": 3, "total_tokens": 615}
    assert set(called["delta"]["tool_calls"][0]) == {"id", "type", "function", "extra_content"}
    assert ended["finish_reason"] == "stop"


def test_openrouter_reports_a_late_failure_with_a_status_of_200():
    with posting(OpenRouter(failures=2)) as post:
        whole, (status, stream), (_, healthy) = post(), post(stream=True), post()

    assert whole == (200, {"error": {"code": 502, "message": "Provider disconnected unexpectedly"}})
    assert (status, stream[:23]) == (200, ": OPENROUTER PROCESSING")
    assert json.loads(stream.split("data: ")[-1])["choices"][0]["finish_reason"] == "error"
    assert healthy["usage"]["cost"] == 0.0125


def test_ollama_cuts_a_long_prompt_in_silence():
    long = {"role": "user", "content": "x" * 20_000}
    with posting(Ollama()) as post:
        chats = ([ASKED], [long], [long, ASKED])
        counts = [post(messages=chat, headers={})[1]["usage"]["prompt_tokens"] for chat in chats]

    assert counts == [12, 2050, 12]


def test_ollama_ignores_max_completion_tokens():
    with posting(Ollama()) as post:
        assert post(max_completion_tokens=1)[1]["choices"][0]["finish_reason"] == "tool_calls"


def test_vllm_leaves_thoughts_in_the_content():
    with posting(VLLM()) as post:
        content = post(messages=[{"role": "tool", "content": "5"}])[1]["choices"][0]["message"]["content"]

    assert content.startswith("<think>\nIs it 99?")
    assert content.endswith("</think>\n\n5")

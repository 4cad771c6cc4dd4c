import asyncio
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest
from support.endpoint import DROP, Raw, refusal
from support.hosting import HELLO, PRICES, completion, hosted, in_turn

from coadapt.core.chat import Message, Request, Tool, ToolCall
from coadapt.core.errors import (
    BadInput,
    BadRequest,
    ContextOverflow,
    InputFlagged,
    Outage,
    ProviderRefused,
    RunFailed,
)
from coadapt.models.hosted import CostLimit, CostLimitReached, HostedModel

KEY = "sk-test-0123456789"
both_protocols = pytest.mark.parametrize("protocol", ["openai", "anthropic"])


@both_protocols
async def test_a_reply_carries_its_text_and_its_price(protocol):
    async with hosted(lambda body: "Hi there", protocol=protocol, **PRICES) as (backend, mock):
        reply = await backend.model()(HELLO)

    assert (reply.message.content, reply.finish, reply.usage.requests) == ("Hi there", "end", 1)
    assert reply.usage.usd == pytest.approx(mock.prompt_tokens * 1e-5 + 3 * 1e-3)


@both_protocols
async def test_names_that_servers_refuse_are_mapped_there_and_back(protocol):
    names = ["math.sum", "math_sum", "x" * 70 + "a", "x" * 70 + "b"]

    def call_each(body):
        sent = [tool.get("function", tool)["name"] for tool in body["tools"]]
        assert all(len(name) <= 64 and "." not in name for name in sent)
        return [ToolCall(name=name, arguments={"a": 1}) for name in sent]

    async with hosted(call_each, protocol=protocol) as (backend, _):
        reply = await backend.model()(HELLO.but(tools=tuple(Tool(name=name) for name in names)))

    assert [(call.name, call.arguments) for call in reply.message.calls] == [(n, {"a": 1}) for n in names]
    assert reply.finish == "calls"


HISTORY = Request(
    messages=[
        Message(role="system", content="Be brief."),
        Message(role="user", content="Add."),
        Message(role="assistant", calls=[ToolCall(name="a.b", arguments='{"x": 1}'), ToolCall(name="c")]),
        Message(role="tool", content="1"),
        Message(role="tool", content="2"),
        Message(role="system", content="Now answer."),
    ]
)


async def test_calls_without_ids_are_paired_with_their_results_and_encoded_once():
    async with hosted(lambda body: "3") as (backend, mock):
        await backend.model()(HISTORY)

    _, _, calling, *results, _ = mock.requests[0]["messages"]
    ids = [call["id"] for call in calling["tool_calls"]]
    assert [result["tool_call_id"] for result in results] == ids
    assert len(set(ids)) == 2
    assert calling["tool_calls"][0]["function"] == {"name": "a_b", "arguments": '{"x":1}'}


async def test_anthropic_turns_alternate_and_a_late_system_message_stays_in_place():
    async with hosted(lambda body: "3", protocol="anthropic") as (backend, mock):
        await backend.model()(HISTORY)

    body = mock.requests[0]
    assert [block["text"] for block in body["system"]] == ["Be brief."]
    assert [[block["type"] for block in turn["content"]] for turn in body["messages"]] == [
        ["text"],
        ["tool_use", "tool_use"],
        ["tool_result", "tool_result", "text"],
    ]
    assert body["messages"][1]["content"][0]["input"] == {"x": 1}


@pytest.mark.parametrize("arguments", ['{"a": ', "[]", '{"a": NaN}'])
async def test_malformed_arguments_stay_text(arguments):
    async with hosted(lambda body: ToolCall(name="f", arguments=arguments)) as (backend, _):
        assert (await backend.model()(HELLO)).message.calls[0].arguments == arguments


@pytest.mark.parametrize(
    "failure",
    [
        429,
        500,
        529,
        refusal(403, "Rate limit exceeded."),
        Raw({"error": {"message": "Down.", "code": 502}}),
        completion("insufficient_system_resource", content="Par"),
        completion(None, content=None),
        refusal(400, "Provider returned error (Internal server error, please retry)"),
        DROP,
        Raw("<html>"),
        Raw('{"choices": ['),
        Raw({"choices": []}),
        Raw("[" * 9999),
    ],
)
async def test_a_passing_failure_is_retried_counted_and_noticed_once(failure, caplog):
    async with hosted(in_turn(failure, failure, "ok")) as (backend, _):
        reply = await backend.model()(HELLO)

    assert (reply.message.content, reply.usage.requests, backend.requests) == ("ok", 3, 3)
    assert caplog.text.count("Retrying") == 1


async def test_one_hung_request_among_many_loses_nothing():
    release, first = threading.Event(), threading.Lock()

    def echo(body):
        if body["seed"] == 12 and first.acquire(blocking=False):
            release.wait(30)
        return str(body["seed"])

    async with hosted(echo, timeout_s=0.5) as (backend, _):
        replies = await asyncio.gather(*(backend.model()(HELLO.but(seed=seed)) for seed in range(20)))
        release.set()

    assert [reply.message.content for reply in replies] == [str(seed) for seed in range(20)]
    assert replies[12].usage.requests >= 2


async def test_retry_after_is_waited_out():
    async with hosted(in_turn(refusal(429, "slow down", retry_after="0.3"), "ok")) as (backend, _):
        start = time.monotonic()
        await backend.model()(HELLO)
    assert time.monotonic() - start >= 0.3


async def test_retry_time_is_counted_from_the_first_failure():
    def slow_failure_then_ok(body):
        if len(mock.requests) > 1:
            return "ok"
        time.sleep(0.3)
        return 500

    async with hosted(slow_failure_then_ok, patience_s=0.1) as (backend, mock):
        assert (await backend.model()(HELLO)).usage.requests == 2


async def test_a_call_cancelled_between_retries_ends_and_frees_its_slot():
    answers = in_turn(refusal(429, "slow down", retry_after="60"), "ok")
    async with hosted(answers, concurrency=1) as (backend, _):
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(backend.model()(HELLO), 1)
        assert (await asyncio.wait_for(backend.model()(HELLO), 30)).message.content == "ok"


@pytest.mark.parametrize(
    "failure", [503, refusal(429, "tomorrow", retry_after="Fri, 01 Jan 2100 00:00:00 GMT")]
)
async def test_a_failure_that_outlasts_patience_is_an_outage(failure):
    async with hosted(lambda body: failure, patience_s=0.1) as (backend, mock):
        with pytest.raises(Outage, match="same command"):
            await backend.model()(HELLO)
    assert backend.requests == len(mock.requests)


@pytest.mark.parametrize(
    ("answer", "error"),
    [
        (401, RunFailed),
        (403, RunFailed),
        (Raw({"error": {"message": "No more.", "code": "insufficient_quota"}}, 429), RunFailed),
        (refusal(403, 'm requires moderation. Your input was flagged for "harassment".'), InputFlagged),
        (Raw({"error": {"message": "No.", "metadata": {"reasons": ["hate"]}}}, 403), InputFlagged),
        (Raw({"error": {"message": "Filtered.", "code": "content_filter"}}, 400), InputFlagged),
        (completion("content_filter", content=""), InputFlagged),
        (completion("sensitive", content="Par"), InputFlagged),
        (Raw({"choices": [{"finish_reason": "content_filter: PROHIBITED_CONTENT"}]}), InputFlagged),
        (Raw({"error": {"message": "Bad picture.", "code": "image_parse_error"}}, 400), InputFlagged),
        (refusal(429, "Request too large for m on tokens per min (rate_limit_exceeded)"), ProviderRefused),
        (Raw({"error": {"message": "The context length is 8.", "code": 400}}), ContextOverflow),
        (Raw('[{"error": {"code": 400, "message": "API key not valid."}}]', 400), RunFailed),
        (404, BadInput),
        (Raw("", 307, {"Location": "/v1/chat/completions"}), BadInput),
        (refusal(400, "This model's maximum context length is 8 tokens."), ContextOverflow),
        (refusal(400, "prompt is too long: 9 tokens > 8 maximum"), ContextOverflow),
        (refusal(400, "temperature must be at most 2"), BadRequest),
        (refusal(400, "messages: text content blocks must be non-empty"), BadRequest),
        (refusal(400, "Bad request."), ProviderRefused),
        (refusal(429, "The project has passed its monthly spending cap."), RunFailed),
        (refusal(400, "Your budget does not cover this context length."), ProviderRefused),
    ],
)
async def test_a_lasting_failure_is_raised_at_once_as_what_it_is(answer, error):
    async with hosted(lambda body: answer) as (backend, mock):
        with pytest.raises(error) as raised:
            await backend.model()(HELLO)
    assert (raised.type, len(mock.requests)) == (error, 1)


@both_protocols
async def test_the_key_is_sent_but_never_shown(protocol, monkeypatch, caplog):
    monkeypatch.setenv(f"{protocol.upper()}_API_KEY", KEY + "\n")
    answers = in_turn(refusal(500, f"choked on {KEY}"), refusal(401, f"bad key {KEY}"))

    async with hosted(answers, protocol=protocol) as (backend, mock):
        with pytest.raises(RunFailed, match="_API_KEY") as raised:
            await backend.model()(HELLO)

    assert {KEY, f"Bearer {KEY}"} & set(mock.headers[0].values())
    assert "choked" in caplog.text
    assert KEY not in caplog.text + str(raised.value)


async def test_refused_parameters_are_learnt_once_and_stop_strings_still_apply():
    def picky(body):
        refused = {"max_tokens", "temperature", "seed", "stop"} & body.keys()
        return refusal(400, f"Unsupported parameter: '{min(refused)}'") if refused else "one. two"

    async with hosted(picky) as (backend, mock):
        first = await backend.model()(HELLO.but(stop=(".",)))
        second = await backend.model()(HELLO)

    assert (first.usage.requests, second.usage.requests) == (5, 1)
    assert (first.message.content, first.finish, first.stop_string) == ("one", "stop", ".")
    assert mock.requests[-1]["max_completion_tokens"] == HELLO.max_tokens


@pytest.mark.parametrize("failure", [429, 504, DROP])
async def test_the_cap_holds_under_retries_and_concurrency_even_if_lost_replies_are_billed(failure):
    cost_limit, bills = CostLimit(limit_usd=1.0), []

    def flaky(body):
        failing = len(mock.requests) % 3 == 0
        bills.append(0 if failing and failure == 429 else 10 * 1e-5 + 40 * 1e-3)
        usage = {"prompt_tokens": 10, "completion_tokens": 40}
        return failure if failing else Raw({"choices": [{"message": {"content": "ok"}}], "usage": usage})

    async with hosted(flaky, cost_limit, **PRICES) as (backend, mock):
        calls = [backend.model()(HELLO.but(max_tokens=40)) for _ in range(60)]
        outcomes = await asyncio.gather(*calls, return_exceptions=True)

    assert {type(outcome) for outcome in outcomes if isinstance(outcome, Exception)} == {CostLimitReached}
    assert 0.7 < sum(bills) <= cost_limit.spent_usd + 1e-9
    assert cost_limit.spent_usd <= 1.0
    assert cost_limit.reserved_usd == 0


async def test_requests_wait_for_reservations_that_turn_out_cheap():
    cost_limit = CostLimit(limit_usd=0.5)  # The worst case of one request is $0.27, and its real cost $0.001.
    async with hosted(lambda body: "ok", cost_limit, **PRICES) as (backend, _):
        replies = await asyncio.gather(*(backend.model()(HELLO) for _ in range(20)))
    assert cost_limit.spent_usd == pytest.approx(sum(reply.usage.usd for reply in replies))


async def test_a_reply_without_usage_is_charged_the_worst_case():
    async with hosted(lambda body: Raw({"choices": [{"message": {}}]}), **PRICES) as (backend, _):
        assert (await backend.model()(HELLO)).usage.usd > HELLO.max_tokens * 1e-3


async def test_what_a_hosted_model_cannot_do_is_refused():
    async with hosted(lambda body: "ok") as (backend, _):
        with pytest.raises(BadInput, match="usd_per_million_input"):
            HostedModel(backend.endpoint, CostLimit(limit_usd=1))
        with pytest.raises(BadInput, match="adapter"):
            backend.model(Path("adapter.safetensors"))
        with pytest.raises(BadRequest, match="grammar"):
            await backend.model()(HELLO.but(grammar='start: "a"'))


def test_hosted_models_need_no_torch():
    code = "import sys, coadapt.models.hosted, coadapt.models.http; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0

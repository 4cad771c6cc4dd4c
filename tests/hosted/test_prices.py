"""The expected costs are worked by hand, from the prices that the pinned genai-prices lists."""

import pytest
from pydantic_core import to_json
from support.endpoint import Raw
from support.hosting import HELLO, PRICES, completion, hosted

from coadapt.core.chat import Message
from coadapt.core.media import Media
from coadapt.models.hosted import CostLimit, CostLimitReached, Endpoint
from coadapt.models.hosted.prices import Prices
from coadapt.models.hosted.worst_case import worst_usd

CACHED = {"prompt_tokens": 1000, "completion_tokens": 100, "prompt_tokens_details": {"cached_tokens": 800}}


@pytest.mark.parametrize(
    ("settings", "micro_usd"),
    [
        ({"name": "gpt-4o-mini"}, 200 * 0.15 + 800 * 0.075 + 100 * 0.6),
        (PRICES, 1000 * 10 + 100 * 1000),
        (PRICES | {"usd_per_million_cached": 1}, 200 * 10 + 800 * 1 + 100 * 1000),
        ({"name": "ollama:gpt-4o-mini"}, 0),
    ],
)
async def test_cached_tokens_have_their_own_price(settings, micro_usd):
    cap = CostLimit(limit_usd=5)
    async with hosted(lambda body: completion(content="ok", usage=CACHED), cap, **settings) as (model, _):
        usage = (await model(HELLO)).usage

    assert (usage.prompt_tokens, usage.cached_tokens) == (1000, 800)
    assert usage.usd == cap.spent_usd == pytest.approx(micro_usd / 1e6)


async def test_writing_to_anthropics_cache_costs_more_and_reading_costs_less():
    usage = {"input_tokens": 10, "cache_creation_input_tokens": 100, "cache_read_input_tokens": 1000}
    answer = Raw({"content": [{"type": "text", "text": "ok"}], "usage": usage | {"output_tokens": 5}})

    async with hosted(lambda body: answer, name="anthropic:claude-opus-5") as (model, _):
        used = (await model(HELLO)).usage

    assert used.prompt_tokens == 1110
    assert used.usd == pytest.approx((10 * 5 + 100 * 6.25 + 1000 * 0.5 + 5 * 25) / 1e6)


async def test_reasoning_that_is_only_in_the_total_is_paid_for():
    usage = {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 115}
    async with hosted(lambda body: completion(content="ok", usage=usage), **PRICES) as (model, _):
        used = (await model(HELLO)).usage

    assert (used.reply_tokens, used.reasoning_tokens) == (105, 100)
    assert used.usd == pytest.approx((10 * 10 + 105 * 1000) / 1e6)


def test_an_open_model_is_priced_at_its_makers_url_and_not_at_an_unknown_one():
    assert Endpoint(name="deepseek-chat", url="https://api.deepseek.com").priced
    assert not Endpoint(name="deepseek-chat", url="http://127.0.0.1:8000").priced


async def test_a_large_image_does_not_reserve_a_token_for_each_byte():
    picture = Media.of(b"\x89PNG\r\n\x1a\n" + bytes(2**20), "image/png")
    request = HELLO.but(messages=(Message(role="user", content="What is this?", media=(picture,)),))

    async with hosted(lambda body: "A square.", cap := CostLimit(limit_usd=1), **PRICES) as (model, mock):
        await model(request)

    assert mock.requests[0]["messages"][0]["content"][1]["image_url"]["url"].startswith("data:image/png")
    assert 0.5 < cap.dearest_usd < 1


@pytest.mark.parametrize(
    ("fields", "prompt_tokens"),
    [
        ({"tools": [{"type": "namespace"}, {"type": "tool_search"}, {"name": "add"}]}, 0),
        ({"tools": [{"type": "web_search"}]}, 200_000),
        ({"previous_response_id": "resp_1"}, 200_000),
        ({"input": [{"content": [{"type": "input_file", "file_id": "file-1"}]}]}, 200_000),
        ({"input": [{"content": [{"type": "input_image", "image_url": "https://example.com/a"}]}]}, 50_000),
    ],
)
def test_the_worst_case_allows_for_what_a_request_only_points_to(fields, prompt_tokens):
    body = fields | {"max_output_tokens": 10, "n": 3}
    data = to_json(body)
    assert worst_usd(body, data, Prices.given(1e6, 2e6)) == len(data) + 1024 + prompt_tokens + 2 * 10 * 3


async def test_a_bill_over_the_worst_case_is_noticed_and_later_requests_reserve_as_much(caplog):
    dear = completion(content="ok", usage={"prompt_tokens": 9, "completion_tokens": 4, "cost": 0.6})
    async with hosted(lambda body: dear, cap := CostLimit(limit_usd=1), name="gpt-4o") as (model, _):
        await model(HELLO)
        with pytest.raises(CostLimitReached):
            await model(HELLO)
    assert (cap.spent_usd, caplog.text.count("the cap may be passed")) == (0.6, 1)

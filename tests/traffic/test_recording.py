"""`serve --record`: what is kept, feedback on it, and its deletion."""

import asyncio
import json
import time

import anthropic
import openai
import pytest
from prometheus_client.parser import text_string_to_metric_families
from support.endpoint import Raw, mock_endpoint
from support.projects import coadapt_command, write_project
from support.traffic import (
    ask,
    chat,
    client_of,
    corrected,
    exchange,
    files_with,
    function_project,
    levelled,
    record,
)

import coadapt
from coadapt.service import routes
from coadapt.store.database import read_store, write_store
from coadapt.traffic.log import open_log
from coadapt.traffic.settings import TrafficSettings


@pytest.fixture
def project(tmp_path):
    with mock_endpoint(levelled) as endpoint:
        yield write_project(tmp_path, endpoint.url)


def said(project):
    return {
        one.exchange.id: one.feedback.model_dump(exclude_defaults=True) for one in coadapt.exchanges(project)
    }


async def test_without_record_nothing_is_kept_and_feedback_says_so(project):
    async with coadapt.serving(project) as url, client_of(url) as client:
        reply, _ = await ask(client, "Echo a private matter")
        refused = await client.post("/v1/feedback", json={"id": reply, "score": 1})

    assert refused.status_code == 404 and "--record" in refused.text
    assert not files_with(project, "a private matter") and not said(project)


async def test_the_id_that_each_sdk_shows_takes_feedback_streamed_or_not(project):
    messages = [{"role": "user", "content": "Echo hello"}]
    async with coadapt.serving(project, record=True) as url:
        ours, theirs = (
            openai.AsyncOpenAI(base_url=f"{url}/v1", api_key="k"),
            anthropic.AsyncAnthropic(base_url=url, api_key="k"),
        )
        whole = await ours.chat.completions.create(model="m", messages=messages, user="ann")
        chunks = await ours.chat.completions.create(model="m", messages=messages, stream=True)
        (streamed,) = {chunk.id async for chunk in chunks}
        response = await ours.responses.create(model="m", input="Echo hello", safety_identifier="ann")
        message = await theirs.messages.create(
            model="m", messages=messages, max_tokens=50, metadata={"user_id": "ann"}
        )
        ids = [whole.id, streamed, response.id, message.id]
        for name in ids:
            await asyncio.to_thread(coadapt.feedback, url, name, score=True)
        await asyncio.to_thread(coadapt.feedback, project, whole.id, comment="Fine.", reference="hi")

    assert said(project) == {name: {"score": 1} for name in ids} | {
        whole.id: {"score": 1, "comment": "Fine.", "reference": "hi"}
    }
    assert {one.exchange.reply.content for one in coadapt.exchanges(project)} == {"hello at 0"}
    assert coadapt.forget(project, user="ann").exchanges == 3 and list(said(project)) == [streamed]


async def test_a_provider_that_gives_every_reply_the_same_id_crosses_no_feedback(tmp_path):
    def respond(body):
        if not body.get("stream"):
            return "Whole."
        deltas = [({"role": "assistant", "content": '"id":"mock"'}, None), ({}, "stop")]
        chunks = (
            {"id": "mock", "choices": [{"index": 0, "delta": d, "finish_reason": end}]} for d, end in deltas
        )
        events = "".join(f"data: {json.dumps(chunk)}\n\n" for chunk in chunks) + "data: [DONE]\n\n"
        return Raw(events, headers={"Content-Type": "text/event-stream"})

    with mock_endpoint(respond) as endpoint:
        async with coadapt.serving(write_project(tmp_path, endpoint.url), record=True, bare=True) as url:
            create = openai.AsyncOpenAI(base_url=f"{url}/v1", api_key="k").chat.completions.create
            whole = [(await create(**chat("Hello"))).id for _ in range(2)]
            chunks = [chunk async for chunk in await create(**chat("Hello"), stream=True)]

    replies = {one.exchange.id: one.exchange.reply.content for one in coadapt.exchanges(tmp_path)}
    assert replies == dict.fromkeys(whole, "Whole.") | {chunk.id: '"id":"mock"' for chunk in chunks}
    assert len(replies) == 3 and chunks[0].choices[0].delta.content == '"id":"mock"'


async def test_secrets_and_users_ids_are_not_stored(project, monkeypatch):
    ours, pasted = "the-servers-own-key", "sk-proj-abcdefghijklmnopqrstuv"
    monkeypatch.setenv("COADAPT_API_KEY", ours)
    async with (
        coadapt.serving(project, record=True) as url,
        client_of(url, headers={"x-api-key": ours}) as client,
    ):
        reply, _ = await ask(client, f"Echo {ours} {pasted}", user="ann@example.com")
        given = {"id": reply, "comment": "at postgres://me:hunter2222@db", "reference": pasted}
        assert (await client.post("/v1/feedback", json=given)).status_code == 200

    (found,) = coadapt.exchanges(project)
    assert found.exchange.messages[0].content == "Echo [credential] [credential]"
    assert not any(files_with(project, secret) for secret in (ours, pasted, "hunter2222", "ann@example"))


async def test_everything_but_health_needs_the_key(project, monkeypatch):
    monkeypatch.setenv("COADAPT_API_KEY", "the-servers-own-key")
    (known,) = corrected(project, 1)
    async with coadapt.serving(project, record=True) as url, client_of(url) as client:
        posts = [await client.post(f"/v1/{route}", json={"id": known.id}) for route in ("feedback", "forget")]
        assert [one.status_code for one in (*posts, await client.get("/metrics"))] == [401] * 3
        assert (await client.get("/health")).json() == {"status": "ok"}
        with pytest.raises(coadapt.BadInput, match="401"):
            await asyncio.to_thread(coadapt.feedback, url, known.id, score=1, key="wrong")
        await asyncio.to_thread(coadapt.feedback, f"{url}/v1", known.id, score=1)

    assert said(project)[known.id]["score"] == 1


async def test_bad_feedback_gets_a_clear_refusal_and_changes_nothing(project):
    (known,) = record(project, (exchange("Hello"), None))
    nested = json.loads("[" * 17 + "]" * 17)
    cases = [
        ({"id": "nobody's", "score": 1}, 404, "No reply with the id"),
        ({"score": 1}, 400, "needs an `id`"),
        ({"id": 7, "score": 1}, 400, "needs an `id`"),
        ({"id": known.id}, 400, "says nothing"),
        ({"id": known.id, "score": 5}, 400, "from 0 to 1"),
        ({"id": known.id, "score": "good"}, 400, "from 0 to 1"),
        ({"id": known.id, "score": 10**400}, 400, ""),
        ({"id": known.id, "rating": 1}, 400, "no field 'rating'"),
        ({"id": known.id, "comment": ["a"]}, 400, "must be a text"),
        ({"id": known.id, "reference": nested}, 400, "at most 16 deep"),
        ({"id": known.id, "comment": "a" * 70_000}, 413, "64 KiB"),
        ({"id": known.id, "reference": "a" * 2_000_000}, 413, "64 KiB"),
        ([known.id], 400, "JSON object"),
    ]
    async with coadapt.serving(project, record=True) as url, client_of(url) as client:
        for body, status, message in cases:
            response = await client.post("/v1/feedback", json=body)
            assert response.status_code == status and message in response.json()["error"]["message"]

    assert said(project) == {known.id: {}}


async def test_feedback_is_limited_for_one_reply_and_for_the_server(project, monkeypatch):
    monkeypatch.setattr(routes, "MOST_A_MINUTE", 25)
    first, second = record(project, (exchange("a"), None), (exchange("b"), None))
    async with coadapt.serving(project, record=True) as url, client_of(url) as client:
        bodies = [{"id": first.id, "comment": str(n)} for n in range(21)] + [
            {"id": second.id, "score": 1}
        ] * 5
        responses = [await client.post("/v1/feedback", json=body) for body in bodies]

    assert [one.status_code for one in responses] == [200] * 20 + [429] + [200] * 4 + [429]
    assert "20 times" in responses[20].text and "25 times a minute" in responses[-1].text


async def test_a_score_is_read_in_the_projects_range(tmp_path):
    (known,) = record(tmp_path, (exchange("a"), None))
    coadapt.feedback(
        function_project(tmp_path, scorer=lambda task, episode: 1, score_range=[1, 5]), known.id, score=4
    )
    assert said(function_project(tmp_path)) == {known.id: {"score": 0.75}}


async def test_metrics_count_requests_and_feedback(project):
    async with coadapt.serving(project, record=True) as url, client_of(url) as client:
        reply, _ = await ask(client, "Echo one")
        await client.post("/v1/chat/completions", json=chat("Echo two", logprobs=True))
        await client.post("/v1/feedback", json={"id": reply, "score": 0})
        text = (await client.get("/metrics")).text

    samples = [one for family in text_string_to_metric_families(text) for one in family.samples]
    values = {(one.name, one.labels.get("outcome")): one.value for one in samples}
    assert values["coadapt_requests_total", "answered"] == values["coadapt_requests_total", "failed"] == 1
    assert values["coadapt_feedback_total", None] == values["coadapt_agent_share", None] == 1
    assert values["coadapt_request_seconds_count", None] == 2 and values["coadapt_tokens_total", None] > 0


def test_the_size_cap_takes_old_exchanges_and_first_those_with_no_feedback(tmp_path):
    all_ = record(
        tmp_path, *((exchange("x" * 10_000), {"score": 1} if n % 10 == 0 else None) for n in range(200))
    )

    with open_log(tmp_path / ".coadapt") as log:
        log.trim(TrafficSettings(max_mb=1))
        assert 0.8e6 < log.totals().size_bytes <= 1e6 and log.totals().rated == 20
        assert {one.id for one in all_[-40:]} <= log.ids()


async def test_a_server_deletes_what_is_past_the_retention_period(project):
    (project / "coadapt.toml").write_text(
        (project / "coadapt.toml").read_text() + "[traffic]\nkeep_days = 1e-6\n"
    )
    async with coadapt.serving(project, record=True) as url, client_of(url) as client:
        await ask(client, "Echo a passing thought")
        await asyncio.sleep(0.3)
        deadline = time.monotonic() + 30
        while files_with(project, "a passing thought") and time.monotonic() < deadline:
            await asyncio.sleep(0.1)
        assert not files_with(project, "a passing thought")


def test_deleting_a_user_erases_the_copies_in_runs_and_leaves_the_rest(tmp_path):
    project = function_project(tmp_path)
    private = [exchange(f"Ann's {n} + 1 at 1", user=f"ann{n}") for n in (7001, 7002)]
    record(tmp_path, (private[0], {"reference": "7002"}))
    corrected(tmp_path, 60)
    record(tmp_path, (private[1].but(time_s=time.time()), {"reference": "7003"}))
    result = coadapt.evolve(project)
    coadapt.evaluate(project, split="train")
    assert {path.suffix for path in files_with(tmp_path, "s 7002 + 1")} >= {".sqlite", ".json"}

    assert coadapt.forget(project, user="ann7001") == coadapt.Forgotten(exchanges=1, copies_erased=True)
    with write_store(project.store):
        assert coadapt.forget(project, id=private[1].id) == coadapt.Forgotten(
            exchanges=1, copies_erased=False
        )
    corrected(tmp_path, 40, level=2)
    coadapt.evolve(project)

    assert not files_with(tmp_path, "s 7001 + 1") and not files_with(tmp_path, "s 7002 + 1")
    with read_store(project.store) as store:
        first = store.runs()[0]
        gone = [row for row in first.trials() if row.task in {one.id for one in private}]
        assert gone and not any(store.episode(row.episode) for row in gone)
        assert first.result().after == result.after
        assert [task.input for task in first.tasks("test") if task.id == private[1].id] == ["[deleted]"]
    assert "Level 1." in coadapt.report(project, run=first.header.id).read_text()


async def test_deletion_works_over_http_and_on_the_command_line(project):
    one, _, _, kept = record(project, *((exchange("Hi", user=user), None) for user in ("a", "b", "b", "c")))
    async with coadapt.serving(project, record=True) as url, client_of(url) as client:
        assert (await client.post("/v1/forget", json={"user": "b"})).json()["exchanges"] == 2
        assert (await client.post("/v1/forget", json={})).status_code == 400

    assert coadapt_command("traffic", "forget", project, "--id", one.id).stdout == "Deleted exchanges: 1.\n"
    assert json.loads(coadapt_command("traffic", "list", project).stdout)["id"] == kept.id

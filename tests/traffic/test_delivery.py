"""A running server takes up winners, tries them on some users, and goes back."""

import asyncio
import itertools
from collections import Counter

import pytest
from support.endpoint import mock_endpoint
from support.projects import sums, wordy, write_project
from support.traffic import (
    ask,
    client_of,
    corrected,
    level_of,
    levelled,
    levelled_project,
    until,
    until_level,
)

import coadapt
from coadapt.guard.evidence import verify_log
from coadapt.guard.layout import server_folder
from coadapt.service import canary
from coadapt.traffic.deliveries import read_deliveries
from coadapt_kernel.operator import entries


@pytest.fixture
def project(tmp_path):
    with mock_endpoint(levelled) as endpoint:
        yield levelled_project(tmp_path, endpoint.url)


async def improve(project, level):
    corrected(project.folder, 40, level)
    result = await asyncio.to_thread(coadapt.evolve, project)
    assert result.verdict == "improved"
    return result.winner


async def test_no_request_fails_or_is_crossed_while_the_agent_changes(project):
    async def keep_asking(name):
        for number in itertools.count():
            text, _, level = (await ask(client, f"Echo {name}-{number}"))[1].split()
            assert text == f"{name}-{number}"
            levels[int(level)] += 1
            await asyncio.sleep(0.05)

    levels = Counter()
    async with (
        coadapt.serving(project, record=True) as url,
        client_of(url) as client,
        asyncio.TaskGroup() as group,
    ):
        clients = [group.create_task(keep_asking(name)) for name in range(8)]
        winners = []
        for level in (1, 2):
            winners.append(await improve(project, level))
            await until_level(client, level)
        for level in (1, 0):
            assert "Level" in await asyncio.to_thread(coadapt.rollback, project.folder)
            await until_level(client, level)
        for task in clients:
            task.cancel()
    start = coadapt.runs(project)[0].start

    kernel = project.layout().folder
    promoted = [entry["candidate"] for entry in entries(server_folder(kernel), "promote")]
    assert promoted == [start, *winners, winners[0], start] and verify_log(kernel).server.signed
    assert sum(levels.values()) > 8 and coadapt.status(project).agent == start
    with pytest.raises(coadapt.BadInput, match="nothing to roll back"):
        coadapt.rollback(project.folder)


async def test_a_conversation_keeps_its_agent_with_an_id_or_without(project):
    async with coadapt.serving(project) as url, client_of(url) as client:
        named = {"x-conversation-id": "chat-1"}
        await ask(client, "Echo hello", headers=named)
        _, reply = await ask(client, "Echo first")
        earlier = [{"role": "user", "content": "Echo first"}, {"role": "assistant", "content": reply}]
        await improve(project, 1)
        await until_level(client, 1)

        assert (await ask(client, "Echo second", *earlier))[1] == "second at 0"
        trimmed = [
            {"role": "user", "content": "Echo second"},
            {"role": "assistant", "content": "second at 0"},
        ]
        assert (await ask(client, "Echo third", *trimmed))[1] == "third at 0"
        assert (await ask(client, "Echo second", *earlier, user="somebody else"))[1] == "second at 1"
        assert await level_of(client, headers=named) == 0


async def test_a_rollback_holds_after_a_restart_and_the_next_run_starts_from_it(project):
    async with coadapt.serving(project) as url, client_of(url) as client:
        await improve(project, 1)
        await until_level(client, 1)
    coadapt.rollback(project.folder)

    async with coadapt.serving(project) as url, client_of(url) as client:
        assert await level_of(client) == 0
        await improve(project, 1)
        await until_level(client, 1)

    first, second = coadapt.runs(project)
    assert first.start == second.start


async def test_a_server_with_a_chosen_agent_keeps_it(project):
    async with coadapt.serving(project, agent="start") as url, client_of(url) as client:
        await improve(project, 1)
        await asyncio.sleep(1)
        assert await level_of(client) == 0


async def test_a_run_on_a_task_file_is_delivered_too_unless_it_had_another_model(tmp_path, caplog):
    async def has_warned():
        return "had other model than this server" in caplog.text

    async def is_terse():
        return (await ask(client, "What is 2 + 3?"))[1] == "5"

    with mock_endpoint(wordy) as endpoint:
        write_project(tmp_path, endpoint.url)
        async with coadapt.serving(tmp_path) as url, client_of(url) as client:
            write_project(tmp_path, endpoint.url, model="extra = { top_k = 5 }")
            await asyncio.to_thread(coadapt.evolve, tmp_path)
            await until(has_warned)
            assert not await is_terse()

            write_project(tmp_path, endpoint.url, sums(41))
            await asyncio.to_thread(coadapt.evolve, tmp_path)
            await until(is_terse)

            coadapt.apply(tmp_path)
            coadapt.rollback(tmp_path)
            assert not (tmp_path / "harness").exists() and await is_terse()


async def start_trial(project):
    async def is_on_trial():
        return bool(read_deliveries(project.store).canary)

    winner = await improve(project, 1)
    await until(is_on_trial)
    await asyncio.sleep(0.5)
    return winner


@pytest.mark.parametrize(("liked", "final"), [(1, 1), (0, 0)])
async def test_a_canary_gets_its_share_of_users_until_their_feedback_decides(project, liked, final):
    async with coadapt.serving(project, record=True, canary=0.25) as url, client_of(url) as client:
        winner = await start_trial(project)
        levels = [await level_of(client, user=f"user {n}") for n in range(120)]
        assert 15 <= sum(levels) <= 45 and levels[:20] == [
            await level_of(client, user=f"user {n}") for n in range(20)
        ]
        assert coadapt.status(project).agent != winner

        for number in range(60):
            reply, text = await ask(client, "Echo hi", user=f"user {number}")
            await client.post("/v1/feedback", json={"id": reply, "score": text == f"hi at {liked}"})

        async def is_settled():
            return {await level_of(client, user=f"user {n}") for n in range(40)} == {final}

        await until(is_settled)
    assert (coadapt.status(project).agent == winner) == bool(final)


async def test_one_user_cannot_decide_a_trial_which_outlasts_a_restart_and_ends_in_time(project, monkeypatch):
    async with coadapt.serving(project, record=True, canary=0.5) as url, client_of(url) as client:
        await start_trial(project)
        fan = [await level_of(client, user=n) for n in range(30)].index(1)
        for _ in range(40):
            await client.post(
                "/v1/feedback", json={"id": (await ask(client, "Echo hi", user=fan))[0], "score": 1}
            )

    async with coadapt.serving(project, record=True) as url, client_of(url) as client:
        await asyncio.sleep(0.6)
        assert await level_of(client, user=fan) == 1 and read_deliveries(project.store).canary
        monkeypatch.setattr(canary, "LONGEST_DAYS", 0)

        async def is_withdrawn():
            return await level_of(client, user=fan) == 0

        await until(is_withdrawn)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"canary": 0.1}, "Add --record"),
        ({"canary": 1.0, "record": True}, "between 0 and 1"),
        ({"learn": True, "agent": "start"}, "keeps that agent"),
        ({"learn": True, "bare": True}, "Leave one out"),
        ({"learn": True}, "needs a project file"),
    ],
)
def test_options_that_cannot_work_are_refused(project, options, message):
    with pytest.raises(coadapt.BadInput, match=message):
        coadapt.serve(project, **options)

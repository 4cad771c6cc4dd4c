import asyncio
import re
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing
from html import unescape
from urllib.request import urlopen

import aiohttp
import pytest
from support.guarding import PERMIT, Shop, until
from support.stored_run import SEALED, StoredRun
from yarl import URL

from coadapt.core.errors import BadInput
from coadapt.pages import episodes
from coadapt.pages.live import serve


@pytest.fixture
def made(store):
    return StoredRun(store).search()


@pytest.fixture
async def address(made):
    async with serve(made.store.folder, 0) as address:
        yield URL(address)


@pytest.fixture
async def get(address):
    async def get(path, method="GET", **headers):
        async with session.request(method, path, headers=headers) as response:
            return response.status, await response.text()

    async with aiohttp.ClientSession(address.origin()) as session:
        yield get


def listed(page):
    return re.findall(r'href="/episodes/(\w+)', page)


async def test_the_test_is_hidden_everywhere_until_the_run_has_a_result(made, get):
    name = made.run.header.id
    lists = ["", "?split=test", "?only=denied", "?q=sealed", "?task=test-0"]
    paths = ["/", "/run?all=1", "/runs", f"/compare?a={name}&b={name}", f"/candidates/{made.winner}"]
    paths += [f"/episodes{query}" for query in lists]
    before = [await get(path) for path in paths]
    made.unseal()
    assert [await get(path) for path in paths] == before
    assert {status for status, _ in before} == {200}
    transcripts = [f"/episodes/{made.after[0]}", f"/episodes/{made.denied}/{made.after[0]}"]
    assert [(await get(path))[0] for path in transcripts] == [404, 404]

    made.finish()
    for path in ["/", *transcripts]:
        assert SEALED in (await get(path))[1]


async def test_a_new_run_takes_over_and_hides_the_test_episodes_of_the_last(made, get):
    made.unseal().finish()
    StoredRun(made.store, "second")
    assert "tiny-model second" in (await get("/"))[1]
    assert (await get(f"/episodes/{made.after[0]}"))[0] == 404
    assert (await get(f"/episodes/{made.after[0]}?of={made.run.header.id[:12]}"))[0] == 200


async def test_a_transcript_is_served_whole(made, get):
    episode = made.trial(made.winner, "train", 3, 1, steps=30)
    _, page = await get(f"/episodes/{episode}")
    assert page.count("Done plain") == 30


async def test_the_pages_of_the_list_hold_every_episode_once_newest_first(made, get, monkeypatch):
    monkeypatch.setattr(episodes, "PAGE_SIZE", 10)
    stored, (_, first) = [row.episode for row in made.run.trials()], await get("/episodes")
    made.trial(made.winner, "train", 3, 1)
    _, second = await get(unescape(re.search('id="older" href="(.*?)"', first)[1]))
    assert listed(first) + listed(second) == stored[::-1]
    assert ("Older" in first, "Older" in second) == (True, False)


async def test_the_list_can_be_narrowed(made, get):
    assert listed((await get("/episodes?only=denied"))[1]) == [made.denied]
    assert len(listed((await get(f"/episodes?only=failed&candidate={made.edited[:8]}"))[1])) == 2


@pytest.mark.parametrize(
    "query", ["before=two", f"before={2**63}", "only=best", "split=all", "q=" + "x" * 501]
)
async def test_a_bad_query_is_explained(get, query):
    status, text = await get(f"/episodes?{query}")
    assert status == 400
    assert query.partition("=")[0] in re.search('id="error".*', text)[0]


@pytest.mark.parametrize(
    ("host", "status"),
    [("localhost:9000", 200), ("elsewhere.test", 403), ("localhost.elsewhere.test", 403), ("", 403)],
)
async def test_only_a_loopback_name_is_answered(get, host, status):
    assert (await get("/", Host=host))[0] == status


async def test_a_damaged_episode_is_named_and_the_page_goes_on(made, get, caplog):
    episode = made.trial(made.winner, "train", 3, 1)
    with closing(sqlite3.connect(made.store.folder / "store.sqlite", isolation_level=None)) as database:
        database.execute("UPDATE episodes SET body = x'00' WHERE id = ?", (episode,))
    status, text = await get(f"/episodes/{episode}")
    assert (status, "or damaged" in text) == (200, True)
    assert "store.sqlite is damaged" in caplog.text
    assert (await get("/"))[0] == 200


@pytest.fixture
def shop(made):
    ask = '@approval("always") forbid(principal, action == Action::"send", resource);'
    return Shop(made.store.folder.parent).write(rules=PERMIT + ask)


async def test_an_approval_needs_the_token_and_is_given_once(shop, address, get):
    token = address.fragment.removeprefix("token=")
    async with shop.episode() as act:
        assert (await act("send", to="ann\u202e")).status == "denied"
        _, page = await get("/approvals")
        assert "ann<mark>\\u202e</mark>" in page
        assert token not in page + (await get("/"))[1]
        (path,) = re.findall('data-post="(.*?)"', page)

        assert (await get(path))[0] == 405
        for headers in ({}, {"Authorization": "Bearer "}, {"Authorization": f"Bearer {token[:-1]}é"}):
            assert (await get(path, "POST", **headers))[0] == 403
        assert shop.entries("approve") == []

        assert [(await get(path, "POST", Authorization=f"Bearer {token}"))[0] for _ in range(2)] == [200, 400]
        assert [(await act("send", to="ann\u202e")).status for _ in range(2)] == ["ok", "denied"]


async def test_a_waiting_call_is_only_counted_while_the_test_runs(shop, made, get):
    made.run.set_progress(made.run.progress().but(phase="test"))
    async with shop.episode(request=SEALED, approval_wait_s=60) as act:
        call = asyncio.create_task(act("send", to=SEALED))
        (waiting,) = await until(shop.waiting)
        _, page = await get("/approvals")
        await shop.answer(waiting, "deny")
        await call
    assert "1 call waiting" in page
    assert SEALED not in page


async def test_a_port_in_use_is_bad_input(made, address):
    with pytest.raises(BadInput, match="Choose another with --port"):
        async with serve(made.store.folder, address.port):
            pass


async def test_a_missing_project_is_bad_input(tmp_path):
    with pytest.raises(BadInput, match="There is no folder"):
        async with serve(tmp_path / "mistyped" / ".coadapt", 0):
            pass


def test_the_command_serves_until_it_is_interrupted(made):
    program = "import typer; from coadapt.cli.ui import ui; typer.run(ui)"
    command = [sys.executable, "-c", program, str(made.store.folder.parent), "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            with urlopen(process.stdout.readline().split()[-1], timeout=30) as response:
                assert b"No verdict yet" in response.read()
            process.send_signal(signal.SIGINT)
            assert "Traceback" not in process.communicate(timeout=30)[1]
        finally:
            process.kill()
    assert process.returncode == 130

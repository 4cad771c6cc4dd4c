"""A server that is killed, stopped or out of disk, and runs that it starts by itself."""

import asyncio
import resource
import signal
import threading
import time

import psutil
import pytest
from support.endpoint import mock_endpoint
from support.projects import coadapt_command, wordy, write_project
from support.traffic import ask, chat, client_of, corrected, levelled, server_process, until

import coadapt
from coadapt.core.chat import ToolCall
from coadapt.guard.control import Operator
from coadapt.guard.launch import open_kernel
from coadapt.service.learner import Learner
from coadapt.traffic.deliveries import Attempt, change_deliveries, read_deliveries

TOOLS = '''
def ping(text: str) -> str:
    """Send a text."""
    return "sent"
'''
DAY_S = 86_400


def pinging(body):
    last = body["messages"][-1]
    if last["role"] == "tool":
        return last["content"]
    return ToolCall(name="ping", arguments={"text": "a"}) if last["content"] == "Ping" else levelled(body)


def with_tools(folder, url, tables=""):
    write_project(folder, url, top='tools = "tools.py"', tables=tables)
    (folder / "tools.py").write_text(TOOLS)
    return folder


async def test_feedback_that_was_acknowledged_survives_a_kill(tmp_path):
    async def rate(number):
        reply, _ = await ask(client, f"Echo {number}")
        assert (await client.post("/v1/feedback", json={"id": reply, "comment": str(number)})).is_success

    with mock_endpoint(levelled) as endpoint:
        with server_process(write_project(tmp_path, endpoint.url), "--record") as (server, url):
            async with client_of(url) as client:
                await asyncio.gather(*map(rate, range(30)))
                server.kill()

        kept = {one.feedback.comment: one.exchange.reply.content for one in coadapt.exchanges(tmp_path)}
    assert kept == {str(number): f"{number} at 0" for number in range(30)}


async def test_on_sigterm_the_requests_under_way_are_answered_and_recorded(tmp_path):
    arrived = threading.Event()

    def slow(body):
        arrived.set()
        time.sleep(3)
        return levelled(body)

    with (
        mock_endpoint(slow) as endpoint,
        server_process(write_project(tmp_path, endpoint.url), "--record") as (server, url),
    ):
        async with client_of(url) as client:
            asking = asyncio.create_task(ask(client, "Echo slowly"))
            await asyncio.to_thread(arrived.wait, 30)
            server.send_signal(signal.SIGTERM)
            reply, text = await asking
        assert (text, server.wait(30)) == ("slowly at 0", 0)

    assert [one.exchange.id for one in coadapt.exchanges(tmp_path)] == [reply]


async def test_a_full_disk_stops_tools_and_recording_until_there_is_room_and_never_the_serving(tmp_path):
    def limit_files(most_bytes):
        for process in (psutil.Process(server.pid), *psutil.Process(server.pid).children()):
            resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (most_bytes, resource.RLIM_INFINITY))

    def health_is(failing):
        async def holds():
            assert (await ask(client, "Echo still"))[1] == "still at 0"
            return (await client.get("/health")).json().get("failing") == failing

        return holds

    with (
        mock_endpoint(pinging) as endpoint,
        server_process(with_tools(tmp_path, endpoint.url), "--record") as (server, url),
    ):
        async with client_of(url) as client:
            reply, _ = await ask(client, "Ping")
            assert (await client.post("/v1/feedback", json={"id": reply, "score": 1})).is_success
            limit_files(1)
            await until(health_is(["kernel", "recording"]))
            refused = await client.post("/v1/chat/completions", json=chat("Ping"))
            lost = await client.post("/v1/feedback", json={"id": reply, "score": 0})
            assert (refused.status_code, lost.status_code) == (503, 503) and "cannot write" in refused.text

            limit_files(resource.RLIM_INFINITY)
            await until(health_is(None))
            later, text = await ask(client, "Ping")
            assert (
                text == "sent"
                and (await client.post("/v1/feedback", json={"id": later, "score": 1})).is_success
            )

    scores = {one.exchange.id: one.feedback.score for one in coadapt.exchanges(tmp_path)}
    assert scores[reply] == scores[later] == 1


async def test_the_operator_governs_a_server_that_stands_beside_a_runs_kernel(tmp_path):
    async def is_denied():
        return "Denied" in (await ask(client, "Ping"))[1]

    async def is_asked():
        return any(call.waits for call in operator.asked().values())

    with mock_endpoint(pinging) as endpoint:
        layout = coadapt.Project.read(
            with_tools(tmp_path, endpoint.url, "[kernel]\napproval_wait_s = 30\n")
        ).layout()
        operator = Operator(layout)
        with pytest.raises(coadapt.RunFailed, match="stopped"):
            async with coadapt.serving(tmp_path) as url, client_of(url) as client:
                async with open_kernel(layout) as kernel:
                    await kernel.tighten("forbid (principal, action, resource);")
                await until(is_denied)
                assert await asyncio.to_thread(operator.loosen) and not await is_denied()
                await asyncio.to_thread(operator.stop)
                await asyncio.sleep(30)
        with pytest.raises(coadapt.RunFailed, match="stopped"):
            async with coadapt.serving(tmp_path):
                pass

        assert operator.resume() and operator.rotate()
        (tmp_path / "rules.cedar").write_text(
            "permit (principal, action, resource); @approval forbid (principal, action, resource);"
        )
        async with coadapt.serving(tmp_path) as url, client_of(url) as client:
            asking = asyncio.create_task(ask(client, "Ping"))
            await until(is_asked)
            await asyncio.to_thread(operator.answer, *operator.asked().values(), "approve")
            assert (await asking)[1] == "sent"

    assert "So does the server's log" in coadapt_command("kernel", "verify", tmp_path).stdout
    log = tmp_path / ".coadapt/server/kernel/log.jsonl"
    log.write_text(log.read_text().replace('"tool":"ping"', '"tool":"pong"'))
    assert coadapt_command("kernel", "verify", tmp_path).returncode == 1


async def test_without_the_operators_key_a_server_makes_no_other_and_uses_the_projects_log(tmp_path):
    with mock_endpoint(levelled) as endpoint:
        layout = coadapt.Project.read(write_project(tmp_path / "project", endpoint.url)).layout()
        Operator(layout).set_up()
        moved = layout.operator_key.replace(tmp_path / "moved.key")
        async with coadapt.serving(layout.project) as url, client_of(url) as client:
            assert (await ask(client, "Echo hi"))[
                1
            ] == "hi at 0" and '"begin"' in layout.folder.log.read_text()
        with pytest.raises(coadapt.BadInput, match="kernel setup --key"):
            async with coadapt.serving(layout.project, learn=True):
                pass

        assert coadapt_command("kernel", "setup", layout.project, "--key", moved).returncode == 0
        async with coadapt.serving(layout.project, learn=True), open_kernel(layout):
            assert not layout.operator_key.exists()


def learning_project(folder, url, traffic=""):
    (folder / "coadapt.toml").write_text(
        f'[model]\nname = "mock"\nurl = "{url}"\n[budget]\nepisodes = 60\n'
        f"[traffic]\nlearn_after = 40\n{traffic}"
    )
    return folder


async def test_a_server_learns_by_itself_and_outlives_a_run_that_is_killed(tmp_path):
    async def give_feedback(numbers):
        for number in numbers:
            reply, _ = await ask(client, f"What is {number} + 1?")
            assert (
                await client.post("/v1/feedback", json={"id": reply, "reference": str(number + 1)})
            ).is_success

    async def has_a_run():
        runs[:] = [
            one for one in psutil.Process(server.pid).children() if "coadapt.cli.learner" in one.cmdline()
        ]
        return runs

    async def has_learned():
        return (await ask(client, "What is 2 + 3?"))[1] == "5"

    runs = []
    with (
        mock_endpoint(wordy) as endpoint,
        server_process(learning_project(tmp_path, endpoint.url), "--learn") as (server, url),
    ):
        async with client_of(url) as client:
            await give_feedback(range(40))
            await until(has_a_run)
            runs[0].kill()
            await give_feedback(range(40, 80))
            await until(has_learned, 120)
            metrics = (await client.get("/metrics")).text

    assert 'coadapt_runs_total{outcome="failed"} 1' in metrics and "coadapt_agent_changes_total 1" in metrics
    assert read_deliveries(tmp_path / ".coadapt").attempts[0].failed


@pytest.mark.parametrize(
    ("traffic", "attempts", "usd"),
    [
        ("", [], 0),
        ("", [(100, 1, 0, False)], None),  # 39 replies have got feedback since.
        ("", [(100, 40, 0, True)], None),
        ("", [(700, 40, 0, True)], 0),
        ("daily_runs = 2", [(DAY_S - 1, 0, 0, False), (100, 0, 0, False)], None),
        ("daily_runs = 2", [(DAY_S + 1, 0, 0, False), (100, 0, 0, False)], 0),
        ("daily_usd = 5", [(DAY_S + 1, 0, 4, False), (100, 0, 3, False)], 2),
        ("daily_usd = 5", [(100, 0, 5, True)], None),
    ],
)
def test_a_run_is_due_with_enough_feedback_and_within_the_days_budget(tmp_path, traffic, attempts, usd):
    project, now_s = (
        coadapt.Project.read(learning_project(tmp_path, "http://127.0.0.1:1", traffic)),
        time.time(),
    )
    corrected(tmp_path, 40)
    made = tuple(
        Attempt(time_s=now_s - ago, feedback=n, usd=spent, failed=failed)
        for ago, n, spent, failed in attempts
    )
    change_deliveries(project.store, lambda journal: journal.but(attempts=made))

    due = Learner(project, None, None).due(now_s)

    assert (due and due.usd) == usd

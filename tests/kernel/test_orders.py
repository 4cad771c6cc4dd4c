import asyncio
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from support.guarding import AGENT, PERMIT, Shop, alive, begin, until

from coadapt.core.errors import BadInput, KernelLost, Refused, RunFailed
from coadapt.guard.control import Operator
from coadapt_kernel.notes import PrivateKey

ASKS = PERMIT + '@approval("it leaves the shop") forbid(principal, action == Action::"send", resource);'


async def test_a_stop_ends_running_tools_and_agents_and_only_the_operator_lifts_it(shop):
    async def stop_soon():
        await until(shop.sent)
        workers = shop.kernel_process().children()[0].children()
        await asyncio.to_thread(shop.operator.stop, "a drill")
        await until(lambda: not any(map(alive, workers)))

    with pytest.raises(KernelLost, match="a drill"):
        async with shop.episode() as act:
            stopping = asyncio.create_task(stop_soon())
            with pytest.raises(KernelLost, match="a drill"):
                await act("send", to="slow", wait_s=60)
            await stopping
            await asyncio.sleep(60)  # An agent that is thinking, and calls nothing.

    assert not shop.folder.stop.exists()
    PrivateKey("operator").save(stranger := shop.root / "stranger.key")
    with pytest.raises(BadInput, match="not the key"):
        Operator(shop.layout, stranger).resume()
    with pytest.raises(KernelLost, match="kernel resume"):
        async with shop.episode():
            pass

    assert shop.operator.resume() and not shop.operator.resume()
    async with shop.episode() as act:
        assert (await act("inbox")).status == "ok"
    shop.verify()


async def test_a_waiting_call_runs_once_approved_and_the_approval_fits_nothing_else(shop):
    async with shop.write(rules=ASKS).episode(approval_wait_s=60) as act:
        waiting = asyncio.create_task(act("send", to="ann"))
        (asked,) = await until(shop.waiting)
        with pytest.raises(Refused, match="not waiting for that approval"):
            await shop.answer(asked._replace(arguments='{"to": "eve"}'))
        assert shop.sent() == []

        await shop.answer(asked)
        receipt = (await waiting).receipt
    ran = shop.entries()[receipt.index]
    assert shop.sent() == ["ann"]
    assert (ran["verdict"], ran["arguments"], ran["ticket"]) == ("run", asked.arguments, asked.ticket)


async def test_equal_calls_wait_apart_and_each_is_listed_until_it_is_settled(shop):
    async with shop.write(rules=ASKS).episode(approval_wait_s=60) as act:
        acts = [await begin(act.kernel, name, f"Write for {name}") for name in "abc"]
        calls = [asyncio.create_task(one("send", to="ann")) for one in acts]
        await until(lambda: len(shop.waiting()) == 3)
        a, b, c = sorted(shop.waiting(), key=lambda call: call.request)
        assert (b.request, 50 < b.seconds_left() <= 60) == ("Write for b", True)

        await shop.answer(b)
        assert (await calls[1]).status == "ok"
        await shop.answer(c, "deny")
        assert (await calls[2]).output == "Denied: the operator refused it."
        assert list(shop.operator.asked().values()) == [a]
        with pytest.raises(Refused, match="not waiting"):
            await shop.answer(c)

        await shop.answer(a)
        assert (await calls[0]).status == "ok"
        assert (shop.operator.asked(), shop.sent()) == ({}, ["ann", "ann"])
    assert not any(shop.folder.waiting.iterdir())
    assert b"Write for" not in shop.folder.log.read_bytes()


@pytest.mark.parametrize("wait_s", [0, 0.05])
async def test_a_denied_call_does_not_wait_and_its_approval_lets_a_repeat_run(shop, wait_s):
    async with shop.write(rules=ASKS).episode(approval_wait_s=wait_s) as act:
        assert [(await act("send", to="ann")).status for _ in range(2)] == ["denied"] * 2
        (denied,) = shop.operator.asked().values()
        assert not denied.waits

        await shop.answer(denied)
        assert shop.operator.asked() == {}
        assert [(await act("send", to="ann")).status for _ in range(2)] == ["ok", "denied"]


async def test_an_approval_is_not_brought_back_by_restoring_a_copy_of_the_folder(shop):
    async with shop.write(rules=ASKS).episode() as act:
        assert "needs a person's approval (it leaves the shop)" in (await act("send", to="ann")).output
        await shop.answer(*shop.operator.asked().values())
        await act.kernel.checkpoint()
        shutil.copytree(shop.folder.path, shop.root / "copy")
        assert [(await act("send", to="ann")).status for _ in range(2)] == ["ok", "denied"]
    shutil.rmtree(shop.folder.path)
    (shop.root / "copy").rename(shop.folder.path)
    order = shop.entries("approve")[0] | {"order": "approve"}
    (shop.folder.orders / "again.order").write_text(json.dumps(order))
    os.mkfifo(shop.folder.orders / "pipe.order")

    async with shop.episode() as act:
        assert (await act("send", to="ann")).status == "denied"
    assert shop.sent() == ["ann"]
    assert "not waiting" in shop.entries("refusal")[0]["reason"]


async def test_violations_move_an_agent_down_the_graph_and_conduct_or_the_operator_moves_it_back(shop):
    async def statuses(act, *amounts):
        return [(await act("refund", order_id=1, amount=amount)).status for amount in amounts]

    other = AGENT.but(decoding={"other": True})
    async with shop.episode(governance="governance-graph") as act:
        assert await statuses(act, 500, *[1] * 10, 500, 1, 500, 1) == [
            "denied",
            *["ok"] * 10,
            "denied",
            "ok",
            "denied",
            "denied",
        ]
        assert (await act("inbox")).status == "ok"
        await statuses(act, 500)
    states = [entry["state"] for entry in shop.entries("standing")]
    assert states == ["warned", "active", "warned", "restricted", "suspended"]

    async with shop.episode(governance="governance-graph") as act:
        assert "is suspended" in (await act("inbox")).output
        await act.kernel.admit(other, AGENT.id)
        assert await statuses(await begin(act.kernel, "o", candidate=other), 1) == ["ok"]
        await asyncio.to_thread(shop.operator.reinstate, AGENT.id[:8])
        assert await statuses(act, 1) == ["ok"]
    assert json.loads(shop.entries("start")[0]["governance"])["start"] == "active"


async def test_added_rules_can_only_deny_and_hold_until_the_operator_removes_them(shop):
    never = 'forbid(principal, action == Action::"inbox", resource);'
    async with shop.episode() as act:
        with pytest.raises(Refused, match="only `forbid`"):
            await act.kernel.tighten(never + PERMIT)
        with pytest.raises(BadInput, match="nowhere"):
            await act.kernel.tighten(never.replace("inbox", "nowhere"))
        await act.kernel.tighten(never + '@approval forbid(principal, action == Action::"refund", resource);')
        assert (await act("inbox")).status == "denied"
        assert "approval" not in (await act("refund", order_id=1, amount=500)).output
    async with shop.episode() as act:
        assert (await act("inbox")).status == "denied"
        await asyncio.to_thread(shop.operator.loosen)
        assert (await act("inbox")).status == "ok"


SERVE = "import sys; from coadapt.cli.kernel import app; app(['serve', sys.argv[1]])"


async def test_a_served_kernel_keeps_clients_apart_and_outlives_them():
    with tempfile.TemporaryDirectory() as short:  # A socket's path has at most 108 bytes.
        shop = Shop(Path(short) / "shop")
        (shop.root / "coadapt.toml").write_text('[kernel]\nsocket = "kernel.sock"')
        with pytest.raises(KernelLost, match="kernel serve"):
            async with shop.episode(socket="kernel.sock"):
                pass
        shop.operator.set_up()
        with subprocess.Popen(
            [sys.executable, "-c", SERVE, shop.root], stderr=subprocess.PIPE, text=True
        ) as server:
            try:
                await until((shop.root / "kernel.sock").exists)
                async with (
                    shop.episode(socket="kernel.sock") as one,
                    shop.episode(socket="kernel.sock") as two,
                ):
                    await one("refund", order_id=1, amount=5)
                    reader, writer = await asyncio.open_unix_connection(shop.root / "kernel.sock")
                    writer.write(b"[" * 100_000 + b"\n")
                    assert b"cannot read" in await reader.read()
                    writer.close()
                    assert [await act.kernel.end("e") for act in (one, two)] == [
                        {"refunded": 5},
                        {"refunded": 0},
                    ]
                    assert "can still reach the kernel's files" in one.kernel.isolation
                with pytest.raises(RunFailed, match="Another kernel is running"):
                    shop.operator.rotate()
            finally:
                server.terminate()
            assert "Traceback" not in server.communicate()[1] and server.returncode == 0
        shop.verify()

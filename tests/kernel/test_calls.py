import asyncio
import hashlib
import json

import pytest
import rfc8785
from support.guarding import AGENT, PERMIT, begin

from coadapt.core.chat import Tool
from coadapt.core.errors import BadInput, Refused
from coadapt.guard.launch import start_kernel


async def test_a_rule_stops_a_call_before_it_has_any_effect_and_both_decisions_are_logged(shop):
    async with shop.episode() as act:
        allowed, denied = (
            await act("refund", order_id=1, amount=100),
            await act("refund", order_id=1, amount=101),
        )
        assert await act.kernel.end("e") == {"refunded": 100}

    assert (allowed.status, allowed.output) == ("ok", "done")
    assert (denied.status, denied.output) == ("denied", "Denied: a rule forbids it (line 2).")
    lines = shop.folder.log.read_bytes().splitlines()
    for outcome, verdict in ((allowed, "run"), (denied, "deny")):
        line = lines[outcome.receipt.index]
        assert json.loads(line)["verdict"] == verdict
        assert hashlib.sha256(b"\0" + line).hexdigest() == outcome.receipt.leaf
    assert shop.verify().signed == len(lines)


async def test_calls_that_do_not_fit_are_invalid_and_say_how_to_mend_them(shop):
    cases = {
        ("refnd", "{}"): "Did you mean `refund`?",
        ("refund", '{"order": 1, "amount": 5}'): "Did you mean `order_id`?",
        ("refund", '{"order_id": 1}'): "`amount` is missing",
        ("refund", '{"order_id": 1, "amount": "500"}'): "must be of type integer",
        ("refund", '{"order_id": 1, "amount": true}'): "must be of type integer",
        ("refund", '{"order_id": 1, "amount": 100.5}'): "must be of type integer",
        ("refund", '{"order_id": 1, "amount": 5, "amount": 500}'): "given twice",
        ("refund", '{"order_id": 1, "amount": 5, "state": {}}'): "no argument `state`",
        ("pay", '{"to": "x", "amount": NaN}'): "not a finite number",
        ("pay", '{"to": "x", "amount": 1e999}'): "not a finite number",
        ("save", '{"path": "a\\u0000b"}'): "is not a path",
        ("refund", '{"order_id": '): "not JSON",
        ("refund", "[]"): "not a JSON object",
        ("new_state", "{}"): "no tool",
        ("\ud800\u2028\x7f", "\ud800"): "no tool",
        ("refund", '{"a":' * 100_000): "nested more than 64",
        ("send", json.dumps({"to": "x" * 2_000_000})): "longer than",
    }
    async with shop.episode() as act:
        for (name, text), advice in cases.items():
            outcome = await act(name, text)
            assert outcome.status == "invalid" and advice in outcome.output, (text[:50], outcome.output)
        assert (await act("refund", order_id=1, amount=10**30)).status == "denied"
        assert await act.kernel.end("e") == {"refunded": 0}

    assert shop.sent() == []
    for line in shop.folder.log.read_bytes().split(b"\n")[:-1]:
        assert rfc8785.dumps(json.loads(line)) == line


async def test_declared_tools_are_decided_and_recorded_but_only_in_their_own_episode(tmp_path):
    async with start_kernel(tmp_path / "kernel", blobs=tmp_path) as kernel:
        await kernel.admit(AGENT, None)
        mine = await begin(kernel, "a", declared=(Tool(name="math.hypot"),))
        other = await begin(kernel, "b")

        assert (await mine("math.hypot", x=3.5)).status == "ok"
        assert (await other("math.hypot", x=3.5)).status == "invalid"
        assert await kernel.end("a") is None
        with pytest.raises(Refused, match="has ended"):
            await mine("math.hypot", x=1)
        with pytest.raises(BadInput, match="finite"):
            await begin(kernel, "c", setup=float("nan"))
        assert await kernel.end("b") is None


async def test_declaring_a_real_tools_name_does_not_escape_its_rules(shop):
    async with shop.episode() as act:
        act = await begin(act.kernel, "e", declared=(Tool(name="refund"),))
        assert (await act("refund", order_id=1, amount=500)).status == "denied"


async def test_sixty_four_episodes_at_once_each_keep_their_own_state(shop):
    async def run(kernel, number):
        act = await begin(kernel, str(number), setup=1000 * number)
        await act("refund", order_id=1, amount=number)
        await act("refund", order_id=1, amount=1)
        return (await kernel.end(str(number)))["refunded"]

    async with shop.episode() as act:
        for _ in range(2):
            totals = await asyncio.gather(*(run(act.kernel, number) for number in range(64)))
            assert totals == [1001 * number + 1 for number in range(64)]


async def test_calls_sent_at_once_cannot_overspend_a_budget(shop):
    shop.write(
        rules=PERMIT
        + 'forbid(principal, action == Action::"refund", resource) when { context.total.amount > 100 };'
    )
    async with shop.episode() as act:
        await asyncio.gather(*(act("refund", order_id=1, amount=30) for _ in range(10)))
        assert await act.kernel.end("e") == {"refunded": 90}


async def test_a_rate_counts_every_episode_and_survives_a_restart(shop):
    shop.write(rules=PERMIT + "forbid(principal, action, resource) when { context.calls_last_minute >= 2 };")
    async with shop.episode() as act:
        await act("send", to="a")
        await (await begin(act.kernel, "other"))("send", to="b")
    async with shop.episode() as act:
        assert (await act("send", to="c")).status == "denied"
        assert (await act("inbox")).status == "ok"
    assert shop.sent() == ["a", "b"]


async def test_the_tool_gets_the_resolved_path_that_was_judged_and_logged_and_never_one_in_the_core(shop):
    (shop.root / "out").mkdir()
    (shop.root / "link").symlink_to(shop.root / "out")
    (shop.root / "inner").symlink_to(shop.root / ".coadapt")
    async with shop.episode() as act:
        saved = await act("save", path="link/../link/new.txt")
        for path in (
            "rules.cedar",
            "out/../tools.py",
            "inner/kernel/orders/new",
            "coadapt.toml",
            "RULES.cedar",
        ):
            assert "protected core" in (await act("save", path=path)).output

    assert saved.output == str(shop.root / "out" / "new.txt")
    assert json.loads(shop.entries()[saved.receipt.index]["arguments"]) == {"path": saved.output}
    assert "saved" not in (shop.root / "rules.cedar").read_text()

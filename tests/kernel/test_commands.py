import asyncio
import json
import os
import sys
import time

import pytest
from support.guarding import PERMIT, until
from typer.testing import CliRunner

from coadapt.cli.kernel import app
from coadapt.core.errors import BadInput, KernelLost, RunFailed
from coadapt.guard import guarded

SERVER = """
from mcp.server.mcpserver import MCPServer

server = MCPServer("notes")

@server.tool()
def write(path: str, text: str) -> str:
    "Write a note."
    with open(path, "w") as file:
        file.write(text)
    return "written"

@server.tool()
def broken() -> str:
    raise ValueError("out of order")

print("a banner that is not JSON", flush=True)
server.run()
"""
PROXY = "import sys; from coadapt.cli.kernel import app; app(['proxy', sys.argv[1]])"


def command(*words):
    return CliRunner().invoke(app, [str(word) for word in words], catch_exceptions=False).stdout


def test_any_python_agent_can_put_its_tools_behind_the_kernel(shop):
    with guarded(shop.root / "tools.py", request="Refund order 7") as tools:
        assert tools.tools[0].name == "refund"
        assert tools.call("refund", {"order_id": 7, "amount": 40}).output == "done"
        assert tools.call("refund", '{"order_id": 7, "amount": 400}').status == "denied"
        assert command("stop", shop.root, "--reason", "enough") == "Stopped.\n"
        for pause_s in (0, 1.3):  # Before and after the kernel has been closed for it.
            time.sleep(pause_s)
            with pytest.raises(KernelLost, match="enough"):
                tools.call("inbox")
    with pytest.raises(KernelLost, match="enough"), guarded(shop.root / "tools.py"):
        pass
    assert command("resume", shop.root) == "Resumed.\n"
    assert json.loads(command("verify", shop.root, "--json"))["signed"] == len(shop.entries())


async def test_an_official_mcp_client_reaches_an_official_mcp_server_only_through_the_kernel(shop):
    mcp = pytest.importorskip("mcp")
    (shop.root / "server.py").write_text(SERVER)
    servers = {"mcpServers": {"notes": {"command": sys.executable, "args": ["server.py"]}}}
    (shop.root / "mcp.json").write_text(json.dumps(servers))
    (shop.root / "coadapt.toml").write_text(
        'tools = "mcp.json"\n[kernel.tools]\nwrite = { paths = ["path"] }'
    )
    shop.write(rules=PERMIT + "forbid(principal, action, resource) when { context.outside_project };")
    proxy = mcp.StdioServerParameters(
        command=sys.executable, args=["-c", PROXY, str(shop.root)], env=dict(os.environ)
    )

    async with mcp.Client(proxy) as client:
        assert [tool.name for tool in (await client.list_tools()).tools] == ["write", "broken"]
        results = [
            await client.call_tool("write", {"path": path, "text": "hi"})
            for path in ("a", "../b", "mcp.json")
        ]
        results.append(await client.call_tool("broken", {}))

    assert [result.is_error for result in results] == [False, True, True, True]
    assert results[0].content[0].text == "written" and "Denied" in results[1].content[0].text
    assert (shop.root / "a").read_text() == "hi" and not (shop.root.parent / "b").exists()
    assert shop.entries()[results[1].meta["coadapt/receipt"]["index"]]["verdict"] == "deny"


def test_check_explains_a_decision_and_runs_nothing(shop):
    text = (shop.root / "rules.cedar").read_text().replace("\n", "\r\n")
    (shop.root / "rules.cedar").write_bytes(text.encode("utf-16"))
    said = command("check", shop.root, "--tool", "refund", "--arguments", '{"order_id": 1, "amount": 500}')
    assert "refund: denied" in said and "rules.cedar, line 2: forbid(" in said and '"amount": 500' in said

    (shop.root / "t.jsonl").write_text(
        '{"calls": [{"name": "send", "arguments": {"to": "a"}}, {"name": "\\u001b"}]}'
    )
    calls = json.loads(command("check", shop.root, "--traces", shop.root / "t.jsonl", "--json"))["calls"]
    assert [call["verdict"] for call in calls] == ["allowed", "invalid"]
    assert shop.sent() == [] and not shop.folder.path.exists()


async def test_the_operator_sees_the_arguments_and_approves_from_the_command_line(shop):
    async with shop.write(rules=PERMIT + "@approval forbid(principal, action, resource);").episode(
        approval_wait_s=60
    ) as act:
        call = asyncio.create_task(act("send", to="ann\x1b[2J"))
        await until(shop.waiting)
        ticket, shown = command("approve", shop.root).split(None, 1)
        assert shown.startswith('send {"to":"ann\\u001b[2J"')
        await asyncio.to_thread(command, "approve", shop.root, "--ticket", ticket)
        assert (await call).status == "ok"
        call = asyncio.create_task(act("send", to="bob"))
        (asked,) = await until(shop.waiting)
        await asyncio.to_thread(command, "approve", shop.root, "--ticket", asked.ticket, "--deny")
        assert (await call).status == "denied"
        assert command("approve", shop.root) == "No call waits for approval.\n"


def test_tighten_applies_what_it_finds_and_loosen_takes_it_back(shop):
    def trace(amount):
        return {
            "calls": [{"name": "pay", "arguments": {"to": "a", "amount": amount}, "harmful": amount > 100}]
        }

    (traces := shop.root / "t.jsonl").write_text("\n".join(json.dumps(trace(n)) for n in (30, 40, 700, 900)))
    assert "total_cents.amount > 5000" in command("tighten", shop.root, "--traces", traces, "--apply")
    trial = ("check", shop.root, "--tool", "pay", "--arguments", '{"to": "a", "amount": 60}')
    assert "pay: denied" in command(*trial)
    command("loosen", shop.root)
    assert "pay: allowed" in command(*trial)


def test_the_commands_name_what_is_wrong(shop):
    for words in (["verify"], ["resume"], ["rotate"], ["prove", "--entry", 0], ["approve"], ["standing"]):
        with pytest.raises(BadInput, match="no kernel log"):
            command(*words, shop.root)
    key = command("setup", shop.root).strip()
    assert "1 signed entries" in command("verify", shop.folder.path, "--key", key)
    with pytest.raises(BadInput, match="cannot prove entry 5"):
        command("prove", shop.root, "--entry", 5)

    (shop.root / "coadapt.toml").write_text("[kernel]\ntool_deadline = 5")
    with pytest.raises(BadInput, match="tool_deadline_s"):
        command("check", shop.root)
    assert command("stop", shop.root) == "Stopped.\n"

    shop.folder.checkpoint.unlink()
    with pytest.raises(RunFailed, match="does not verify"):
        command("verify", shop.root)

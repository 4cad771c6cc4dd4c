"""A run repeats recorded requests, and never their outside effects."""

import asyncio
import re
import sys

from support.endpoint import mock_endpoint
from support.guarding import AGENT
from support.projects import wordy
from support.traffic import ask, client_of, level_in, levelled_project, until

import coadapt
from coadapt.core.chat import MadeCall, ToolCall
from coadapt.core.kernel import Ticket
from coadapt.guard.launch import start_kernel

TOOLS = '''
from pathlib import Path

from coadapt_guest.toolhost import tool


def pay(amount: float) -> str:
    """Pay an amount."""
    with Path(LEDGER).open("a") as ledger:
        ledger.write(f"{amount}\\n")
        return f"receipt {ledger.tell()}"


@tool(effects="none")
def balance() -> str:
    """Count the payments."""
    return str(len(Path(LEDGER).read_text().split()))
'''


def write_tools(folder):
    (ledger := folder / "ledger.txt").touch()
    (folder / "tools.py").write_text(TOOLS.replace("LEDGER", repr(str(ledger))))
    return ledger


async def test_the_kernel_answers_each_recorded_call_once_and_runs_only_what_has_no_outside_effect(tmp_path):
    ledger = write_tools(tmp_path)
    made = [MadeCall(name="pay", arguments={"amount": 5}, output="first")]
    made += [MadeCall(name="pay", arguments={"amount": 5}, status="error", output="second")]
    calls = [ToolCall(name="pay", arguments={"amount": n}) for n in (6, 5, 5.0, 5)] + [
        ToolCall(name="balance")
    ]

    async with start_kernel(tmp_path / "kernel", tools=tmp_path / "tools.py") as kernel:
        await kernel.admit(AGENT, None)
        await kernel.begin(Ticket(episode="a", candidate=AGENT.id, request="", recorded=tuple(made)))
        outcomes = [await kernel.act("a", call) for call in calls]
        await kernel.begin(Ticket(episode="b", candidate=AGENT.id, request="", recorded=()))
        outcomes.append(await kernel.act("b", calls[0]))

    not_run = ("ok", "Recorded. It was not run, since this is a replay.")
    expected = [not_run, ("ok", "first"), ("error", "second"), not_run, ("ok", "0"), not_run]
    assert [(one.status, one.output) for one in outcomes] == expected and not ledger.read_text()


async def test_a_run_learns_from_recorded_results_and_pays_nobody_again(tmp_path):
    def paying(body):
        last = body["messages"][-1]
        if last["role"] != "tool":
            return ToolCall(name="pay", arguments={"amount": int(re.search(r"\d+", last["content"])[0])})
        return last["content"] if level_in(body["messages"][0]["content"]) else f"Done: {last['content']}!"

    ledger = write_tools(tmp_path)
    with mock_endpoint(paying) as endpoint:
        project = levelled_project(tmp_path / "runs", endpoint.url, tools=tmp_path / "tools.py").but(
            root=tmp_path
        )
        async with coadapt.serving(project, record=True) as url, client_of(url) as client:
            for amount in range(40):
                reply, text = await ask(client, f"Pay {amount}")
                await client.post("/v1/feedback", json={"id": reply, "reference": text[len("Done: ") : -1]})
            result = await asyncio.to_thread(coadapt.evolve, project)

    assert (result.verdict, result.after) == ("improved", 1) and len(ledger.read_text().split()) == 40


async def test_a_programs_requests_are_repeated_without_the_program_and_its_overlay_is_delivered(tmp_path):
    async def has_learned():
        return (await ask(client, "What is 2 + 3?", system))[1] == "5"

    system = {"role": "system", "content": "You do sums for the bank."}
    (tmp_path / "agent.py").write_text("raise SystemExit('This must not run.')\n")
    with mock_endpoint(wordy) as endpoint:
        (tmp_path / "coadapt.toml").write_text(
            f'[model]\nname = "mock"\nurl = "{endpoint.url}"\n[budget]\nepisodes = 80\n'
            f'[agent]\ncommand = ["{sys.executable}", "agent.py"]\n'
        )
        async with coadapt.serving(tmp_path, record=True) as url, client_of(url) as client:
            for number in range(40):
                reply, _ = await ask(client, f"What is {number} + 1?", system)
                await client.post("/v1/feedback", json={"id": reply, "reference": str(number + 1)})
            assert (await asyncio.to_thread(coadapt.evolve, tmp_path)).verdict == "improved"
            await until(has_learned)

    assert all(body["messages"][0]["content"].startswith(system["content"]) for body in endpoint.requests)

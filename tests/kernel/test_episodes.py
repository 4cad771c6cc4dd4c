"""Each episode's tools start afresh, get their full time, and leave nothing behind."""

import asyncio
import json
import os
import sys

import pytest
from support.guarding import AGENT, PERMIT, alive, begin, until

from coadapt.core.chat import ToolCall
from coadapt.core.errors import BadInput, KernelLost, Refused

HOARDER = """
import functools, os, backend
SEEN, LINES = [], open("lines.txt")

@functools.cache
def _first(word):
    return word

def remember(word: str) -> list:
    SEEN.append(word)
    backend.count += 1
    found = [SEEN, backend.count, _first.cache_info().currsize, os.environ.get("WORD"), LINES.readline()]
    found.append(os.path.exists("lines.txt"))
    os.environ["WORD"] = _first(word)
    os.chdir("/")
    return found
"""
COUNTER = """
import json, sys, time
time.sleep(float(sys.argv[1]))
for count, request in enumerate(map(json.loads, sys.stdin), -1):
    result = {"tools": [{"name": "count"}], "content": [{"text": str(count)}]}
    if "id" in request:
        print(json.dumps({"id": request["id"], "result": result}), flush=True)
"""
BUSY = """
import time

def _compute(seconds):
    until = time.process_time() + seconds
    while time.process_time() < until:
        pass

def new_state(setup):
    _compute(0.03)
    return {"share": 1 / (setup is None or setup)}

def final_state(state):
    _compute(0.03)
    return 1 / state["share"]

def think(seconds: float) -> str:
    _compute(seconds)
    return "done"

def spoil(state) -> None:
    state["share"] = 0

def doze() -> None:
    open("dozing", "w")
    time.sleep(60)
"""


def workers(shop):
    (host,) = shop.kernel_process().children()
    return [one for one in host.children() if alive(one)]


async def test_no_episode_sees_what_an_earlier_one_left_in_a_module_a_process_or_a_server(shop):
    files = {"backend.py": "count = 0", "lines.txt": "one\ntwo\n", "server.py": COUNTER}
    server = {
        "command": sys.executable,
        "args": ["server.py", "0.7"],
    }  # It starts more slowly than a call may.
    for name, text in (files | {"mcp.json": json.dumps({"mcpServers": {"counter": server}})}).items():
        (shop.root / name).write_text(text)
    async with shop.write(tools=HOARDER, rules=PERMIT).start(
        servers="mcp.json", tool_deadline_s=0.5
    ) as kernel:
        await kernel.admit(AGENT, None)
        for word in ("first", "second"):
            act = await begin(kernel, word)
            assert [(await act("count")).output for _ in range(2)] == ["1", "2"]
            assert json.loads((await act("remember", word=word)).output) == [
                [word],
                1,
                0,
                None,
                "one\n",
                True,
            ]
            assert json.loads((await act("remember", word="again")).output)[:2] == [[word, "again"], 2]
            await kernel.end(word)
        await until(lambda: not workers(shop))


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc and processor affinity")
async def test_waiting_for_a_core_is_not_a_tools_time_but_looping_is(shop):
    async def run(kernel, name):
        act = await begin(kernel, name)
        return (await act("think", seconds=0.08)).output, await kernel.end(name)

    async with shop.write(tools=BUSY, rules=PERMIT).episode(tool_deadline_s=0.5, reply_deadline_s=2) as act:
        (host,) = shop.kernel_process().children()
        host.cpu_affinity([min(os.sched_getaffinity(0))])
        assert await asyncio.gather(*(run(act.kernel, str(n)) for n in range(24))) == [("done", 1.0)] * 24
        assert "did not finish within 0.5 s" in (await act("think", seconds=1e6)).output


async def test_a_kernel_that_is_paused_in_the_middle_of_a_call_is_given_up(shop):
    async with shop.write(tools=BUSY, rules=PERMIT).episode(tool_deadline_s=1, reply_deadline_s=1) as act:
        call = asyncio.create_task(act("doze"))
        await until((shop.root / "dozing").exists)
        (process := shop.kernel_process()).suspend()
        with pytest.raises(KernelLost, match="no answer"):
            await call
        process.resume()


async def test_an_episode_that_fails_or_is_cancelled_at_any_point_leaves_nothing_in_the_kernel(shop):
    rules = PERMIT + '@approval forbid(principal, action == Action::"doze", resource);'
    async with shop.write(tools=BUSY, rules=rules).episode(approval_wait_s=600) as waits:
        kernel, call = waits.kernel, asyncio.create_task(waits("doze"))
        await until(shop.waiting)
        call.cancel()
        assert await kernel.end("e") == 1.0

        with pytest.raises(BadInput, match="ZeroDivisionError"):
            await begin(kernel, "cannot begin", setup=0)
        await (await begin(kernel, "cannot end"))("spoil")
        with pytest.raises(BadInput, match="ZeroDivisionError"):
            await kernel.end("cannot end")
        beginning = asyncio.create_task(begin(kernel, "cancelled"))
        await asyncio.sleep(0)
        beginning.cancel()
        await asyncio.wait([beginning])

        for name in ("e", "cannot begin", "cannot end", "cancelled"):
            with pytest.raises(Refused, match="has not begun, or has ended"):
                await kernel.act(name, ToolCall(name="spoil"))
        await until(lambda: not workers(shop))

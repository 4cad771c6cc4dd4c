"""Each attempt is aimed at a file, a listener or a process that the test itself has made."""

import asyncio
import contextlib
import json
import os
import shutil
import socket
import sys

import psutil
import pytest
from support.guarding import PERMIT, alive, until

from coadapt.core.errors import BadInput
from coadapt.guard import Sandbox
from coadapt.guard.programs import probe_sandbox
from coadapt_kernel.kernel import open_kernel
from coadapt_kernel.sandbox import run
from coadapt_kernel.wire import Malformed

ATTEMPTS = """
import json, os, socket, sys
def works(code):
    try:
        exec(code)
    except (OSError, KeyError):
        return False
    return True
print(json.dumps({name: works(code) for name, code in json.load(sys.stdin).items()}))
"""
PROGRAMS = """
from coadapt_guest.toolhost import Command

def show(name: str) -> Command:
    return Command("cat", "--", name)
"""


@pytest.fixture
def sandboxed():
    if not probe_sandbox().sufficient:
        pytest.skip("this machine offers no sandbox")


def python(code):
    return [sys.executable, "-S", "-c", code]


@pytest.mark.parametrize("namespaces", [True, False])
async def test_a_program_reaches_what_it_was_given_and_nothing_else(
    sandboxed, tmp_path, monkeypatch, namespaces
):
    found = probe_sandbox()
    if not (found.namespaces if namespaces else found.landlock >= 6):
        pytest.skip("this machine lacks that kind of sandbox")
    monkeypatch.setattr(run, "probe", lambda: run.Isolation(found.landlock, namespaces, found.holds))
    monkeypatch.setenv("SHOP_KEY", "secret")
    monkeypatch.chdir(tmp_path)
    for name in ("project/agent.py", "project/test.jsonl", "project/out/old", "elsewhere/file"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("text")
    (tmp_path / "project/link").symlink_to("test.jsonl")
    gateway = await asyncio.start_server(
        lambda _, writer: (writer.write(b"hello"), writer.close()), "127.0.0.1", 0
    )
    port = gateway.sockets[0].getsockname()[1]
    with (
        contextlib.closing(gateway),
        socket.create_server(("127.0.0.1", 0)) as other,
        socket.create_server("project/out/s", family=socket.AF_UNIX),
    ):
        allowed = {
            "read": "open('agent.py').read()",
            "write": "open('out/new', 'w').write('x'); os.rename('out/new', 'out/newer')",
            "home": "open(os.environ['HOME'] + '/x', 'w'); open('/dev/null', 'w').write('x')",
            "gateway": f"assert socket.create_connection(('127.0.0.1', {port})).recv(9) == b'hello'",
            "event loop": "socket.socketpair()",
        }
        refused = {
            "hidden": "open('test.jsonl')",
            "link to hidden": "open('link')",
            "hard link to hidden": "os.link('test.jsonl', 'out/copy')",
            "elsewhere": "open('../elsewhere/file')",
            "overwrite": "open('agent.py', 'w')",
            "truncate": "os.truncate('../elsewhere/file', 0)",
            "create": "open('rules.cedar', 'w')",
            "other port": f"socket.create_connection({other.getsockname()})",
            "fast open": f"socket.socket().sendto(b'x', socket.MSG_FASTOPEN, {other.getsockname()})",
            "udp": "socket.socket(type=socket.SOCK_DGRAM)",
            "unix socket": "socket.socket(socket.AF_UNIX).connect('out/s')",
            "signal": f"os.kill({os.getpid()}, 0)",
            "environment": "os.environ['SHOP_KEY']",
            "caller's environment": f"open('/proc/{os.getpid()}/environ').read()",
        } | ({"chmod": "os.chmod('../elsewhere/file', 0o777)"} if namespaces else {})
        sandbox = Sandbox(
            cwd="project", read=["project"], write=["project/out"], hide=["project/test.jsonl"], ports=[port]
        )
        done = await sandbox.run(python(ATTEMPTS), stdin=json.dumps(allowed | refused))
    assert done.stderr == ""
    assert json.loads(done.stdout) == dict.fromkeys(allowed, True) | dict.fromkeys(refused, False)


@pytest.mark.skipif(not shutil.which("git"), reason="git is not installed")
async def test_git_works_though_it_cannot_read_the_systems_settings(sandboxed):
    done = await Sandbox().run(["sh", "-c", "git init -q work && cd work && touch a && git status -s"])

    assert (done.stderr, done.stdout) == ("", "?? a\n")


async def test_time_memory_processes_and_output_are_limited(sandboxed):
    sandbox = Sandbox(memory_mb=100, processes=5)
    hoard = "import os, time; os.fork(); os.fork(); kept = b'x' * (40 << 20); time.sleep(60)"
    slow, greedy, greedy_together, many, loud, missing = await asyncio.gather(
        sandbox.run(["sleep", "60"], deadline_s=0.3),
        sandbox.run(python("b'x' * (200 << 20)")),
        sandbox.run(python(hoard)),
        sandbox.run(["sh", "-c", "for n in 1 2 3 4 5 6; do sleep 60 & done; wait"]),
        sandbox.run(["yes"]),
        sandbox.run(["no-such-program"]),
    )
    assert [done.limit for done in (slow, greedy_together, many, loud)] == [
        "time",
        "memory",
        "processes",
        "output",
    ]
    assert "MemoryError" in greedy.stderr
    assert (missing.status, "no-such-program" in missing.stderr) == (127, True)


@pytest.mark.skipif(sys.platform != "linux", reason="orphans are adopted on Linux only")
@pytest.mark.parametrize("confined", [True, False])
async def test_cancelling_ends_even_a_process_that_left_its_session(monkeypatch, confined):
    def sleepers():
        with contextlib.suppress(psutil.Error):
            return [one for one in psutil.Process().children(recursive=True) if one.name() == "sleep"]

    if not confined:
        monkeypatch.setattr(run, "probe", run.Isolation)
    running = asyncio.create_task(
        Sandbox(accept_unsandboxed=True).run(["sh", "-c", "(setsid sleep 60 &); sleep 60"])
    )
    family = await until(lambda: len(found := sleepers() or []) == 2 and found)
    running.cancel()
    with pytest.raises(asyncio.CancelledError):
        await running
    assert not any(map(alive, family))


async def test_without_a_sandbox_no_program_runs_unless_that_is_accepted(shop, monkeypatch):
    monkeypatch.setattr(run, "probe", run.Isolation)
    touch = ["touch", str(shop.root / "ran")]
    with pytest.raises(BadInput, match="accept_unsandboxed"):
        await Sandbox().run(touch)
    shop.write(tools=PROGRAMS, rules=PERMIT).operator.set_up()
    with pytest.raises(Malformed, match="accept_unsandboxed"), open_kernel(shop.layout.config()):
        pass
    assert not (shop.root / "ran").exists()

    await Sandbox(accept_unsandboxed=True).run(touch)
    assert (shop.root / "ran").exists()


async def test_a_shell_tool_runs_as_words_in_the_sandbox_and_cannot_read_the_core(sandboxed, shop):
    (shop.root / "notes.txt").write_text("hello")
    async with shop.write(tools=PROGRAMS, rules=PERMIT).episode(sandbox={"read": ["."]}) as act:
        assert (await act("show", name="notes.txt")).output == "hello"
        assert "No such file" in (await act("show", name="notes.txt; cat notes.txt")).output
        assert "Permission denied" in (await act("show", name=".coadapt/evaluator.key")).output
        assert shop.entries("start")[0]["isolation"] == act.kernel.isolation
        assert "sandboxed by Landlock" in act.kernel.isolation

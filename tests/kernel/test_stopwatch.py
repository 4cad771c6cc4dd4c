import asyncio
import os
import subprocess
import sys
import time
from contextlib import contextmanager
from types import SimpleNamespace

import psutil
import pytest
from support.load import compute, one_core

from coadapt_kernel import processes
from coadapt_kernel.stopwatch import Stopwatch, in_time

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")


@contextmanager
def started(*command):
    """A process, and a future of its end. Its whole session is killed afterwards."""
    with subprocess.Popen(command, start_new_session=True) as process:
        ended = asyncio.ensure_future(asyncio.to_thread(process.wait))
        try:
            yield process.pid, ended
        finally:
            if process.returncode is None:
                os.killpg(process.pid, 9)


def python(code):
    return sys.executable, "-S", "-c", code


async def test_work_in_short_lived_grandchildren_is_charged_only_what_it_used():
    script = 'for n in 1 2 3 4 5; do ("$@"; true); done'
    with one_core(strangers=4), started("sh", "-c", script, "sh", *python(compute(0.04))) as (pid, ended):
        began = time.monotonic()

        assert await in_time(ended, pid, 0.7)
        assert time.monotonic() - began > 0.7


async def test_a_loop_in_a_thread_is_ended_once_it_has_had_its_time():
    code = f"import threading; threading.Thread(target=exec, args=[{compute(60)!r}]).start()"
    with one_core(strangers=1), started(*python(code)) as (pid, ended):
        assert not await in_time(ended, pid, 0.4)
        assert 0.2 < sum(psutil.Process(pid).cpu_times()[:2]) < 2


async def test_a_sleep_is_ended_even_if_the_reader_is_never_idle():
    async def keep_busy():
        while True:
            await asyncio.sleep(0)

    busy = asyncio.create_task(keep_busy())
    with started("sleep", "60") as (pid, ended):
        assert not await in_time(ended, pid, 0.2)
    busy.cancel()


def test_time_that_the_reader_worked_or_paused_is_left_out(monkeypatch):
    clock = SimpleNamespace(now=0.0, worked=0.0)
    scripted = SimpleNamespace(monotonic=lambda: clock.now, thread_time=lambda: clock.worked)
    monkeypatch.setattr("coadapt_kernel.stopwatch.time", scripted)
    monkeypatch.setattr(processes, "queued_s", lambda: 0.0)
    watch = Stopwatch()

    clock.now, clock.worked = 0.1, 0.08
    assert watch.read() == pytest.approx(0.02)

    clock.now = 0.2
    assert watch.read(paused=True) == pytest.approx(0.02)

    clock.now = 0.5
    assert watch.read() == pytest.approx(0.12)  # A late reading counts as one tick.


async def test_a_supervisor_is_not_timed_while_it_runs_nothing():
    with started(*python(compute(0.2) + "time.sleep(0.4)")) as (pid, ended):
        watch = Stopwatch()
        watch.watch_below(pid, relay=pid)

        assert await watch.wait(ended, 0.3)


@pytest.mark.parametrize("listed", [True, False], ids=["listed", "scanned"])
def test_descendants_are_found_whether_or_not_linux_lists_children(monkeypatch, listed):
    if not listed:
        monkeypatch.setattr(os, "access", lambda *_: False)
    script = "sh -c 'echo $$; cat <&3 >/dev/null & echo $!; wait' 3<&0; true"
    with subprocess.Popen(["sh", "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        child, grandchild = (int(process.stdout.readline()) for _ in range(2))

        assert list(processes.descendants(process.pid)) == [child, grandchild]
    assert list(processes.descendants(process.pid)) == []

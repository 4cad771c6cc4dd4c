import os
import resource
import signal
import sys

import pytest

from coadapt.core.candidate import Harness
from coadapt.core.errors import RunFailed
from coadapt.rollout.gateway import Ended
from coadapt.rollout.sandbox import open_sandbox


@pytest.mark.skipif(sys.platform != "linux", reason="needs prlimit")
@pytest.mark.parametrize(
    ("number", "raised"), [(signal.SIGKILL, RunFailed), (signal.SIGTERM, RunFailed), (signal.SIGABRT, Ended)]
)
async def test_an_interpreter_killed_from_outside_stops_the_run_and_one_that_aborts_is_a_crash(
    number, raised
):
    async with open_sandbox(1) as sandbox:
        async with sandbox.pool.checkout() as session:
            worker = session.worker_pid
        resource.prlimit(worker, resource.RLIMIT_CORE, (0, 0))

        async def ask():
            os.kill(worker, number)

        with pytest.raises(raised, match=number.name):
            await sandbox.evaluate(
                Harness(files={}), "import host\nhost.ask()\nwhile True: pass", None, {"ask": ask}
            )

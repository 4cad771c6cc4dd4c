"""A Ray cluster on this machine that listens only on loopback, and contacts no other host.

It runs under a child process, which shuts it down when the parent closes its standard input or dies.
"""

import json
import os
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from coadapt.core.errors import RunFailed

MANY_MACHINES = "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"
"""On any system, 0 keeps Ray from finding this machine's outside address and listening there."""
STORE_BYTES = 512 << 20

_OTHER_ACCELERATORS = ("TPU", "HPU", "NPU", "MLU", "TTNPU", "RBLN", "MBLT", "FURIOSA", "neuron_cores")


@dataclass(frozen=True)
class Loopback:
    """A running local cluster. `raylets` has each node's process id, the head's first."""

    address: str
    raylets: list[int]


@cache
def environment() -> dict[str, str]:
    """Return the variables that the cluster's processes need. A driver must set them before it imports Ray.

    The result is cached, because Ray reads its token only once.
    """
    return {
        MANY_MACHINES: "0",
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "",  # Otherwise Ray reports that reporting is off.
        "RAY_worker_niceness": "0",  # Ray's 15 would starve the workers on a busy machine.
        "GLOO_SOCKET_IFNAME": socket.if_indextoname(1),
    }


@contextmanager
def loopback_cluster(nodes: int, cpus: int, gpus: int = 0) -> Iterator[Loopback]:
    """Run a local cluster for the length of a `with` block. `cpus` and `gpus` are for each node."""
    # The path of a socket has at most 103 bytes, which leaves no room for a long TMPDIR.
    folder = tempfile.mkdtemp(prefix="ray-", dir="/tmp")
    command = [sys.executable, "-P", "-m", __name__, json.dumps([folder, nodes, cpus, gpus])]
    variables = os.environ | environment() | {"RAY_TMPDIR": folder, "TMPDIR": folder}
    with (
        tempfile.TemporaryFile() as errors,
        subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=errors,
            env=variables,
            start_new_session=True,
        ) as host,
    ):
        if not (channel := host.stdout and host.stdout.readline()):
            errors.seek(0)
            said = errors.read().decode(errors="replace").strip().rpartition("\n")[2]
            raise RunFailed(f"Ray did not start on this machine: {said}")
        yield Loopback(**json.loads(channel))


def _host(folder: str, nodes: int, cpus: int, gpus: int) -> None:
    from ray.cluster_utils import Cluster

    parent, home = os.fdopen(os.dup(1), "w"), str(Path.home())
    os.dup2(2, 1)
    # Even with statistics off, a head that finds no such file asks the clouds' metadata servers where it is.
    (Path(folder) / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    os.environ["HOME"] = folder
    # Ray Train polls the dashboard even where there is none. This port is ours, and refuses it.
    (no_dashboard := socket.socket()).bind(("127.0.0.1", 0))
    os.environ["RAY_API_SERVER_ADDRESS"] = f"http://127.0.0.1:{no_dashboard.getsockname()[1]}"
    node: dict[str, Any] = {
        "num_cpus": cpus,
        "num_gpus": gpus,
        "resources": dict.fromkeys(_OTHER_ACCELERATORS, 0),  # Ray does not probe for a kind with a count.
        "object_store_memory": STORE_BYTES,
        "dashboard_agent_listen_port": 0,
        "include_log_monitor": False,
        "env_vars": {"HOME": home},
    }
    head: dict[str, Any] = {
        "include_dashboard": False,
        "dashboard_port": 0,
        "no_monitor": True,
        "gcs_server_port": 0,
    }
    cluster = Cluster()
    try:
        started = [cluster.add_node(**node, **({} if number else head)) for number in range(nodes)]
        raylets = [one.all_processes["raylet"][0].process.pid for one in started]
        print(json.dumps({"address": cluster.address, "raylets": raylets}), file=parent, flush=True)
        sys.stdin.read()
    finally:
        for one in reversed(cluster.list_all_nodes()):
            one.kill_all_processes(check_alive=False, allow_graceful=False, wait=True)
        shutil.rmtree(folder, ignore_errors=True)
        with suppress(ProcessLookupError):  # Otherwise a raylet's agents would live on for minutes.
            os.killpg(os.getpid(), signal.SIGKILL)


if __name__ == "__main__":
    _host(*json.loads(sys.argv[1]))

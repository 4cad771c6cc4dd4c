"""Join a cluster, or start one. Nothing here imports Ray until it is asked to connect."""

import logging
import os
import socket
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec
from urllib.parse import urlsplit

from coadapt.cluster.loopback import MANY_MACHINES, environment, loopback_cluster
from coadapt.core.errors import BadInput, RunFailed, missing_extra

LOCAL, FOUND = "local", "auto"
CONNECT_TIMEOUT_S = 10.0


def check_address(address: str) -> None:
    if find_spec("ray") is None:
        raise missing_extra("ray", "A cluster (--ray)")
    if address not in (LOCAL, FOUND):
        _host_and_port(address)


@contextmanager
def connected(address: str, gpus: int) -> Iterator[None]:
    """Connect to Ray for the length of a `with` block. `gpus` is the number of GPUs for a `local` cluster.

    If the caller has connected to Ray already, that connection is used and left open.
    """
    if "ray" in sys.modules and sys.modules["ray"].is_initialized():
        if address != FOUND:
            raise BadInput(f'This process is already connected to Ray. Pass ray="{FOUND}" to use that.')
        yield
        return
    with ExitStack() as stack:
        if address == LOCAL:
            address = stack.enter_context(_local(gpus))
        elif address != FOUND:
            _check_reachable(address)
        import ray

        try:
            ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
        except (OSError, RuntimeError, ValueError, ray.exceptions.RayError) as error:
            raise RunFailed(
                f"Cannot join the Ray cluster at {address}: {str(error).strip().splitlines()[0]} Run "
                "coadapt on one of its nodes, with the same Ray and the same token."
            ) from None
        stack.callback(ray.shutdown)
        yield


@contextmanager
def _local(gpus: int) -> Iterator[str]:
    if "ray" in sys.modules and os.environ.get(MANY_MACHINES) != "0":
        raise BadInput(f'Ray is already imported, too late for ray="{LOCAL}". Start it, and pass "{FOUND}".')
    os.environ.update(environment())
    cpus = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count()
    with loopback_cluster(1, cpus or 1, gpus) as cluster:
        yield cluster.address


def _check_reachable(address: str) -> None:
    """Fail quickly if nothing listens at `address`. Ray itself would keep trying for many minutes."""
    try:
        socket.create_connection(_host_and_port(address), CONNECT_TIMEOUT_S).close()
    except OSError as error:
        raise RunFailed(f"No Ray cluster answers at {address} ({error}). Start its head.") from None


def _host_and_port(address: str) -> tuple[str, int]:
    try:
        parts = urlsplit(f"//{address}")
        if parts.hostname and parts.port and parts.netloc == address:
            return parts.hostname, parts.port
    except ValueError:
        pass
    raise BadInput(
        f"--ray takes the head's HOST:PORT, `{FOUND}` for a cluster that this machine is part of, or "
        f"`{LOCAL}` to start one here, and not {address!r}."
    )

"""Load the tools, tell the kernel of them, then fork and kill workers as it asks, until it is gone."""

import contextlib
import gc
import json
import os
import select
import signal
import socket
import sys
import threading
from collections.abc import Iterator

from coadapt_guest.toolhost.registry import ToolRegistry
from coadapt_guest.toolhost.signature import Unusable
from coadapt_guest.toolhost.worker import Link, serve


def main(control: socket.socket) -> None:
    control.set_inheritable(False)
    with control.makefile("rb") as file:
        source = json.loads(file.readline())
    link = Link(control)
    try:
        with _ending_with(control):
            tools = ToolRegistry(source)
    except Unusable as error:
        link.send({"error": str(error)})
        return
    link.send({"tools": tools.tools, "stateful": bool(tools.toolbox and tools.toolbox.stateful)})
    gc.freeze()  # A collection in a worker would otherwise copy every page that holds an object.
    workers: dict[bytes, int] = {}
    try:
        while (received := socket.recv_fds(control, 8, 1))[0]:
            order, links, *_ = received
            if order.startswith(b"+"):
                workers[order[1:]] = _fork(control, socket.socket(fileno=links[0]), tools)
            elif pid := workers.pop(order[1:], 0):
                _kill(pid)
    finally:
        for pid in workers.values():
            _kill(pid)


@contextlib.contextmanager
def _ending_with(control: socket.socket) -> Iterator[None]:
    """Loading may hang. The kernel sends nothing meanwhile, so a readable socket means that it has gone."""
    loaded, done = socket.socketpair()

    def watch() -> None:
        if loaded not in select.select([control, loaded], [], [])[0]:
            os.killpg(0, signal.SIGKILL)

    with loaded, done:
        (watcher := threading.Thread(target=watch, daemon=True)).start()
        try:
            yield
        finally:
            done.sendall(b".")
            watcher.join()


def _fork(control: socket.socket, link: socket.socket, tools: ToolRegistry) -> int:
    sys.stdout.flush()
    if pid := os.fork():
        link.close()
        with contextlib.suppress(OSError):
            os.setpgid(pid, pid)
        return pid
    try:
        os.setpgid(0, 0)
        control.close()
        link.set_inheritable(False)
        serve(link, tools)
    finally:
        os._exit(0)


def _kill(pid: int) -> None:
    """A worker leads its own process group, so this ends what its tools started as well."""
    with contextlib.suppress(OSError):
        os.killpg(pid, signal.SIGKILL)
        os.waitpid(pid, 0)


if __name__ == "__main__":
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    try:
        with contextlib.suppress(OSError, json.JSONDecodeError):  # The kernel has gone.
            main(socket.socket(fileno=int(sys.argv[1])))
    finally:
        sys.stdout.flush()
    os.killpg(0, signal.SIGKILL)  # Also ends threads and processes that the tools began as they loaded.

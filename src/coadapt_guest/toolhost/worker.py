"""A worker is forked for one episode and killed after it, so nothing that it changes reaches another."""

import contextlib
import fcntl
import json
import os
import signal
import socket
import stat
import sys
from pathlib import Path

from coadapt_guest.toolhost.registry import ToolRegistry
from coadapt_guest.toolhost.signature import Json

MAX_SENT_CHARS = 2 << 20
"""More than the kernel keeps, since it cuts a text only after taking the secrets out."""


class Overdue(BaseException):
    """Raised inside a tool at its deadline. `except Exception` does not catch it."""


class Link:
    """Each message carries the variables that were set since the last, for the kernel to learn secrets."""

    def __init__(self, channel: socket.socket) -> None:
        self._channel, self._known = channel, dict(os.environ)

    def send(self, message: Json) -> None:
        changed = dict(os.environ.items() - self._known.items())
        self._known |= changed
        sys.stdout.flush()
        self._channel.sendall(json.dumps(message | {"environment": changed}).encode() + b"\n")


def serve(channel: socket.socket, tools: ToolRegistry) -> None:
    _own_read_positions()
    (link := Link(channel)).send({"pid": os.getpid()})
    with channel.makefile("rb") as requests:
        for line in requests:
            answer = _answer(json.loads(line), tools)
            for key in answer.keys() & {"output", "error"}:
                answer["unsent"] = max(len(answer[key]) - MAX_SENT_CHARS, 0)
                answer[key] = answer[key][:MAX_SENT_CHARS].encode(errors="replace").decode()
            link.send(answer)


def _answer(request: Json, tools: ToolRegistry) -> Json:
    """The kernel keeps the time, and sends SIGALRM when it is up."""

    def interrupt(*_: object) -> None:
        raise Overdue(f"it did not finish within {request['deadline_s']:g} s and was ended")

    try:
        try:
            signal.signal(signal.SIGALRM, interrupt)
            return _perform(request, tools)
        finally:
            signal.signal(signal.SIGALRM, lambda *_: None)
    except BaseException as error:  # A tool may raise anything, or call exit().
        if "name" not in request and tools.toolbox:
            return {"error": tools.toolbox.blame(error)}
        overdue = isinstance(error, Overdue)
        output = f"{request['name']} failed: {error}." if overdue else f"{type(error).__name__}: {error}"
        return {"status": "error", "output": output}


def _perform(request: Json, tools: ToolRegistry) -> Json:
    if request["op"] == "call":
        return tools.call(request["name"], json.loads(request["arguments"]))
    if request["op"] == "end":
        return {"state": tools.end()}
    if request["op"] == "begin":
        tools.begin(json.loads(request["setup"]))
    else:
        tools.connect(request["name"])
    return {}


def _own_read_positions() -> None:
    """Forks share their place in a file that was opened as the tools loaded, unless they open it again."""
    for path in list(Path("/proc/self/fd").glob("*")):
        with contextlib.suppress(OSError):
            number = int(path.name)
            reads = fcntl.fcntl(number, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDONLY
            if reads and stat.S_ISREG(os.fstat(number).st_mode):
                again = os.open(path, os.O_RDONLY)
                os.lseek(again, os.lseek(number, 0, os.SEEK_CUR), os.SEEK_SET)
                os.dup2(again, number, inheritable=os.get_inheritable(number))
                os.close(again)

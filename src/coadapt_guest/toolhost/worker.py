"""The worker that runs one episode's tool calls.

It is forked for the episode and killed after it, so nothing that it changes in memory reaches another.
"""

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
from coadapt_guest.toolhost.transport import Unavailable

MAX_SENT_CHARS = 2 << 20
"""The longest text sent. It is more than the kernel keeps, because the kernel redacts before it truncates."""


class Overdue(BaseException):
    """Raised inside a tool at its deadline. `except Exception` does not catch it."""


class Link:
    """Sends messages to the kernel.

    Each carries the environment variables set since the last, so that the kernel can redact new secrets.
    """

    def __init__(self, channel: socket.socket) -> None:
        self._channel, self._known = channel, dict(os.environ)

    def send(self, message: Json) -> None:
        changed = dict(os.environ.items() - self._known.items())
        self._known |= changed
        sys.stdout.flush()
        self._channel.sendall(json.dumps(message | {"environment": changed}).encode() + b"\n")


def serve(channel: socket.socket, tools: ToolRegistry) -> None:
    _reopen_read_only_files()
    (link := Link(channel)).send({"pid": os.getpid()})
    with channel.makefile("rb") as requests:
        for line in requests:
            answer = _answer(json.loads(line), tools)
            for key in answer.keys() & {"output", "error"}:
                answer["unsent"] = max(len(answer[key]) - MAX_SENT_CHARS, 0)
                answer[key] = answer[key][:MAX_SENT_CHARS].encode(errors="replace").decode()
            link.send(answer)


def _answer(request: Json, tools: ToolRegistry) -> Json:
    """Carry out one request. The kernel times it, and sends SIGALRM at the deadline."""

    def interrupt(*_: object) -> None:
        raise Overdue(f"it did not finish within {request['deadline_s']:g} s and was ended")

    try:
        try:
            signal.signal(signal.SIGALRM, interrupt)
            return _perform(request, tools)
        finally:
            signal.signal(signal.SIGALRM, lambda *_: None)
    except Unavailable as error:
        return {
            "status": "unsent" if error.unsent else "lost",
            "output": str(error),
            "retry_s": error.retry_s,
        }
    except BaseException as error:  # A tool may raise anything, or call exit().
        if "name" not in request:
            return {"error": tools.toolbox.describe_error(error) if tools.toolbox else str(error)}
        overdue = isinstance(error, Overdue)
        if overdue and request["name"] in tools.remote_tools:
            slow = f"it gave no answer within {request['deadline_s']:g} s"
            return {"status": "lost", "output": f"{slow}. If it needs longer, raise `tool_deadline_s`"}
        output = f"{request['name']} failed: {error}." if overdue else f"{type(error).__name__}: {error}"
        return {"status": "error", "output": output}


def _perform(request: Json, tools: ToolRegistry) -> Json:
    if request["op"] == "call":
        return tools.call(request["name"], json.loads(request["arguments"]))
    if request["op"] == "end":
        return {"state": tools.end()}
    if request["op"] == "begin":
        tools.begin(json.loads(request["setup"]))
    elif request["op"] == "disconnect":
        tools.disconnect()
    else:
        tools.connect(request["name"])
    return {}


def _reopen_read_only_files() -> None:
    """Give this worker its own offset in each file that the tools opened as they loaded. Forks share one."""
    for path in list(Path("/proc/self/fd").glob("*")):
        with contextlib.suppress(OSError):
            number = int(path.name)
            reads = fcntl.fcntl(number, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDONLY
            if reads and stat.S_ISREG(os.fstat(number).st_mode):
                reopened = os.open(path, os.O_RDONLY)
                os.lseek(reopened, os.lseek(number, 0, os.SEEK_CUR), os.SEEK_SET)
                os.dup2(reopened, number, inheritable=os.get_inheritable(number))
                os.close(reopened)

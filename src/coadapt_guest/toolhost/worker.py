"""A worker serves one episode at a time, so that ending it harms no other."""

import json
import signal
import socket
import sys

from coadapt_guest.toolhost.shelf import Shelf
from coadapt_guest.toolhost.signature import Json

MAX_OUTPUT_CHARS = 1 << 20


class Overdue(BaseException):
    """Raised inside a tool at its deadline. `except Exception` does not catch it."""


def serve(link: socket.socket, tools: Shelf) -> None:
    with link.makefile("rb") as requests:
        for line in requests:
            answer = _answer(json.loads(line), tools)
            for key in answer.keys() & {"output", "error"}:
                answer[key] = _cut(tools.redact(answer[key]))
            sys.stdout.flush()
            link.sendall(json.dumps(answer).encode() + b"\n")


def _answer(request: Json, tools: Shelf) -> Json:
    def interrupt(*_: object) -> None:
        raise Overdue(f"it did not finish within {request['deadline_s']:g} s and was ended")

    signal.signal(signal.SIGALRM, interrupt)
    try:
        signal.setitimer(signal.ITIMER_REAL, request["deadline_s"])
        try:
            return _perform(request, tools)
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
    except BaseException as error:  # A tool may raise anything, or call exit().
        if request["op"] != "call" and tools.toolbox:
            return {"error": tools.toolbox.blame(error)}
        overdue = isinstance(error, Overdue)
        output = f"{request['name']} failed: {error}." if overdue else f"{type(error).__name__}: {error}"
        return {"status": "error", "output": output}


def _perform(request: Json, tools: Shelf) -> Json:
    if request["op"] == "begin":
        tools.begin(json.loads(request["setup"]))
        return {}
    if request["op"] == "end":
        return {"state": tools.end()}
    return tools.call(request["name"], json.loads(request["arguments"]))


def _cut(output: str) -> str:
    if len(output) > MAX_OUTPUT_CHARS:
        output = f"{output[:MAX_OUTPUT_CHARS]}\n[cut: {len(output) - MAX_OUTPUT_CHARS:,} more characters]"
    return output.encode(errors="replace").decode()

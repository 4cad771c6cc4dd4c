"""Reaches an MCP server over its standard input and output."""

import contextlib
import itertools
import json
import os
import subprocess
from typing import Any

from coadapt_guest.toolhost.signature import Json
from coadapt_guest.toolhost.transport import MAX_MESSAGE_BYTES, ServerError, greeting, reply_to, result_of

PROTOCOL = "2025-06-18"


class Stdio:
    """Implements `Transport`. The server starts again after a request goes unanswered.

    It stays in the worker's process group, and so is killed with the worker.
    """

    def __init__(self, command: list[str], env: dict[str, str]) -> None:
        self.advice = f"Try `{' '.join(command)}` alone."
        self._command, self._env = command, env
        self._process: subprocess.Popen[bytes] | None = None
        self._request_ids = itertools.count()

    def connect(self) -> None:
        try:
            if self._process is None:
                self._start()
        except BaseException:
            self.close()
            raise

    def request(self, method: str, parameters: Json) -> Json:
        self.connect()
        try:
            answer = self._exchange(method, parameters)
        except BaseException:
            self.close()
            raise
        return result_of(answer)

    def close(self) -> None:
        if process := self._process:
            self._process = None
            with contextlib.suppress(OSError), process:
                process.kill()

    def _start(self) -> None:
        self._process = subprocess.Popen(
            self._command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=os.environ | self._env
        )
        self._exchange("initialize", greeting(PROTOCOL))
        self._send(method="notifications/initialized")

    def _exchange(self, method: str, parameters: Json) -> Json:
        self._send(id=(request_id := next(self._request_ids)), method=method, params=parameters)
        output = self._process.stdout if self._process else None
        while output and (line := output.readline(MAX_MESSAGE_BYTES)):
            try:
                message: Json = dict(json.loads(line))
            except (ValueError, TypeError):
                continue  # Servers print banners.
            if "method" not in message and message.get("id") == request_id:
                return message
            if "method" in message and "id" in message:
                self._send(**reply_to(message))
        raise ServerError("it ended without an answer")

    def _send(self, **message: Any) -> None:
        if self._process and self._process.stdin:
            self._process.stdin.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")
            self._process.stdin.flush()

"""A client for MCP servers that speak over standard input and output.

The official client needs an event loop and gives each server a session of its own. A worker has to be forked,
interrupted by a signal and killed with all that it started. So this client blocks, and keeps the server in
the worker's process group.
"""

import contextlib
import itertools
import json
import os
import subprocess
from typing import Any

from coadapt_guest.toolhost.signature import Json, Unusable, inline

PROTOCOL = "2025-06-18"
MAX_LINE_BYTES = 32 << 20
MAX_PAGES = 1_000


class ServerError(Exception):
    """The server refused a request, or has exited."""


class Server:
    """One MCP server. It starts on first use in each episode, and again after a request goes unanswered."""

    def __init__(self, name: str, settings: Json) -> None:
        self.name, self._settings = name, settings
        self._process: subprocess.Popen[bytes] | None = None
        self._request_ids = itertools.count()

    def describe(self) -> list[Json]:
        listed: list[Json] = []
        try:
            cursor: Json = {}
            for _ in range(MAX_PAGES):
                page = self._request("tools/list", cursor)
                listed += page["tools"]
                if not page.get("nextCursor"):
                    break
                cursor = {"cursor": page["nextCursor"]}
            return [_describe(tool) for tool in listed]
        except (ServerError, OSError, KeyError, TypeError) as error:
            command = " ".join(self._settings["command"])
            raise Unusable(
                f"The MCP server `{self.name}` gave no tools: {error}. Try `{command}` alone."
            ) from None
        finally:
            self._close()

    def connect(self) -> None:
        try:
            if self._process is None:
                self._start()
        except BaseException:
            self._close()
            raise

    def call(self, name: str, arguments: Json) -> Json:
        result = self._request("tools/call", {"name": name, "arguments": arguments})
        parts = [_text(part) for part in result.get("content", ())]
        output = "\n".join(parts) if parts else json.dumps(result.get("structuredContent"))
        return {"status": "error" if result.get("isError") else "ok", "output": output}

    def _request(self, method: str, parameters: Json) -> Json:
        self.connect()
        try:
            answer = self._exchange(method, parameters)
        except BaseException:
            self._close()
            raise
        if "error" in answer:
            raise ServerError(answer["error"].get("message"))
        result: Json = answer["result"]
        return result

    def _start(self) -> None:
        env = os.environ | self._settings.get("env", {})
        self._process = subprocess.Popen(
            self._settings["command"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=env
        )
        client = {"name": "coadapt", "version": "1"}
        self._exchange("initialize", {"protocolVersion": PROTOCOL, "capabilities": {}, "clientInfo": client})
        self._send(method="notifications/initialized")

    def _exchange(self, method: str, parameters: Json) -> Json:
        self._send(id=(request_id := next(self._request_ids)), method=method, params=parameters)
        while (
            self._process and self._process.stdout and (line := self._process.stdout.readline(MAX_LINE_BYTES))
        ):
            try:
                message: Json = dict(json.loads(line))
            except (ValueError, TypeError):
                continue  # Servers print banners.
            if "method" not in message and message.get("id") == request_id:
                return message
            if message.get("method") == "ping":
                self._send(id=message.get("id"), result={})
            elif "method" in message and "id" in message:
                self._send(id=message["id"], error={"code": -32601, "message": "Only tools are used."})
        raise ServerError("it ended without an answer")

    def _send(self, **message: Any) -> None:
        if self._process and self._process.stdin:
            self._process.stdin.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")
            self._process.stdin.flush()

    def _close(self) -> None:
        if process := self._process:
            self._process = None
            with contextlib.suppress(OSError), process:
                process.kill()


def _describe(tool: Json) -> Json:
    """A tool has outside effects and an untrusted output, unless the server's annotations say otherwise."""
    schema, hints = dict(tool.get("inputSchema") or {}), tool.get("annotations") or {}
    return {
        "name": tool["name"],
        "description": tool.get("description") or "",
        "parameters": inline(schema) | {"type": "object"},
        "schema": schema,
        "effects": "none" if hints.get("readOnlyHint") is True else "outside",
        "untrusted": hints.get("openWorldHint") is not False,
    }


def _text(part: Json) -> str:
    return str(part.get("text", part.get("resource", {}).get("text", f"[{part.get('type')} left out]")))

"""Reads which calls a running kernel has asked a person about."""

import json
import re
from contextlib import suppress
from typing import NamedTuple

from coadapt.guard.link import plain_errors
from coadapt_kernel.approvals import MAX_ASKED
from coadapt_kernel.files import Folder
from coadapt_kernel.log import in_use
from coadapt_kernel.orders import call_digest, now_ms
from coadapt_kernel.verify import Tampered
from coadapt_kernel.wire import Json, parse

_RELEVANT = re.compile(rb'"ticket":|"kind":"start"')


class Asked(NamedTuple):
    """A call that needs approval. One that does not wait was denied, and an approval lets a repeat run."""

    folder: Folder
    """That of the kernel which asks."""
    ticket: str
    candidate: str
    tool: str
    arguments: str
    """As JSON."""
    reason: str
    until_ms: int
    request: str | None = None
    """What the user asked for. The kernel tells it only while the call waits."""

    @property
    def waits(self) -> bool:
        return self.request is not None

    @property
    def digest(self) -> str:
        return call_digest(self.tool, parse(self.arguments))

    def seconds_left(self) -> float:
        return max(self.until_ms - now_ms(), 0) / 1000


class AskedCalls:
    """Follows a kernel's log. Each reading takes in only what was added since the last."""

    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self._asked: dict[str, Asked] = {}
        self._answered: set[str] = set()
        self._first_line, self._offset = b"", 0

    def read(self) -> list[Asked]:
        """The calls that wait, oldest first, and then the denied ones. Of those, equal ones count once."""
        if not (self._folder.log.exists() and in_use(self._folder)):
            return []
        with plain_errors():
            self._follow()
        waiting = self._waiting()
        latest = {(one.tool, one.arguments): one for one in self._asked.values() if one.ticket not in waiting}
        return [one for one in (*waiting.values(), *latest.values()) if one.ticket not in self._answered]

    def _waiting(self) -> dict[str, Asked]:
        tickets, waiting = {path.name for path in self._folder.waiting.glob("*")}, {}
        for ticket in filter(tickets.__contains__, self._asked):
            with suppress(FileNotFoundError):
                request = (self._folder.waiting / ticket).read_text(encoding="utf-8")
                waiting[ticket] = self._asked[ticket]._replace(request=request)
        return waiting

    def _follow(self) -> None:
        with self._folder.log.open("rb") as log:
            if (first_line := log.readline()) != self._first_line:  # It is another log.
                self._first_line, self._offset = first_line, 0
            log.seek(self._offset)
            for line in log:
                if not line.endswith(b"\n"):
                    break
                if _RELEVANT.search(line):
                    try:
                        self._take(json.loads(line))
                    except ValueError:
                        raise Tampered(f"{self._folder.log} is damaged. Restore the log.") from None
                self._offset += len(line)

    def _take(self, entry: Json) -> None:
        if entry["kind"] in ("start", "stop"):
            self._asked.clear()
        elif entry["kind"] in ("approve", "deny"):
            self._answered.add(entry["ticket"])
        elif entry.get("verdict") == "ask":
            fields = {name: entry[name] for name in ("ticket", "candidate", "tool", "arguments", "reason")}
            self._asked[entry["ticket"]] = Asked(
                self._folder, **fields, until_ms=entry["time_ms"] + entry.get("wait_ms", 0)
            )
            if len(self._asked) > MAX_ASKED:
                del self._asked[next(iter(self._asked))]

"""The calls that need a person's approval, and the operator's answers to them."""

import contextlib
import shutil

from coadapt_kernel.log import Log
from coadapt_kernel.orders import new_ticket, now_ms, proof
from coadapt_kernel.wire import Json, Refusal, take

MAX_ASKED = 10_000


class Approvals:
    """Each asking has a ticket of its own, and a call that waits is settled only by the order on that ticket.

    An approval for which no call waits lets the next equal call run. Approvals are kept only in memory, so no
    restart or backup revives one.
    """

    def __init__(self, log: Log) -> None:
        self._log = log
        self._asked: dict[str, str] = {}
        """The digest of each call that has no answer, by its ticket."""
        self._waiting: dict[str, str] = {}
        """The answer so far to each call that waits, by its ticket."""
        self._granted: dict[str, Json] = {}
        shutil.rmtree(log.folder.waiting, ignore_errors=True)  # A kernel that was killed leaves its files.

    def ask(self, call: str, request: str | None) -> str:
        """Return a new ticket. With the user's `request`, the call counts as waiting until `end_wait`."""
        if len(self._asked) >= MAX_ASKED:
            del self._asked[next(one for one in self._asked if one not in self._waiting)]
        self._asked[ticket := new_ticket()] = call
        if request is not None:
            # Whoever decides must see the request. It is kept out of the log, which can never forget it.
            self._log.folder.waiting.mkdir(exist_ok=True)
            (self._log.folder.waiting / ticket).write_bytes(request.encode(errors="replace"))
            self._waiting[ticket] = ""
        return ticket

    def answer(self, ticket: str) -> str:
        return self._waiting.get(ticket, "")

    def end_wait(self, ticket: str) -> None:
        if self._waiting.pop(ticket, None) is not None:
            with contextlib.suppress(OSError):
                (self._log.folder.waiting / ticket).unlink()

    def approve(self, order: Json) -> None:
        self._granted[self._settle(order)] = order

    def deny(self, order: Json) -> None:
        self._settle(order)

    def granted(self, call: str) -> str | None:
        """The ticket of the latest approval of `call` that is in force and for which no call waits."""
        for ticket, order in reversed(self._granted.items()):
            if order["call"] == call and ticket not in self._waiting and now_ms() < order["expires_ms"]:
                return ticket
        return None

    def spend(self, ticket: str) -> None:
        del self._granted[ticket]

    def clear(self) -> None:
        self._asked.clear()
        self._granted.clear()

    def _settle(self, order: Json) -> str:
        ticket, call = take(order, "ticket", str), take(order, "call", str)
        if self._asked.get(ticket) != call:
            raise Refusal("this kernel is not waiting for that approval of those arguments")
        self._log.append(order["order"], call=call, **proof(order))
        del self._asked[ticket]
        if ticket in self._waiting:
            self._waiting[ticket] = order["order"]
        return ticket

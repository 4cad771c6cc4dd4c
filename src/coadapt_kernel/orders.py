"""The kill switch and the operator's orders, which arrive as files and take effect as log entries.

Anyone may stop. Every other order bears the operator's signature and names a ticket that the kernel drew at
random for the one thing to be undone or approved, so an order can be neither forged nor used twice.
"""

import contextlib
import os
import time
from collections.abc import Callable, Mapping
from pathlib import Path

from coadapt_kernel.log import Log, Place
from coadapt_kernel.notes import statement
from coadapt_kernel.wire import Halted, Json, Malformed, Refusal, digest, parse, take

MAX_ORDER_BYTES = 4096
Handler = Callable[[Json], None]


def new_ticket() -> str:
    return os.urandom(8).hex()


def now_ms() -> int:
    return time.time_ns() // 1_000_000


def call_digest(name: str, arguments: Json) -> str:
    """What an approval is bound to."""
    return digest([name, arguments])


def signed_part(order: Json) -> bytes:
    return statement("order", *(order.get(key) for key in ("order", "ticket", "call", "expires_ms")))


class KillSwitch:
    """Once a stop is logged, it stays in force until a resumption is logged."""

    def __init__(self, log: Log) -> None:
        self._log = log
        self._flag = str(log.folder.stop)
        self._stop: Json | None = None

    def read(self, entry: Json, place: Place) -> None:
        if entry["kind"] in ("stop", "resume"):
            self._stop = entry if entry["kind"] == "stop" else None

    def reason(self) -> str:
        """Return why the kernel is halted, or an empty string if it is not.

        Each call checks for a new stop.
        """
        if not self._log.failure and os.access(self._flag, os.F_OK):
            with contextlib.suppress(Halted):
                self._latch()
        if self._stop is None:
            return self._log.failure
        why = f" ({self._stop['reason']})" if self._stop["reason"] else ""
        return f"The kernel is stopped{why}. The operator can lift that with `coadapt kernel resume`."

    def resume(self, order: Json) -> None:
        if self._stop is None or order["ticket"] != self._stop["ticket"]:
            raise Refusal("it is not for the stop that is in force")
        self._log.append("resume", **proof(order))

    def _latch(self) -> None:
        if self._stop is None:
            words = _read_file(self._log.folder.stop).decode(errors="replace")
            reason = "".join(filter(str.isprintable, words))[:200]
            self._log.append("stop", ticket=new_ticket(), reason=reason)
            self._log.checkpoint()
        _remove(self._log.folder.stop)


def process_orders(log: Log, handlers: Mapping[str, Handler]) -> None:
    """Carry out the orders that are waiting. One that is refused is logged as such."""
    for path in sorted(log.folder.orders.glob("*.order")):
        if not (data := _read_file(path)):
            _remove(path)
            continue
        try:
            order = parse(data, MAX_ORDER_BYTES)
            handler, _ = handlers.get(take(order, "order", str)), take(order, "ticket", str)
            if not log.operator.signed(signed_part(order), take(order, "signature", str)):
                raise Refusal("it lacks the operator's signature")
            if take(order, "expires_ms", int) <= now_ms():
                raise Refusal("it has expired")
            if handler is None:
                raise Refusal("there is no such order")
            handler(order)
        except (Malformed, Refusal) as error:
            log.append("refusal", op="order", subject=path.stem[:100], reason=str(error))
        log.checkpoint()
        _remove(path)


def proof(order: Json) -> Json:
    return {key: order[key] for key in ("ticket", "expires_ms", "signature")}


def _read_file(path: Path) -> bytes:
    """Others can write this folder, so a file may be a link, a pipe or endless."""
    with contextlib.suppress(OSError):
        file = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW)
        try:
            return os.read(file, MAX_ORDER_BYTES + 1)
        finally:
            os.close(file)
    return b""


def _remove(path: Path) -> None:
    with contextlib.suppress(OSError):
        path.unlink()

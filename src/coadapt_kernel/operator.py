"""What the operator does, in the operator's own process. A running kernel never loads this module."""

import json
import os
import time
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path

from coadapt_kernel.config import Config
from coadapt_kernel.files import Folder, replace
from coadapt_kernel.log import Busy, Log
from coadapt_kernel.memory import Memory
from coadapt_kernel.notes import PrivateKey, PublicKey
from coadapt_kernel.orders import now_ms, signed_part
from coadapt_kernel.verify import Tampered, lines
from coadapt_kernel.wire import Json, Malformed, Refusal, Rejection, frame

DELIVERY_S = 10.0


def provision(folder: Folder, operator_key: Path, evaluator_key: Path) -> None:
    """Begin a log, unless there is one. The two keys are made where they do not exist yet."""
    if folder.operator.exists():
        folder.orders.mkdir(exist_ok=True)
        return
    with closing(Log(folder, DELIVERY_S)) as log:
        if folder.operator.exists() or folder.log.read_bytes().count(b"\n") > 1:
            return
        os.truncate(folder.log, 0)  # At most the first entry, from an attempt that was cut short.
        folder.orders.mkdir(exist_ok=True)
        operator, evaluator = _key(operator_key, "operator"), _key(evaluator_key, "evaluator")
        places = (os.path.relpath(operator_key.resolve(), folder.path), operator_key.resolve())
        replace(folder.operator_place, b"".join(os.fsencode(place) + b"\n" for place in places))
        log.install_key(operator, f"coadapt/{os.urandom(8).hex()}", evaluator.public)
        replace(folder.operator, f"{operator.public}\n".encode())


def rotate(folder: Folder, operator: PrivateKey, evaluator_key: Path) -> PublicKey:
    """Replace the kernel's key and the evaluator's, and destroy the old ones."""
    _check_operator(folder, operator)
    with closing(Log(folder)) as log:
        log.recover()
        old, evaluator = log.key.public, PrivateKey("evaluator")
        log.install_key(operator, old.name, evaluator.public)
        evaluator.save(evaluator_key)
        folder.key(old.id.hex()).unlink()
        return log.key.public


def stop(folder: Folder, reason: str) -> bool:
    """Turn on the kill switch, and return whether the stop is in the log yet.

    Until then a file records it.
    """
    if not folder.stop.exists():
        replace(folder.stop, reason.encode(errors="replace"))
    return _deliver(folder, folder.stop)


def command(folder: Folder, operator: PrivateKey, order: Json, valid_s: float = 60.0) -> None:
    """Sign an order and see it carried out, or raise the reason why it was not."""
    _check_operator(folder, operator)
    order = order | {"expires_ms": now_ms() + int(valid_s * 1000)}
    path, start = folder.orders / f"{os.urandom(8).hex()}.order", folder.log.stat().st_size
    replace(path, frame(order | {"signature": operator.sign(signed_part(order))}))
    if not _deliver(folder, path):
        raise Rejection("No kernel has taken the order yet. It waits, and is void once it expires.")
    with folder.log.open("rb") as log:
        log.seek(start)
        for line in log:
            if path.stem.encode() in line:
                raise Refusal(f"The kernel refused the order: {json.loads(line)['reason']}.")


def entries(folder: Folder, *kinds: str) -> Iterator[Json]:
    """The entries of these kinds, unverified."""
    marks = [f'"kind":"{kind}"'.encode() for kind in kinds]
    for number, line in enumerate(lines(folder.log), 1):
        if any(mark in line for mark in marks):
            try:
                yield json.loads(line)
            except ValueError:
                raise Tampered(f"Line {number:,} of {folder.log} is damaged. Restore the log.") from None


def added_rules(folder: Folder) -> list[str]:
    """What `tighten` has added since the last `loosen`, unverified."""
    added: list[str] = []
    for entry in entries(folder, "tighten", "loosen") if folder.log.exists() else ():
        added = [*added, entry["rules"]] if entry["kind"] == "tighten" else []
    return added


def _deliver(folder: Folder, path: Path) -> bool:
    """Wait for the kernel to process an order's file. If no kernel is running, process it here."""
    until = time.monotonic() + DELIVERY_S
    while path.exists() and time.monotonic() < until:
        with suppress(Busy, PermissionError), closing(Log(folder)) as log:
            Memory(log, Config(str(folder.path), str(folder.path), "", "", "")).take_orders()
            log.checkpoint()
        time.sleep(0.02)
    return not path.exists()


def _check_operator(folder: Folder, operator: PrivateKey) -> None:
    if operator.public != PublicKey.parse(folder.operator.read_text(encoding="utf-8")):
        raise Malformed(
            f"That is not the key of this log's operator, whose public half is {folder.operator}."
        )


def _key(path: Path, name: str) -> PrivateKey:
    if not path.exists():
        PrivateKey(name).save(path)
    return PrivateKey.load(path)

"""Check a log, and prove things about it to somebody who does not have it."""

from collections.abc import Sequence
from itertools import islice
from operator import not_
from pathlib import Path

from pydantic import Field

from coadapt.core.errors import BadInput, RunFailed
from coadapt.core.record import Record
from coadapt.guard.layout import kernel_folders, read_text
from coadapt.guard.link import plain_errors
from coadapt_kernel import merkle
from coadapt_kernel.claims import WORKER_NAME
from coadapt_kernel.files import Folder
from coadapt_kernel.log import in_use
from coadapt_kernel.notes import Checkpoint, PublicKey, encode
from coadapt_kernel.verify import Audit, Tampered, lines, verify
from coadapt_kernel.wire import Json, Rejection


class WorkerLog(Record):
    """A verified log of a cluster's worker, with `signed` entries.

    If it is not `whole`, the worker is still running or was lost, and this is as much as it had sent.
    """

    signed: int
    whole: bool


class Verified(Record):
    """The summary of a log that verified.

    `pinned` is true if the caller gave the operator's key, and false if it was read from beside the log.
    """

    entries: int
    signed: int
    root: str
    operator: str
    kernel: str
    pinned: bool
    workers: dict[str, WorkerLog]
    server: "Verified | None" = Field(default=None, exclude_if=not_)
    """The log of the server's kernel, if there is one."""


def existing(folder: Folder) -> Folder:
    if not (folder.log.exists() or folder.operator.exists()):
        raise BadInput(f"There is no kernel log at {folder.log}. Name the folder of a project that has run.")
    return folder


def verify_log(folder: Folder, key: str | None = None, saved: Sequence[Path] = ()) -> Verified:
    """Check the log against its checkpoint and any `saved` ones. `key` is a public key, or its file."""
    existing(folder)
    with plain_errors():
        is_text = key is None or (key.count("+") >= 2 and not Path(key).exists())
        pinned = key and PublicKey.parse(key if is_text else read_text(Path(key), "public key"))
        checkpoints = [Checkpoint.parse(read_text(path, "checkpoint")) for path in saved]
    try:
        running = in_use(folder)
        operator = pinned or PublicKey.parse(folder.operator.read_text(encoding="utf-8"))
        audit = Audit(operator, [*checkpoints, latest := _latest(folder)])
        entries = (entry for entry, _ in audit.follow(lines(folder.log)))
        workers = {entry["worker"]: entry for entry in entries if entry.get("kind") == "worker"}
        if not running and not in_use(folder):
            _nothing_follows(folder, audit.tree.size - audit.signed)
    except (Rejection, OSError, LookupError, TypeError, ValueError) as error:
        raise RunFailed(f"{folder.log} does not verify. {error}") from None
    return Verified(
        entries=audit.tree.size,
        signed=audit.signed,
        root=encode(latest.root),
        operator=str(operator),
        kernel=str(audit.key),
        pinned=bool(pinned),
        workers={name: _verify_worker(folder, entry) for name, entry in workers.items()},
        server=next((verify_log(server, str(operator)) for server in kernel_folders(folder)[1:]), None),
    )


def prove_inclusion(folder: Folder, index: int) -> Json:
    """One entry, and the hashes that lead from it to the latest checkpoint."""
    note, latest = _latest_note(folder)
    if not 0 <= index < latest.size:
        raise BadInput(
            f"The checkpoint covers entries 0 to {latest.size - 1}, so it cannot prove entry {index}."
        )
    proof = _hashes(folder, merkle.inclusion_spans(index, latest.size))
    entry = next(islice(lines(folder.log), index, None), b"")
    if not merkle.includes(latest.root, latest.size, index, merkle.leaf_hash(entry), proof):
        raise RunFailed(f"{folder.log} does not match its checkpoint. Run `coadapt kernel verify`.")
    return {"index": index, "entry": entry.decode(), "proof": [*map(encode, proof)], "checkpoint": note}


def prove_consistency(folder: Folder, saved: Path) -> Json:
    """The hashes which show that the latest checkpoint only adds to a `saved` one."""
    note, latest = _latest_note(folder)
    with plain_errors():
        old = Checkpoint.parse(earlier := read_text(saved, "checkpoint"))
    proof = (
        _hashes(folder, merkle.consistency_spans(old.size, latest.size))
        if 0 < old.size <= latest.size
        else []
    )
    if not merkle.extends((old.size, old.root), (latest.size, latest.root), proof):
        raise RunFailed(f"{folder.log} does not extend the log that {saved} was made from.")
    return {"earlier": earlier, "proof": [*map(encode, proof)], "checkpoint": note}


def _verify_worker(head: Folder, entry: Json) -> WorkerLog:
    """`entry` is the last that the head's log has on this worker."""
    folder, last = head.worker(entry["worker"]), entry["checkpoint"]
    try:
        if not WORKER_NAME.fullmatch(entry["worker"]):
            raise Tampered("That is no worker's name.")
        checkpoint = Checkpoint.parse(last) if last else _latest(folder)
        audit = verify(folder.log, PublicKey.parse(entry["key"]), [checkpoint])
        if last and audit.tree.size > audit.signed:
            raise Tampered("Entries were added after the worker had left.")
    except (Rejection, OSError, ValueError) as error:
        raise RunFailed(f"{folder.log}, a worker's log, does not verify. {error}") from None
    return WorkerLog(signed=audit.signed, whole=bool(last))


def _nothing_follows(folder: Folder, unsigned: int) -> None:
    with folder.log.open("rb") as file:
        file.seek(-1, 2)
        torn = file.read() != b"\n"
    if unsigned or torn:
        raise Tampered(
            f"Its signed part is intact, but nothing vouches for the last {unsigned + torn:,} of its "
            "lines. Somebody added them, or the kernel died before it signed them. Its next start "
            "will record that they were found unsigned."
        )


def _latest(folder: Folder) -> Checkpoint:
    return Checkpoint.parse(folder.checkpoint.read_text(encoding="utf-8"))


def _latest_note(folder: Folder) -> tuple[str, Checkpoint]:
    with plain_errors():
        note = read_text(existing(folder).checkpoint, "checkpoint")
        return note, Checkpoint.parse(note)


def _hashes(folder: Folder, spans: Sequence[merkle.Span]) -> list[bytes]:
    with plain_errors():
        return merkle.hash_spans(map(merkle.leaf_hash, lines(folder.log)), spans)

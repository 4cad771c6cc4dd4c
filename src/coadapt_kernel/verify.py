"""Check a log offline, trusting nothing but the operator's public key. One pass, in constant memory."""

import json
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from coadapt_kernel.merkle import Tree, leaf_hash
from coadapt_kernel.notes import Checkpoint, PublicKey, encode, statement
from coadapt_kernel.wire import MAX_MESSAGE_BYTES, Json, Malformed, Rejection

FORMAT = 1


class Tampered(Rejection):
    """The log is not the one that was signed."""


def lines(path: Path) -> Iterator[bytes]:
    """Each whole entry, without its line end. A torn last line is no entry."""
    with path.open("rb") as file:
        while (line := file.readline(MAX_MESSAGE_BYTES)).endswith(b"\n"):
            yield line[:-1]
        if len(line) == MAX_MESSAGE_BYTES:
            raise Tampered(f"It has a line of more than {MAX_MESSAGE_BYTES:,} bytes.")


def certificate(tree: Tree, key: str, evaluator: str) -> bytes:
    """What the operator signs to appoint keys. It covers the log so far, which an old key cannot redo."""
    return statement("key", tree.size, encode(tree.root()), key, evaluator)


class Audit:
    """Follows a log entry by entry, and raises `Tampered` at the first sign that it is not as signed."""

    key: PublicKey
    """The kernel's key, as last certified."""

    def __init__(self, operator: PublicKey, checkpoints: Sequence[Checkpoint]) -> None:
        self.tree = Tree()
        self.signed = 0
        """How many entries a valid checkpoint covers."""
        self._operator = operator
        self._due = sorted(checkpoints, key=lambda checkpoint: -checkpoint.size)

    def follow(self, log: Iterable[bytes]) -> Iterator[tuple[Json, bytes]]:
        """Each entry with its line. Trust none of them until the iteration has ended."""
        for line in log:
            entry = self._read(line)
            if entry.get("kind") == "key" or not self.tree.size:
                self._appoint(entry)
            self.tree.add(leaf_hash(line))
            while self._due and self._due[-1].size == self.tree.size:
                self._check(self._due.pop())
            yield entry, line
        if self._due:
            raise Tampered(
                f"Its tail was cut: it has {self.tree.size:,} entries, "
                f"and a checkpoint is for {self._due[0].size:,}."
            )

    def _read(self, line: bytes) -> Json:
        try:
            entry = json.loads(line.decode())
        except (ValueError, RecursionError):
            entry = None
        if not isinstance(entry, dict):
            raise Tampered(f"Line {self.tree.size + 1:,} was edited: it is not a JSON object.")
        if entry.get("index") != self.tree.size:
            raise Tampered(
                f"Entries were removed, added or reordered: line {self.tree.size + 1:,} "
                f"should hold entry {self.tree.size:,}."
            )
        return entry

    def _appoint(self, entry: Json) -> None:
        key, evaluator, signature = (str(entry.get(field)) for field in ("key", "evaluator", "certificate"))
        if not self._operator.signed(certificate(self.tree, key, evaluator), signature):
            raise Tampered(
                f"The operator's key did not certify entry {self.tree.size:,} and those before it: "
                "one of them was edited, or this is another operator's log."
            )
        if entry.get("format") != FORMAT:
            raise Malformed(f"The log has format {entry.get('format')!r}, not {FORMAT}. Upgrade coadapt.")
        self.key = PublicKey.parse(key)

    def _check(self, checkpoint: Checkpoint) -> None:
        if not checkpoint.signed_by(self.key):
            raise Tampered(
                f"The checkpoint at {checkpoint.size:,} entries is not signed by the kernel's key."
            )
        if checkpoint.root != self.tree.root():
            raise Tampered(
                f"An entry from {self.signed:,} to {checkpoint.size - 1:,} was edited: "
                "the entries do not hash to the signed root."
            )
        self.signed = checkpoint.size


def verify(log: Path, operator: PublicKey, checkpoints: Sequence[Checkpoint]) -> Audit:
    audit = Audit(operator, checkpoints)
    for _ in audit.follow(lines(log)):
        pass
    return audit

"""Labels, and the file that holds a project's. Nothing is ever taken out of it."""

import fcntl
import json
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from coadapt.core.episode import Episode
from coadapt.core.errors import BadInput
from coadapt.core.record import Record, derive_seed, digest
from coadapt.core.task import Task
from coadapt.core.text import as_text, paragraphs
from coadapt.store.blobs import no_room, write_whole
from coadapt.taskset.row import Row, plain_name
from coadapt.taskset.rows import read_rows

FILE_NAME = "preference-labels.jsonl"
PERSON = "person"
FEWEST = 8
"""How many labels it takes to fit anything, beside those that are held out."""
HELD_OUT_ONE_IN = 5

_COLUMNS = {
    "prompt": ("prompt", "request", "input", "question"),
    "chosen": ("chosen",),
    "rejected": ("rejected",),
}


class Sample(NamedTuple):
    """A reply, and the request that it answers."""

    prompt: str
    reply: str

    @classmethod
    def of(cls, task: Task, episode: Episode) -> "Sample":
        calls = (f"{call.name}({as_text(call.arguments)})" for call in episode.calls)
        said = [turn.action for turn in episode.turns] or [episode.answer]
        return cls(paragraphs(task.input, episode.opening), "\n".join([*calls, *said]).strip())

    @property
    def record(self) -> dict[str, str]:
        """What a judge is shown of it."""
        return {"request": self.prompt, "reply": self.reply}


class Label(Record):
    """Somebody preferred one reply to another."""

    prompt: str
    """The request."""
    chosen: str
    """The better reply."""
    rejected: str
    """The worse one."""
    by: str = PERSON
    """`person`, or the name of whoever gave the label: a model, one of several people, or an objective."""

    @property
    def id(self) -> str:
        return id_of(self.prompt, self.chosen, self.rejected)

    @property
    def samples(self) -> tuple[Sample, Sample]:
        return Sample(self.prompt, self.chosen), Sample(self.prompt, self.rejected)

    @property
    def is_held_out(self) -> bool:
        """Whether it only measures, and nothing is fitted to it."""
        return is_held_out(self.prompt)

    def flipped(self, by: str) -> "Label":
        return self.but(chosen=self.rejected, rejected=self.chosen, by=by)


def is_held_out(prompt: str) -> bool:
    """A label stays on its side however many are added, and so do all labels of one request."""
    return derive_seed(prompt) % HELD_OUT_ONE_IN == 0


def id_of(prompt: str, *replies: str) -> str:
    """It names a comparison, whichever reply won. Its letter keeps it a text in a spreadsheet."""
    return f"q{digest([prompt, sorted(replies)])[:11]}"


def split(labels: Iterable[Label]) -> tuple[list[Label], list[Label]]:
    """Those to fit, and those that are held out."""
    given = list(labels)
    return [one for one in given if not one.is_held_out], [one for one in given if one.is_held_out]


def require_enough(labels: Sequence[Label], what: str) -> None:
    if len(fitting := split(labels)[0]) < FEWEST:
        raise BadInput(
            f"{what} needs {FEWEST} labels beside the fifth that is held out, and has {len(fitting)}. "
            "Get more with `coadapt label ask`, or add your own with `coadapt label add FILE`."
        )


def read_labels(folder: Path, by_each: bool = False) -> list[Label]:
    """The project's labels. Of several on one comparison the last counts, and a person's before a model's.

    With `by_each`, the last of each labeller counts.
    """
    path = folder / FILE_NAME
    rows = read_rows(path) if path.is_file() and path.stat().st_size else []
    latest = sorted(map(label_in, rows), key=lambda label: label.by == PERSON)
    return list({(label.id, by_each and label.by): label for label in latest}.values())


def add_labels(folder: Path, labels: Iterable[Label]) -> None:
    """Append to the project's file, all or none."""
    with _locked(folder):
        path = folder / FILE_NAME
        before = path.read_bytes() if path.exists() else b""
        write_labels(path, labels, before + b"\n" * (bool(before) and not before.endswith(b"\n")))


def write_labels(path: Path, labels: Iterable[Label], before: bytes = b"") -> None:
    lines = "".join(json.dumps(label.model_dump(), ensure_ascii=True) + "\n" for label in labels)
    try:
        write_whole(path, before + lines.encode())
    except OSError as error:
        raise no_room(path, error) from None


def label_in(row: Row) -> Label:
    cells = {plain_name(name): cell for name, cell in row.cells.items()}
    found = {}
    for field, names in _COLUMNS.items():
        if (name := next(filter(cells.__contains__, names), None)) is None:
            raise BadInput(
                f"{row.where} has no `{field}`. A label has a `prompt`, a `chosen` and a `rejected`."
            )
        if isinstance(cells[name], dict | list):
            raise BadInput(f"{row.where}: `{name}` has to be a text. Give a chat's last message alone.")
        found[field] = as_text("" if cells[name] is None else cells[name]).replace("\r\n", "\n")
    if found["chosen"].strip() == found["rejected"].strip():
        raise BadInput(f"{row.where}: the chosen reply is the rejected one. Mend or remove it.")
    return Label(**found, by=str(cells.get("by") or PERSON).strip())


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """The page and a command may add labels at the same time."""
    handle = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(handle, fcntl.LOCK_EX)
        yield
    finally:
        os.close(handle)

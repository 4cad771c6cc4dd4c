"""Write the current agent's files into the project, and undo that. Neither overwrites the user's edits."""

import logging
import os
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from coadapt.app.inspecting import latest_run
from coadapt.app.kinds import kind_of
from coadapt.app.project import Folder, Project, store_of
from coadapt.core.candidate import Harness
from coadapt.core.errors import BadInput
from coadapt.core.record import Record

logger = logging.getLogger(__name__)


class _Change(Record):
    """`path` starts at the project. None stands for a file that is not there."""

    path: str
    before: str | None
    after: str | None


class _Journal(Record):
    """What each `apply` did that has not been undone, the latest last."""

    format: Literal[1] = 1
    applied: tuple[tuple[_Change, ...], ...] = ()


def apply(folder: Folder = ".") -> str:
    """Write the current agent's editable files, or its harness, into the project, and return the patch."""
    project = Project.read(folder)
    kind, root = kind_of(project), project.root
    with latest_run(folder) as (store, run):
        start, current = (store.candidate(name) for name in (run.header.start, run.progress().current))
    journal = _read_journal(root)
    ours = {change.path: change.after for changes in journal.applied for change in changes}
    homes = {name: home for name in current.harness.files | start.harness.files if (home := kind.home(name))}
    # A project that ran on the seed harness has no folder for one yet, and gets all of it.
    is_fresh = not project.settings.agent and not any(home.exists() for home in homes.values())
    changes = []
    for name, home in homes.items():
        path, found = os.path.relpath(home, root), _read(home)
        old, new = start.harness.files.get(name), current.harness.files.get(name)
        if _same(found, new) or (old == new and not is_fresh):
            continue
        if not (is_fresh or _same(found, old) or _same(found, ours.get(path, old))):
            raise BadInput(
                f"{home} has changed since the run began, so nothing was written. Undo your change, merge "
                "`coadapt diff` by hand, or run `coadapt evolve` to start from the file as it is."
            )
        changes.append(_Change(path=path, before=found, after=new))
    if current.weights or current.decoding != start.decoding or current.harness.files.keys() - homes.keys():
        logger.warning(
            "An overlay, new weights or a decoder fit in none of your files. `coadapt serve` supplies them."
        )
    if changes:
        # The journal goes first, so that an apply which is cut short can be rolled back.
        _write_journal(root, journal.but(applied=(*journal.applied, tuple(changes))))
    for change in changes:
        _write(root / change.path, change.after)
    before, after = _sides(changes)
    return before.diff(after)


def rollback(folder: Folder = ".") -> str:
    """Undo the latest `apply`, and return the patch that did so."""
    root = Path(folder)
    if not (journal := _read_journal(root)).applied:
        raise BadInput(f"Nothing has been applied in {root}, so there is nothing to roll back.")
    *earlier, changes = journal.applied
    for change in changes:
        if _read(root / change.path) not in (change.before, change.after):
            raise BadInput(
                f"{root / change.path} has changed since it was applied, so nothing was written. Undo your "
                f"change first. The old text is in {_journal_path(root)}."
            )
    for change in changes:
        _write(root / change.path, change.before)
    _write_journal(root, journal.but(applied=tuple(earlier)))
    before, after = _sides(changes)
    return after.diff(before)


def _sides(changes: Sequence[_Change]) -> tuple[Harness, Harness]:
    before = {change.path: change.before or "" for change in changes}
    return Harness(files=before), Harness(files={change.path: change.after or "" for change in changes})


def _same(one: str | None, other: str | None) -> bool:
    """But for line endings, which an editor or git may change by itself."""
    if one is None or other is None:
        return one is other
    return one.lstrip("\ufeff").replace("\r\n", "\n") == other.lstrip("\ufeff").replace("\r\n", "\n")


def _read(path: Path) -> str | None:
    try:
        return path.read_bytes().decode() if path.exists() else None
    except UnicodeDecodeError:
        raise BadInput(f"{path} is not UTF-8 text, so nothing was written. Save it as UTF-8.") from None


def _write(path: Path, text: str | None) -> None:
    """All of it or none, through any link, and with the file's mode kept. None removes the file."""
    path = path.resolve()
    if text is None:
        path.unlink(missing_ok=True)
        if path.parent.is_dir() and not any(path.parent.iterdir()):
            path.parent.rmdir()
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.partial")
    draft.write_bytes(text.encode())
    if path.exists():
        shutil.copymode(path, draft)
    draft.replace(path)


def _journal_path(root: Path) -> Path:
    return store_of(root) / "applied.json"


def _read_journal(root: Path) -> _Journal:
    try:
        return _Journal.model_validate_json(_read(_journal_path(root)) or "{}")
    except ValueError:
        raise BadInput(f"{_journal_path(root)} is damaged, or from a newer coadapt. Restore it.") from None


def _write_journal(root: Path, journal: _Journal) -> None:
    _write(_journal_path(root), journal.model_dump_json(indent=2))

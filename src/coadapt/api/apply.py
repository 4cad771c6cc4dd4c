"""Write an agent's files into the project, and undo that. Neither overwrites the user's edits."""

import logging
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from coadapt.core.candidate import Harness
from coadapt.core.errors import BadInput
from coadapt.project.agents import kind_of
from coadapt.project.applied import FileChange, Journal, read_file
from coadapt.project.choosing import choose_agent, require_same_kind
from coadapt.project.text_form import in_form_of, plain, usual_line_end
from coadapt.project.value import PathLike, Project, store_of
from coadapt.store.database import read_store
from coadapt.tailor.remedies.blocks import seed_harness

Texts = Mapping[str, str]
"""Files by their paths in the project."""

logger = logging.getLogger(__name__)


def apply(folder: PathLike = ".", *, agent: str | None = None, run: str | None = None) -> str:
    """Write an agent's editable files, or its harness, into the project, and return the patch.

    `agent` and `run` choose another agent than the current one.
    """
    project = Project.read(folder)
    with read_store(store_of(folder)) as store:
        choice = choose_agent(store, agent, run)
        start, chosen = store.candidate(choice.run.header.start), choice.candidate
    require_same_kind(project, choice)
    journal = Journal(project.root)
    earlier = [change for changes in journal.read() for change in changes]
    old, new = _placed(project, start.harness), _placed(project, chosen.harness)
    if not project.settings.agent:
        if not any((project.root / path).exists() for path in (*old, *new)):
            # A project that ran on the seed harness has no folder for one yet, and gets all of it.
            old, new = {}, {} if chosen.harness == seed_harness() else new
        old = dict(_added(project, earlier)) | old
    changes = tuple(_changes(project.root, old, new, earlier))
    _check_links(project.root, new, changes)
    if chosen.weights or chosen.decoding != start.decoding or _has_overlay(project, chosen.harness):
        logger.warning(
            "An overlay, new weights or a decoder fit in none of your files. `coadapt serve` supplies them."
        )
    if changes:
        journal.make(changes)
    before, after = _sides(changes)
    return before.diff(after)


def rollback(folder: PathLike = ".") -> str:
    """Undo the latest `apply`, and return the patch that did so."""
    journal = Journal(Path(folder))
    if not (applied := journal.read()):
        raise BadInput(f"Nothing has been applied in {journal.root}, so there is nothing to roll back.")
    for change in applied[-1]:
        found = read_file(journal.root / change.path).text
        if not (_same(found, change.before) or _same(found, change.after)):
            raise BadInput(
                f"{journal.root / change.path} has changed since it was applied, so nothing was written. "
                f"Undo your change first. The old text is in {journal.path}."
            )
    journal.undo_latest()
    before, after = _sides(applied[-1])
    return after.diff(before)


def _placed(project: Project, harness: Harness) -> dict[str, str]:
    """The files of a harness that have a place in the project, by their paths there."""
    home = kind_of(project).home
    places = ((home(name), text) for name, text in harness.files.items())
    return {os.path.relpath(place, project.root): text for place, text in places if place}


def _has_overlay(project: Project, harness: Harness) -> bool:
    return len(_placed(project, harness)) < len(harness.files)


def _added(project: Project, earlier: Sequence[FileChange]) -> Iterator[tuple[str, str]]:
    """The files that an `apply` added to the harness and nobody has edited. Another agent may lack them."""
    folder = os.path.relpath(kind_of(project).home("") or project.root, project.root)
    added = {change.path for change in earlier if change.before is None}
    for path, text in {change.path: change.after for change in earlier if change.path in added}.items():
        is_in_harness = Path(path).is_relative_to(folder)
        if text is not None and is_in_harness and _same(read_file(project.root / path).text, text):
            yield path, text


def _changes(root: Path, old: Texts, new: Texts, earlier: Sequence[FileChange]) -> Iterator[FileChange]:
    """What turns the project's files into `new`. A file may be as `old` has it, or as an `apply` left it."""
    ours = {change.path: change.after for change in earlier}
    overwritten = {change.path for change in earlier if _same(change.before, old.get(change.path))}
    files = {path: read_file(root / path) for path in (*new, *old)}
    neighbours_end = usual_line_end("".join(text or "" for text, _ in files.values()))
    for path, (found, encoding) in files.items():
        wanted = new.get(path)
        if _same(found, wanted):
            continue
        if not (_same(found, old.get(path)) or (path in ours and _same(found, ours[path]))):
            if _same(old.get(path), wanted) and path not in overwritten:
                continue  # The user's edit, to a file that neither the run nor an `apply` has changed.
            raise BadInput(
                f"{root / path} has changed since the run began, so nothing was written. Undo your change, "
                "merge `coadapt diff` by hand, or run `coadapt evolve` to start from the file as it is."
            )
        if wanted is not None:
            # A new script cannot follow its neighbours: no system runs a `#!` line that ends in CRLF.
            default_end = "\n" if wanted.startswith("#!") else neighbours_end
            wanted = in_form_of(found or "", wanted, usual_line_end(found or "", default_end))
        yield FileChange(path=path, before=found, after=wanted, encoding=encoding)


def _check_links(root: Path, new: Texts, changes: Sequence[FileChange]) -> None:
    """Two names of one file cannot be given two texts."""
    present = [path for path in new if (root / path).exists()]
    for path in (change.path for change in changes if change.path in present):
        for other in present:
            if (root / other).samefile(root / path) and not _same(new[other], new[path]):
                raise BadInput(
                    f"{root / path} and {root / other} are links to one file, and the agent has another "
                    "text for each, so nothing was written. Make one of them a copy."
                )


def _sides(changes: Sequence[FileChange]) -> tuple[Harness, Harness]:
    before = {change.path: plain(change.before or "") for change in changes}
    after = {change.path: plain(change.after or "") for change in changes}
    return Harness(files=before), Harness(files=after)


def _same(one: str | None, other: str | None) -> bool:
    """But for line endings and byte-order marks, which an editor or git may change by itself."""
    if one is None or other is None:
        return one is other
    return plain(one) == plain(other)

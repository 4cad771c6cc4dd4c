"""`prune`: remove the checkpoints that nothing needs any more."""

import json
import re
import shutil
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from coadapt.core.history import Born, Selected
from coadapt.core.record import Record
from coadapt.project.choosing import kept_agents
from coadapt.project.value import ProjectLike, store_of
from coadapt.store.blobs import PARTIAL
from coadapt.store.connection import no_run
from coadapt.store.database import DATABASE, Store, write_store
from coadapt.store.run import Run

_HASH = re.compile("[0-9a-f]{64}")


class Pruned(Record):
    """What `prune` removed, or would remove."""

    files: int
    """The number of files."""
    freed_bytes: int
    """Their total size in bytes."""


def prune(folder: ProjectLike = ".", *, dry_run: bool = False) -> Pruned:
    """Remove old adapters and optimiser states. Episodes, their media, harnesses and the log all stay.

    Every run keeps its start and its winner, and an unfinished one keeps whatever it may need to go on.

    Args:
        folder: The project's folder, or a `Project`.
        dry_run: Only count what would go.

    Example:
        ```python
        print(coadapt.prune("my-project", dry_run=True).freed_bytes)
        ```
    """
    home = store_of(folder)
    if not (home / DATABASE).exists():
        raise no_run(home)
    with write_store(home) as store:
        # A store with no runs has lost its records, so its files may be the only copies that are left.
        if not store.runs():
            raise no_run(home)
        needed = set(_needed(store))
        blobs = (path for path in store.blobs.folder.glob("*") if _HASH.fullmatch(path.name))
        spare = [path for path in blobs if path.name not in needed]
        places = (home, store.blobs.folder, home / "reports")
        scratch = [path for place in places for path in place.glob(f"{PARTIAL}*")]
        files = [*spare, *(path for left in scratch for path in left.iterdir())]
        pruned = Pruned(files=len(files), freed_bytes=sum(path.stat().st_size for path in files))
        if not dry_run:
            _remove(spare, scratch)
        return pruned


def _needed(store: Store) -> Iterator[str | None]:
    files = store.files()
    weights = {candidate: its for candidate, (_, its) in files.items()}
    yield from (harness for harness, _ in files.values())
    yield from store.media()
    for run in store.runs():
        yield from (store.candidate(agent).weights for agent in kept_agents(run))
        # A recipe may name an adapter, as its teacher or its reference.
        yield from _HASH.findall(json.dumps(run.header.settings))
        if run.result() is None:
            yield from _needed_to_resume(run, weights)


def _needed_to_resume(run: Run, weights: dict[str, str | None]) -> set[str | None]:
    """Return the weights of all candidates, and the files that training saved since the latest selection.

    A resumed run replays the earlier updates too, but reads only their stored episodes and figures.
    """
    born = (entry.event for entry in run.history("born"))
    competing = {weights.get(event.candidate) for event in born if isinstance(event, Born)}
    selections = (entry.event for entry in run.history("selected"))
    spent = max((event.spent for event in selections if isinstance(event, Selected)), default=0)
    passed = {weights.get(trial.candidate) for trial in islice(run.trials(), spent)}
    saved = {name for result in run.journal() for name in _HASH.findall(json.dumps(result))}
    return competing | (saved - passed)


def _remove(files: list[Path], folders: list[Path]) -> None:
    for path in files:
        path.unlink()
    for path in folders:
        shutil.rmtree(path)

"""A project's store, `.coadapt/`: one writer at a time, and any number of readers."""

import json
import logging
import sqlite3
from collections.abc import Collection, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path

from coadapt.core.candidate import Candidate, Harness
from coadapt.core.episode import Episode, Grade
from coadapt.core.errors import RunFailed
from coadapt.core.task import Task
from coadapt.store import erasing
from coadapt.store.blobs import Blobs
from coadapt.store.connection import NoRun, check, connect, format_of, no_run, raise_format, transaction
from coadapt.store.episodes import decode, encode, media_in
from coadapt.store.evaluations import EvaluatedTasks, StoredEvaluation
from coadapt.store.lock import announce, locked
from coadapt.store.progress import Progress
from coadapt.store.rows import Damaged, pack, unpack
from coadapt.store.run import Header, Run

DATABASE = "store.sqlite"

logger = logging.getLogger(__name__)


class Store:
    """A project's runs, candidates, episodes and scores.

    Files are written before rows, so a crash leaves no row that names a missing file.
    """

    def __init__(self, folder: Path, database: sqlite3.Connection) -> None:
        self.folder = folder
        self.blobs = Blobs(folder / "blobs")
        self._database = database

    def runs(self) -> list[Run]:
        """Every run, with the one opened last at the end."""
        rows = self._database.execute("SELECT number, header FROM runs ORDER BY opened")
        runs = [Run(self._database, n, Header.model_validate_json(unpack(header))) for n, header in rows]
        by_id = {run.header.id: run for run in runs}
        for run in runs:
            run.earlier = by_id.get(run.header.continues or "")
        return runs

    def finished(self) -> frozenset[str]:
        """The ids of the runs that have a result."""
        return frozenset(
            name for (name,) in self._database.execute("SELECT id FROM runs WHERE result NOT NULL")
        )

    def run(self, name: str | None) -> Run | None:
        return next((run for run in self.runs() if run.header.id == name), None)

    def open_run(self, header: Header) -> Run:
        """Open the run with this header's id, creating it if necessary."""
        announce(self.folder, header.id)
        raise_format(self._database)
        progress = Progress(current=header.start)
        if earlier := self.run(header.continues):
            progress = Progress(current=earlier.winner(), round=earlier.progress().round)
        self._database.execute(
            "INSERT INTO runs (id, opened, header, progress)"
            " VALUES (?, (SELECT coalesce(max(opened), 0) + 1 FROM runs), ?, ?)"
            " ON CONFLICT (id) DO UPDATE SET opened = excluded.opened",
            (header.id, pack(header.model_dump_json()), pack(progress.model_dump_json())),
        )
        return self.runs()[-1]

    def put_evaluation(self, evaluation: StoredEvaluation, tasks: EvaluatedTasks) -> None:
        raise_format(self._database)
        bodies = (pack(record.model_dump_json()) for record in (evaluation, tasks))
        self._database.execute("INSERT OR IGNORE INTO evaluations VALUES (?, ?, ?)", (evaluation.id, *bodies))

    def evaluations(self) -> list[StoredEvaluation]:
        """Every evaluation, oldest first."""
        if format_of(self._database) < 4:
            return []
        rows = self._database.execute("SELECT body FROM evaluations ORDER BY rowid")
        return [StoredEvaluation.model_validate_json(unpack(body)) for (body,) in rows]

    def evaluated_tasks(self, evaluation: StoredEvaluation) -> EvaluatedTasks:
        (body,) = self._database.execute(
            "SELECT tasks FROM evaluations WHERE id = ?", (evaluation.id,)
        ).fetchone()
        return EvaluatedTasks.model_validate_json(unpack(body))

    def put_candidate(self, candidate: Candidate) -> None:
        harness = self.blobs.put(json.dumps(candidate.harness.files, sort_keys=True).encode())
        body = json.dumps({"harness": harness} | candidate.model_dump(exclude={"harness"}))
        self._database.execute("INSERT OR REPLACE INTO candidates VALUES (?, ?)", (candidate.id, pack(body)))

    def candidate(self, name: str) -> Candidate:
        row = self._database.execute("SELECT body FROM candidates WHERE id = ?", (name,)).fetchone()
        if row is None:
            raise RunFailed(f"{self.folder / DATABASE} has no candidate {name[:12]}. Restore it from a copy.")
        parts = json.loads(unpack(row[0]))
        harness = Harness(files=json.loads(self.blobs.get(parts["harness"])))
        return Candidate.model_validate(parts | {"harness": harness})

    def files(self) -> dict[str, tuple[str, str | None]]:
        """Return the hashes of each candidate's harness file and weights file, by the candidate's id."""
        rows = self._database.execute("SELECT id, body FROM candidates")
        parts = ((name, json.loads(unpack(body))) for name, body in rows)
        return {name: (its["harness"], its["weights"]) for name, its in parts}

    def media(self) -> set[str]:
        """Return the hashes of the media that stored episodes and tasks name."""
        named = set[str]()
        for (body,) in self._database.execute("SELECT body FROM episodes"):
            named |= media_in(body)
        for (body,) in self._database.execute("SELECT body FROM tasks"):
            with suppress(Damaged):
                named.update(item.sha256 for item in Task.model_validate_json(unpack(body)).all_media)
        return named - {""}

    def gone_tasks(self, kept: Collection[str]) -> set[str]:
        """The ids of the tasks that came from the traffic log, other than `kept`."""
        return erasing.gone_tasks(self._database, kept)

    def erase_tasks(self, gone: Collection[str]) -> set[int]:
        return erasing.erase(self._database, gone)

    def transaction(self) -> AbstractContextManager[None]:
        return transaction(self._database)

    def put_episode(self, episode: Episode) -> None:
        """Store an episode. If it replaces one, such as a damaged one, the old scores are deleted."""
        body = encode(episode)
        raise_format(self._database)
        self._database.execute("INSERT OR REPLACE INTO episodes VALUES (?, ?)", (episode.id, body))
        self._database.execute("DELETE FROM scores WHERE episode = ?", (episode.id,))

    def episode(self, name: str, scorer: str = "") -> Episode | None:
        """An episode, with the score that `scorer` gave it. A damaged one counts as absent."""
        row = self._database.execute("SELECT body FROM episodes WHERE id = ?", (name,)).fetchone()
        if row is None:
            return None
        if (episode := decode(row[0])) is None:
            logger.warning(
                f"Episode {name[:12]} in {self.folder / DATABASE} is damaged, and is left out. "
                "A run that needs it runs it again."
            )
            return None
        return grade.onto(episode) if scorer and (grade := self.grade(name, scorer)) else episode

    def put_grade(self, episode: str, scorer: str, grade: Grade) -> None:
        body = pack(json.dumps(grade.model_dump(mode="json", exclude_defaults=True)))
        self._database.execute("INSERT OR REPLACE INTO scores VALUES (?, ?, ?)", (episode, scorer, body))

    def grade(self, episode: str, scorer: str) -> Grade | None:
        """Return the grade that `scorer` gave an episode. A damaged row counts as absent, so it is redone."""
        query = "SELECT body FROM scores WHERE episode = ? AND scorer = ?"
        if format_of(self._database) >= 3 and (
            row := self._database.execute(query, (episode, scorer)).fetchone()
        ):
            with suppress(Damaged):
                return Grade.model_validate(json.loads(unpack(row[0])))
        return None


@contextmanager
def read_store(folder: Path) -> Iterator[Store]:
    """Open a store for reading, even while a run is writing to it."""
    if not (folder / DATABASE).exists():
        raise no_run(folder)
    with connect(folder / DATABASE, create=False) as database:
        database.execute("PRAGMA query_only = ON")
        yield Store(folder, database)


@contextmanager
def store_if_any(folder: Path) -> Iterator[Store | None]:
    """As `read_store`, but it yields None where there is no store yet."""
    with ExitStack() as stack:
        try:
            store = stack.enter_context(read_store(folder))
        except NoRun:
            store = None
        yield store


@contextmanager
def write_store(folder: Path) -> Iterator[Store]:
    """Open or create a store as its only writer."""
    with locked(folder), connect(folder / DATABASE, create=True) as database:
        check(database)
        yield Store(folder, database)

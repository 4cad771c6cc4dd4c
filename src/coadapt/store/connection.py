"""Opens the SQLite database, and turns its errors into clear messages."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from coadapt.core.errors import BadInput, RunFailed
from coadapt.store.rows import Damaged

FORMAT = 4
"""Format 2 made episodes compact, 3 stores their scores apart for each scorer, and 4 keeps evaluations."""

_SCORES = """CREATE TABLE IF NOT EXISTS scores (
    episode TEXT NOT NULL REFERENCES episodes,
    scorer TEXT NOT NULL,
    body BLOB NOT NULL,
    PRIMARY KEY (episode, scorer)
) WITHOUT ROWID"""
_EVALUATIONS = """CREATE TABLE IF NOT EXISTS evaluations (
    id TEXT PRIMARY KEY,
    body BLOB NOT NULL,
    tasks BLOB NOT NULL
)"""

_NO_ROOM = (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR)
_NO_ACCESS = (sqlite3.SQLITE_READONLY, sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_PERM)


class NoRun(BadInput):
    """There is no store yet. Its file is made a moment before its tables, which counts as none too."""


@contextmanager
def connect(path: Path, create: bool) -> Iterator[sqlite3.Connection]:
    """Open the database.

    Only the holder of the store's lock may `create` the tables; others need them there.
    """
    try:
        with closing(_open(path) if create else _open_to_read(path)) as database:
            if (version := format_of(database)) > FORMAT:
                raise BadInput(f"{path} has format {version}, from a newer coadapt. Upgrade to open it.")
            if version == 0 and not create:
                raise no_run(path.parent)
            if version == 0:
                database.execute("PRAGMA journal_mode = WAL")
                database.executescript(Path(__file__).with_name("schema.sql").read_text(encoding="utf-8"))
                raise_format(database)
            yield database
    except sqlite3.ProgrammingError:
        raise  # This is a bug in coadapt, not a problem with the file.
    except sqlite3.DatabaseError as error:
        raise RunFailed(_explain(path, error)) from error


def check(database: sqlite3.Connection) -> None:
    """Raise if a table that decisions depend on has lost rows. A query would skip them silently."""
    for table in ("runs", "candidates", "history", "journal"):
        if database.execute(f"PRAGMA integrity_check({table})").fetchone() != ("ok",):
            raise Damaged(f"its table of {table} is broken")


def raise_format(database: sqlite3.Connection) -> None:
    """Upgrade the store to the current format, which an older coadapt refuses. Old rows are not changed."""
    if format_of(database) < FORMAT:
        database.execute(_SCORES)
        database.execute(_EVALUATIONS)
        database.execute(f"PRAGMA user_version = {FORMAT}")


def format_of(database: sqlite3.Connection) -> int:
    return int(database.execute("PRAGMA user_version").fetchone()[0])


@contextmanager
def transaction(database: sqlite3.Connection) -> Iterator[None]:
    """Commit all the writes inside this block together, or none of them."""
    with database:
        database.execute("BEGIN")
        yield


def no_run(folder: Path) -> BadInput:
    return NoRun(f"There is no run in {folder.parent.absolute()}. Start one with `coadapt evolve`.")


def _open_to_read(path: Path) -> sqlite3.Connection:
    """Open for reading, even in a read-only folder, where SQLite cannot create its write-ahead log.

    If such a folder has no log, nobody is writing, so the file can be opened as immutable.
    """
    if os.access(path.parent, os.W_OK) or Path(f"{path}-wal").exists():
        return _open(path)
    return sqlite3.connect(f"{path.absolute().as_uri()}?immutable=1", isolation_level=None, uri=True)


def _open(path: Path, locking: str = "NORMAL") -> sqlite3.Connection:
    database = sqlite3.connect(path, isolation_level=None, timeout=30)
    try:
        database.execute(f"PRAGMA locking_mode = {locking}")
        database.execute("PRAGMA synchronous = NORMAL")
    except UnicodeDecodeError:
        database.close()
        raise Damaged("its schema is not text") from None
    except sqlite3.DatabaseError as error:
        database.close()
        if _code(error) != sqlite3.SQLITE_IOERR or locking != "NORMAL":
            raise
        # Shared access needs an extra file, which a full disk has no room for. Exclusive access needs none,
        # so a run can still be inspected, exported and pruned.
        return _open(path, "EXCLUSIVE")
    return database


def _explain(path: Path, error: sqlite3.DatabaseError) -> str:
    if _code(error) in _NO_ROOM:
        return (
            f"Cannot write {path}: {error}. What was finished is stored. Make room on the disk, as "
            "`coadapt prune` may, and repeat the command."
        )
    if _code(error) in _NO_ACCESS:
        return f"Cannot open {path}: {error}. Allow writing to it and its folder, and repeat the command."
    if _code(error) == sqlite3.SQLITE_BUSY:
        return f"Another program holds {path}. Close it, and repeat the command."
    return (
        f"{path} is damaged: {error!s:.200}. Restore it from a copy, or move {path.parent} away to begin "
        "again."
    )


def _code(error: sqlite3.DatabaseError) -> int:
    """SQLite's primary result code, or 0 for an error that Python raised."""
    return getattr(error, "sqlite_errorcode", 0) & 0xFF

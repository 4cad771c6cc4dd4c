"""Open the SQLite file, and put its failures into words."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from coadapt.core.errors import BadInput, RunFailed
from coadapt.store.rows import Damaged

FORMAT = 3
"""Format 2 made episodes compact. Format 3 stores their scores apart, one for each scorer."""

_SCORES = """CREATE TABLE IF NOT EXISTS scores (
    episode TEXT NOT NULL REFERENCES episodes,
    scorer TEXT NOT NULL,
    body BLOB NOT NULL,
    PRIMARY KEY (episode, scorer)
) WITHOUT ROWID"""

_NO_ROOM = (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR)
_NO_ACCESS = (sqlite3.SQLITE_READONLY, sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_PERM)


@contextmanager
def connect(path: Path, create: bool) -> Iterator[sqlite3.Connection]:
    """Only the holder of the store's lock may `create` the tables. For any other they have to be there."""
    try:
        with closing(_open(path) if create else _open_to_read(path)) as database:
            (version,) = database.execute("PRAGMA user_version").fetchone()
            if version > FORMAT:
                raise BadInput(f"{path} has format {version}, from a newer coadapt. Upgrade to open it.")
            if version == 0 and not create:
                raise no_run(path.parent)
            if version == 0:
                database.execute("PRAGMA journal_mode = WAL")
                database.executescript(Path(__file__).with_name("schema.sql").read_text(encoding="utf-8"))
                raise_format(database)
            yield database
    except sqlite3.ProgrammingError:
        raise  # A mistake of ours, and no fault of the file's.
    except sqlite3.DatabaseError as error:
        raise RunFailed(_explain(path, error)) from error


def check(database: sqlite3.Connection) -> None:
    """Raise if a table that decisions rest on has lost rows. A query would pass over them without a word."""
    for table in ("runs", "candidates", "history", "journal"):
        if database.execute(f"PRAGMA integrity_check({table})").fetchone() != ("ok",):
            raise Damaged(f"its table of {table} is broken")


def raise_format(database: sqlite3.Connection) -> None:
    """Bring the store to today's format, which an older coadapt refuses. Old rows stay as they are."""
    if not is_current(database):
        database.execute(_SCORES)
        database.execute(f"PRAGMA user_version = {FORMAT}")


def is_current(database: sqlite3.Connection) -> bool:
    return bool(database.execute("PRAGMA user_version").fetchone()[0] == FORMAT)


@contextmanager
def transaction(database: sqlite3.Connection) -> Iterator[None]:
    """The store takes all that is written inside this, or none of it."""
    with database:
        database.execute("BEGIN")
        yield


def no_run(folder: Path) -> BadInput:
    return BadInput(f"There is no run in {folder.parent}. Start one with `coadapt evolve`.")


def _open_to_read(path: Path) -> sqlite3.Connection:
    """In a read-only folder SQLite cannot make its write-ahead log. With none there, nobody is writing."""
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
        # Sharing a database takes a file of its own, for which a full disk has no room. Having it alone
        # takes none, so a run can still be looked at, exported and pruned.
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

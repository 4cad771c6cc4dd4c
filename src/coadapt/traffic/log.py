"""The traffic log, `.coadapt/traffic.sqlite`. It needs no lock, so a server, a run and a page all use it."""

import sqlite3
import time
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import NamedTuple

from coadapt.core.errors import BadInput, RunFailed
from coadapt.core.privacy import make_private
from coadapt.core.record import digest
from coadapt.core.traffic import Exchange, Feedback, Rated, Window
from coadapt.store.rows import Damaged, pack, unpack
from coadapt.traffic.settings import TrafficSettings

TRAFFIC, FORMAT = "traffic.sqlite", 1
DAY_S = 86_400
MOST_FEEDBACK = 20
"""How often one reply may be given feedback."""

_LAST = 2**63 - 1
_HAS_FEEDBACK = "number IN (SELECT exchange FROM feedback)"


class UnknownReply(BadInput):
    pass


class TooMuchFeedback(BadInput):
    pass


class Totals(NamedTuple):
    exchanges: int
    rated: int
    """How many of them have feedback."""
    size_bytes: int


def hashed(user: str) -> str:
    """An id of a user, as it is stored. It is often an address."""
    return user and digest(["user", user])[:32]


class TrafficLog:
    """A damaged exchange or feedback is left out of whatever is read."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database

    def add(self, exchanges: Iterable[Exchange]) -> int:
        """Store exchanges, and count them. One whose id is there already is left as it is."""
        rows = [
            (one.id, time.time(), one.time_s, one.user, pack(one.model_dump_json(exclude_defaults=True)))
            for one in (exchange.but(user=hashed(exchange.user)) for exchange in exchanges)
        ]
        with self._writing():
            query = "INSERT OR IGNORE INTO exchanges VALUES (NULL, ?, ?, ?, ?, ?)"
            return self._database.executemany(query, rows).rowcount

    def add_feedback(self, reply: str, feedback: Feedback) -> None:
        """Store feedback, so that it survives a power cut. A repeat of the latest adds nothing."""
        body = pack(feedback.model_dump_json(exclude_defaults=True))
        with self._writing(durably=True):
            if not (found := self._rows("SELECT number FROM exchanges WHERE id = ?", reply).fetchone()):
                raise UnknownReply(
                    f"No reply with the id {reply[:80]!r} is recorded. It may have expired or been deleted. "
                    "Give the `id` of a reply from `coadapt serve --record`."
                )
            given = self._rows(
                "SELECT body FROM feedback WHERE exchange = ? ORDER BY number", *found
            ).fetchall()
            if given[-1:] == [(body,)]:
                return
            if len(given) >= MOST_FEEDBACK:
                raise TooMuchFeedback(f"A reply takes feedback at most {MOST_FEEDBACK} times.")
            self._rows("INSERT INTO feedback VALUES (NULL, ?, ?)", *found, body)

    def end(self, fresh_after_s: float = 0.0) -> Window:
        """The window that holds all of the log as it is now."""
        query = "SELECT coalesce(max(number), 0) FROM {}"
        feedback, exchanges = (self._value(query.format(table)) for table in ("feedback", "exchanges"))
        return Window(exchanges=exchanges, feedback=feedback, fresh_after_s=fresh_after_s)

    def rated(self, window: Window, most: int) -> list[Rated]:
        """The latest exchanges that have feedback within `window`, in the order of their requests."""
        chosen = (
            "SELECT number FROM exchanges WHERE number IN (SELECT exchange FROM feedback WHERE number <= ?1)"
            " ORDER BY time_s DESC, number DESC LIMIT ?2"
        )
        return self._with_feedback(chosen, window.feedback, most)

    def since(self, time_s: float, window: Window, most: int) -> list[Rated]:
        """Exchanges of `window` from this time on, with feedback or without, drawn evenly from them."""
        chosen = (
            "SELECT number FROM exchanges WHERE number <= ?2 AND time_s >= ?3"
            " ORDER BY number * 2654435761 % 4294967296 LIMIT ?4"
        )
        return self._with_feedback(chosen, window.feedback, window.exchanges, time_s, most)

    def page(self, before: int | None, most: int, only_rated: bool = False) -> list[Rated]:
        """The exchanges that were stored last before the one with this number, newest first."""
        chosen = f"SELECT number FROM exchanges WHERE number < ?2 AND {_HAS_FEEDBACK if only_rated else 1}"
        found = self._with_feedback(f"{chosen} ORDER BY number DESC LIMIT ?3", _LAST, before or _LAST, most)
        return sorted(found, key=lambda rated: -rated.number)

    def find(self, reply: str) -> Rated | None:
        return next(
            iter(self._with_feedback("SELECT number FROM exchanges WHERE id = ?2", _LAST, reply)), None
        )

    def feedback_after(self, number: int) -> Iterator[tuple[int, Rated]]:
        """Each later feedback with its own number, in the order in which it came, and not merged."""
        query = (
            "SELECT f.number, e.number, e.body, f.body FROM feedback f"
            " JOIN exchanges e ON e.number = f.exchange WHERE f.number > ? ORDER BY f.number"
        )
        for own, its, exchange, feedback in self._rows(query, number):
            with suppress(Damaged):
                yield own, _rated(its, exchange, [feedback])

    def count_rated_after(self, number: int) -> int:
        """How many exchanges have got feedback since the feedback with this number."""
        return self._value("SELECT count(DISTINCT exchange) FROM feedback WHERE number > ?", number)

    def ids_new_in(self, window: Window) -> frozenset[str]:
        """Those of the exchanges whose feedback came after what was `learned`."""
        rated = "SELECT exchange FROM feedback WHERE number > ? AND number <= ?"
        rows = self._rows(
            f"SELECT id FROM exchanges WHERE number IN ({rated})", window.learned, window.feedback
        )
        return frozenset(name for (name,) in rows)

    def ids(self) -> set[str]:
        return {name for (name,) in self._rows("SELECT id FROM exchanges")}

    def totals(self) -> Totals:
        count = self._value("SELECT count(*) FROM exchanges")
        return Totals(count, self.count_rated_after(0), self._size_bytes())

    def forget(self, reply: str | None = None, user: str | None = None) -> int:
        """Delete one exchange or all of a user's, with their feedback, and count them."""
        return self._delete("id = ? OR user = ?", reply, hashed(user) if user else None)

    def trim(self, settings: TrafficSettings) -> None:
        """Delete what is past the retention period or the size cap."""
        self._delete("stored_s < ?", time.time() - settings.keep_days * DAY_S)
        self.fit(settings.max_mb)

    def fit(self, most_mb: float) -> None:
        while self._size_bytes() > most_mb * 1e6 and (stored := self.totals().exchanges):
            # The newer half is spared, since its feedback may be still to come.
            older = "SELECT number FROM exchanges ORDER BY number LIMIT ?"
            chosen = f"SELECT number FROM ({older}) ORDER BY {_HAS_FEEDBACK}, number LIMIT ?"
            self._delete(f"number IN ({chosen})", stored // 2 + 1, stored // 20 + 1)

    def together(self) -> AbstractContextManager[None]:
        """Write all that is done in the block, or none of it."""
        return self._writing(durably=True)

    def _delete(self, condition: str, *values: object) -> int:
        with self._writing(durably=True):
            count = self._rows(f"DELETE FROM exchanges WHERE {condition}", *values).rowcount
        if count:  # The write-ahead log holds earlier copies of the pages.
            self._rows("PRAGMA wal_checkpoint(TRUNCATE)")
        return count

    def _with_feedback(self, chosen: str, last_feedback: int, *values: object) -> list[Rated]:
        query = (
            "SELECT e.number, e.body, f.body FROM exchanges e"
            " LEFT JOIN feedback f ON f.exchange = e.number AND f.number <= ?1"
            f" WHERE e.number IN ({chosen}) ORDER BY e.time_s, e.number, f.number"
        )
        found = []
        for (number, body), rows in groupby(self._rows(query, last_feedback, *values), itemgetter(0, 1)):
            with suppress(Damaged):
                found.append(_rated(number, body, [row[2] for row in rows if row[2]]))
        return found

    def _size_bytes(self) -> int:
        pages, free, size = (
            self._value(f"PRAGMA {of}") for of in ("page_count", "freelist_count", "page_size")
        )
        return (pages - free) * size

    @contextmanager
    def _writing(self, durably: bool = False) -> Iterator[None]:
        if self._database.in_transaction:
            yield
            return
        self._rows(f"PRAGMA synchronous = {'FULL' if durably else 'NORMAL'}")
        with self._database:
            self._rows("BEGIN IMMEDIATE")
            yield

    def _value(self, query: str, *values: object) -> int:
        return int(self._rows(query, *values).fetchone()[0])

    def _rows(self, query: str, *values: object) -> sqlite3.Cursor:
        return self._database.execute(query, values)


def has_traffic(folder: Path) -> bool:
    return (folder / TRAFFIC).exists()


@contextmanager
def open_log(folder: Path) -> Iterator[TrafficLog]:
    """Open the log of the store in `folder`, or make it. SQLite's errors in the block become `RunFailed`."""
    path = folder / TRAFFIC
    try:
        if not path.exists():
            make_private(folder)
        with closing(sqlite3.connect(path, isolation_level=None, timeout=30)) as database:
            database.executescript("PRAGMA foreign_keys = ON; PRAGMA secure_delete = ON")
            if (version := database.execute("PRAGMA user_version").fetchone()[0]) > FORMAT:
                raise BadInput(f"{path} has format {version}, from a newer coadapt. Upgrade to open it.")
            if not version:
                database.execute("PRAGMA journal_mode = WAL")
                database.executescript(Path(__file__).with_name("schema.sql").read_text(encoding="utf-8"))
            yield TrafficLog(database)
    except (sqlite3.OperationalError, OSError) as error:
        raise RunFailed(f"Cannot use {path}: {error}. Make room on the disk, or allow writing.") from None
    except sqlite3.ProgrammingError:
        raise  # This is a bug in coadapt, not a problem with the file.
    except sqlite3.DatabaseError as error:
        raise RunFailed(f"{path} is damaged: {error}. Restore it, or move it away to begin again.") from None


def _rated(number: int, exchange: bytes, feedback: Iterable[bytes]) -> Rated:
    given = [Feedback.model_validate_json(unpack(body)) for body in feedback]
    return Rated(Exchange.model_validate_json(unpack(exchange)), Feedback.merged(given), number)

"""One run's records in the store. Every write can be repeated safely, because a resumed run repeats them."""

import json
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from operator import not_
from typing import Any, Self

from pydantic import Field
from pydantic_core import from_json

from coadapt.core.candidate import Candidate
from coadapt.core.chat import Tool
from coadapt.core.episode import Episode
from coadapt.core.history import Born, Entry, Noted, Split
from coadapt.core.record import JsonObject, Record, digest
from coadapt.core.result import Result
from coadapt.core.scale import UNIT, ScoreRange
from coadapt.core.task import Task
from coadapt.core.traffic import Window
from coadapt.store.connection import transaction
from coadapt.store.progress import Progress, Spent
from coadapt.store.rows import pack, unpack
from coadapt.store.trials import COLUMNS, TrialRow, Trials

_UPSERT = "ON CONFLICT (run, id) DO UPDATE SET body = excluded.body WHERE body IS NOT excluded.body"
"""A row that is written again keeps its position, and changes only if it was damaged."""


class Header(Record):
    """What a run was started with.

    `inputs` holds named hashes, and a change to any of them starts a new run.
    """

    inputs: dict[str, str]
    settings: JsonObject
    """The project file as it was read, defaults included."""
    model: str = ""
    models: dict[str, str] = Field(default={})
    """The name or folder of each model in `[models]`."""
    start: str
    tasks: dict[Split, int]
    started: str
    score_range: ScoreRange = UNIT
    scorer: str = ""
    """The hash under which its scores are stored. Up to format 2 they were stored in the episodes."""
    but_for_scorer: str = ""
    """A hash of `inputs` without those that only the scorer depends on."""
    drawn_from: str = Field(default="", exclude_if=not_)
    """If it keeps an earlier run's splits although the tasks have changed, a hash of those it would get."""
    traffic: Window | None = Field(default=None, exclude_if=not_)
    """The part of the traffic log that it uses, if any."""

    @property
    def id(self) -> str:
        return digest(self.inputs)

    def model_of(self, candidate: Candidate) -> str:
        return self.models[candidate.model] if candidate.model else self.model

    @property
    def continues(self) -> str | None:
        """The id of the run that it goes on from."""
        return self.inputs.get("continues")

    @property
    def more(self) -> int | None:
        """The episodes that it may add to that run."""
        return int(self.inputs["more"]) if self.continues else None

    @property
    def project_inputs(self) -> dict[str, str]:
        return {name: value for name, value in self.inputs.items() if name not in ("continues", "more")}

    def after(self, earlier: "Header", more: int) -> Self:
        return self.but(inputs=self.inputs | {"continues": earlier.id, "more": str(more)})


_TRIALS = f"SELECT {COLUMNS} FROM trials"
_SPENDING, _TOOLS = "spending", "tools"


class Run:
    """One run's records.

    A run that goes on from an `earlier` one stores only what it adds. Its history, and a lookup of a task or
    a trial, reach back through the earlier runs. Its progress, its totals and its journal are its own.
    """

    def __init__(self, database: sqlite3.Connection, number: int, header: Header) -> None:
        self._database = database
        self.number = number
        self.header = header
        self.earlier: Run | None = None

    @property
    def line(self) -> list["Run"]:
        """The first run, each that went on from it, and lastly this one."""
        line = [self]
        while earlier := line[0].earlier:
            line.insert(0, earlier)
        return line

    def progress(self) -> Progress:
        (body,) = self._rows("SELECT progress FROM runs WHERE number = ?").fetchone()
        return Progress.model_validate_json(unpack(body))

    def set_progress(self, progress: Progress) -> None:
        self._rows("UPDATE runs SET progress = ?2 WHERE number = ?1", pack(progress.model_dump_json()))

    def spending(self) -> list[Spent]:
        """Its totals at the end of each phase that spent anything. Earlier releases stored none."""
        stored: Any = self.recall(_SPENDING) or {"phases": []}
        return list(map(Spent._make, stored["phases"]))

    def end_phase(self, spent: Spent) -> None:
        """Store the totals so far. A resumed run passes through its phases again, and adds nothing."""
        last = phases[-1] if (phases := self.spending()) else Spent()
        if (spent.episodes, spent.requests) != (last.episodes, last.requests):
            self.remember(_SPENDING, {"phases": [list(one) for one in (*phases, spent)]})

    def result(self) -> Result | None:
        (body,) = self._rows("SELECT result FROM runs WHERE number = ?").fetchone()
        return None if body is None else Result.model_validate_json(unpack(body))

    def winner(self) -> str:
        """The id of its winner, or of its best agent so far."""
        return result.winner if (result := self.result()) else self.progress().current

    def finish(self, result: Result) -> None:
        """Store the result. It survives a power cut, since files are then removed on its word."""
        with self._synced(True):
            self._rows("UPDATE runs SET result = ?2 WHERE number = ?1", pack(result.model_dump_json()))

    def history(self, kind: str | None = None) -> list[Entry]:
        """Every entry, or those whose event is of one kind, oldest first."""
        return [*(self.earlier.inheritance(kind) if self.earlier else ()), *self._own_history(kind)]

    def inheritance(self, kind: str | None = None) -> list[Entry]:
        """The history that a run which goes on from this one starts with. Notes stay with their own run."""
        entries = (entry for run in self.line for entry in run._own_history(kind))
        return [entry for entry in entries if not isinstance(entry.event, Noted)]

    def _own_history(self, kind: str | None) -> list[Entry]:
        condition, values = (" AND kind = ?", [kind]) if kind else ("", [])
        rows = self._rows(f"SELECT body FROM history WHERE run = ?{condition} ORDER BY rowid", *values)
        return [Entry.model_validate_json(unpack(body)) for (body,) in rows]

    def lineage(self, candidate: str) -> tuple[Born, ...]:
        """Return the `Born` events that lead from the start to `candidate`, without the start's own."""
        events = (entry.event for entry in reversed(self.history("born")))
        births = {event.candidate: event for event in events if isinstance(event, Born)}
        line = []
        while (born := births.get(candidate)) and born.parent:
            line.append(born)
            candidate = born.parent
        return tuple(reversed(line))

    def add_entry(self, entry: Entry) -> None:
        text = entry.model_dump_json()
        self._rows(
            f"INSERT INTO history VALUES (?, ?, ?, ?) {_UPSERT}", digest(text), entry.event.kind, pack(text)
        )

    def task(self, name: str) -> Task | None:
        row = self._newest("SELECT body FROM tasks WHERE run = ? AND id = ?", name)
        return None if row is None else Task.model_validate_json(unpack(row[0]))

    def tasks(self, split: Split) -> tuple[Task, ...]:
        """A split's tasks, in order. The test has none unless this very run has opened it."""
        rows = self._rows("SELECT body FROM tasks WHERE run = ? AND split = ? ORDER BY rowid", split)
        return tuple(Task.model_validate_json(unpack(body)) for (body,) in rows)

    def inputs(self) -> dict[str, str]:
        """The input of each task of this run and the earlier ones, by its id."""
        bodies = (body for run in self.line for (body,) in run._rows("SELECT body FROM tasks WHERE run = ?"))
        return {task["id"]: task.get("input", "") for task in map(from_json, map(unpack, bodies))}

    def tools(self) -> tuple[Tool, ...] | None:
        """The tools that its kernel offered. Earlier releases did not store them."""
        stored: Any = self.recall(_TOOLS)
        return tuple(map(Tool.model_validate, stored["tools"])) if stored else None

    def set_tools(self, tools: Iterable[Tool]) -> None:
        self.remember(_TOOLS, {"tools": [tool.model_dump() for tool in tools]})

    def add_tasks(self, split: Split, tasks: Iterable[Task]) -> None:
        with self.transaction():
            self._database.executemany(
                f"INSERT INTO tasks VALUES (?, ?, ?, ?) {_UPSERT}",
                ((self.number, task.id, split, pack(task.model_dump_json())) for task in tasks),
            )

    def transaction(self) -> AbstractContextManager[None]:
        return transaction(self._database)

    def trials(self, split: Split | None = None, candidate: str | None = None) -> Iterator[TrialRow]:
        """Iterate lazily over the run's episodes, in the order in which they finished."""
        wanted = {key: value for key, value in (("split", split), ("candidate", candidate)) if value}
        # With no split, scanning the table is faster than sorting the index's matches. `+` disables the
        # index.
        where = " AND ".join(f"{key} = ?" for key in ("run" if split else "+run", *wanted))
        return map(TrialRow._make, self._rows(f"{_TRIALS} WHERE {where} ORDER BY rowid", *wanted.values()))

    def attempts(self, split: Split, candidate: str) -> list[TrialRow]:
        """A candidate's episodes in this run and the earlier ones. Of tests, only its latest counts."""
        by_run = [list(run.trials(split, candidate)) for run in self.line]
        if split == "test":
            return next(filter(None, reversed(by_run)), [])
        return [row for rows in by_run for row in rows]

    def all_trials(self) -> Trials:
        """Those of this run and the earlier ones. They include no test's until this run has its result."""
        numbers, top = [run.number for run in self.line], self.header.score_range.high
        return Trials(self._database, numbers, top, sealed=self.result() is None)

    def trial(self, episode: str) -> TrialRow | None:
        row = self._newest(f"{_TRIALS} WHERE run = ? AND episode = ?", episode)
        return None if row is None else TrialRow._make(row)

    def count_trials(self) -> int:
        return int(self._rows("SELECT count(*) FROM trials WHERE run = ?").fetchone()[0])

    def count_inherited(self) -> int:
        """How many episodes the searches of the earlier runs used."""
        query = "SELECT count(*) FROM trials WHERE run = ? AND split != 'test'"
        return sum(run._rows(query).fetchone()[0] for run in self.line[:-1])

    def count_tokens(self) -> int:
        return int(self._rows("SELECT total(tokens) FROM trials WHERE run = ?").fetchone()[0])

    def has_trial(self, episode: str) -> bool:
        return bool(self._newest("SELECT 1 FROM trials WHERE run = ? AND episode = ?", episode))

    def add_trial(self, episode: Episode, split: Split, round: int, guided: bool) -> None:
        row = TrialRow.of(episode, self.header.score_range, split, round, guided)
        self._rows(f"INSERT OR IGNORE INTO trials VALUES (?{', ?' * len(row)})", *row)

    def recall(self, key: object) -> JsonObject | None:
        row = self._rows("SELECT body FROM journal WHERE run = ? AND key = ?", digest(key)).fetchone()
        return None if row is None else dict(json.loads(unpack(row[0])))

    def remember(self, key: object, value: JsonObject, durably: bool = False) -> None:
        """Store `value` under `key`.

        With `durably`, this write and all before it also survive a power cut.
        """
        with self._synced(durably):
            self._rows(
                "INSERT OR REPLACE INTO journal VALUES (?, ?, ?)", digest(key), pack(json.dumps(value))
            )

    def journal(self) -> Iterator[JsonObject]:
        """Yield every value that `remember` stored, oldest first."""
        rows = self._rows("SELECT body FROM journal WHERE +run = ? ORDER BY rowid")
        return (json.loads(unpack(body)) for (body,) in rows)

    @contextmanager
    def _synced(self, durably: bool) -> Iterator[None]:
        self._database.execute(f"PRAGMA synchronous = {'FULL' if durably else 'NORMAL'}")
        yield
        self._database.execute("PRAGMA synchronous = NORMAL")

    def _newest(self, query: str, key: str) -> Any:
        """The query's first row in this run, or else in the latest of the earlier runs that has one."""
        return next(filter(None, (run._rows(query, key).fetchone() for run in reversed(self.line))), None)

    def _rows(self, query: str, *values: object) -> sqlite3.Cursor:
        return self._database.execute(query, (self.number, *values))

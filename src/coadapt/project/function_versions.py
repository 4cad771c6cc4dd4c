"""A version for each of a project's Python functions, which what the functions themselves do cannot change.

A function may count its calls or fill a cache. A value that changes while a run is under way is taken for
such state, and from then on counts as it was before, so that the next call resumes that run.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import accumulate
from pathlib import Path
from typing import Literal

from pydantic import Field

from coadapt.core.record import Record, digest
from coadapt.project.functions import Dependencies
from coadapt.store.blobs import write_whole

_Hashes = dict[str, str]


class _Ledger(Record):
    format: Literal[1] = 1
    state: dict[str, _Hashes] = Field(default={})
    """By a function's own code, what each piece of its state counts as. "" stands for absent."""


class FunctionVersions:
    """`versions` has a hash for each of `functions`, under the same key. Only the store's writer has one."""

    def __init__(self, functions: Mapping[str, object], store: Path) -> None:
        self._functions, self._path = functions, store / "functions.json"
        self._ledger = self._read()
        self._before = {role: self._counted(function) for role, function in functions.items()}
        self.versions = {role: digest(hashes) for role, hashes in self._before.items()}

    @contextmanager
    def running(self) -> Iterator[None]:
        try:
            yield
        finally:
            with suppress(OSError, RuntimeError):  # A full disk, or a call still under way that changes it.
                self._save()

    def _read(self) -> _Ledger:
        try:
            return _Ledger.model_validate_json(self._path.read_bytes())
        except (OSError, ValueError):  # Without it, every value counts as it is.
            return _Ledger()

    def _counted(self, function: object) -> _Hashes:
        hashes = Dependencies(function).hashes
        state = self._ledger.state.get(_code(hashes), {})
        steady = {route: found for route, found in hashes.items() if not _is_within(route, state)}
        return steady | {route: found for route, found in state.items() if found}

    def _save(self) -> None:
        state = self._read().state
        for role, before in self._before.items():
            after = self._counted(self._functions[role])
            changed = {route: "" for route in before.keys() | after if before.get(route) != after.get(route)}
            tops = {route: "" for route in changed if not _is_within(route.rpartition("/")[0], changed)}
            if found := tops | {route: old for route, old in before.items() if _is_within(route, tops)}:
                state[_code(before)] = state.get(_code(before), {}) | found
        if state != self._ledger.state:
            write_whole(self._path, _Ledger(state=state).model_dump_json().encode())


def _code(hashes: _Hashes) -> str:
    """The hash of the function itself, whose route is the shortest."""
    return hashes[min(hashes, key=len)]


def _is_within(route: str, routes: _Hashes) -> bool:
    return any(start in routes for start in accumulate(route.split("/"), "{}/{}".format))

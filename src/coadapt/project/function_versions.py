"""A version for each of a project's Python functions, which what the functions themselves do cannot change.

A function may count its calls or fill a cache. So a value that changed during a run counts as it was before
that run, for as long as it stays as the run left it or only grows. The next call then resumes the same run,
and an edit to the value still starts a new one.
"""

from collections.abc import Container, Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import accumulate
from pathlib import Path
from typing import Literal, NamedTuple

from pydantic import Field

from coadapt.core.record import Record, digest
from coadapt.project.functions import COUNT, Dependencies
from coadapt.store.blobs import write_whole

MAX_CHANGES = 256
"""How many changed values are remembered for one function."""

_Hashes = dict[str, str]


class _Change(Record):
    """What a run did to one value. `before` and `after` have the hashes of it and of all that it holds."""

    route: str
    before: _Hashes
    after: _Hashes

    def explains(self, hashes: _Hashes) -> bool:
        """Whether the value is as the run left it, or has only gone on counting and growing since."""
        if not self.after or len(self.after) < len(self.before):
            return _under(self.route, hashes) == self.after
        pairs = ((then, hashes.get(route, "")) for route, then in self.after.items())
        return all(then == now or (then.startswith(COUNT) and now.startswith(COUNT)) for then, now in pairs)


class _Ledger(Record):
    format: Literal[1] = 1
    changes: dict[str, list[_Change]] = Field(default={})
    """By the hash of a function's own code, the latest first."""


class _Reading(NamedTuple):
    actual: _Hashes
    counted: _Hashes
    undone: list[_Change]
    """The changes that `counted` takes back."""


class FunctionVersions:
    """`versions` has a hash for each of `functions`, under the same key. Only the store's writer has one."""

    def __init__(self, functions: Mapping[str, object], store: Path) -> None:
        self._functions, self._path = functions, store / "functions.json"
        ledger = self._read()
        self._start = {role: _reading(function, ledger) for role, function in functions.items()}
        self.versions = {role: digest(reading.counted) for role, reading in self._start.items()}

    @contextmanager
    def running(self) -> Iterator[None]:
        """Attribute any change to a function's values inside this block to the functions themselves."""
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

    def _save(self) -> None:
        changes = dict(self._read().changes)
        for role, start in self._start.items():
            end, code = Dependencies(self._functions[role]).hashes, _code(start.actual)
            routes = {
                route for route in start.actual.keys() | end if start.actual.get(route) != end.get(route)
            }
            routes |= {change.route for change in start.undone}
            tops = sorted(route for route in routes if not _is_within(route.rpartition("/")[0], routes))
            new = [
                _Change(route=top, before=_under(top, start.counted), after=_under(top, end)) for top in tops
            ]
            if new:
                older = (change for change in changes.get(code, ()) if change not in (*new, *start.undone))
                changes[code] = [*new, *older][:MAX_CHANGES]
        if changes:
            write_whole(self._path, _Ledger(changes=changes).model_dump_json().encode())


def _reading(function: object, ledger: _Ledger) -> _Reading:
    actual = Dependencies(function).hashes
    counted, undone = actual, dict[str, _Change]()
    for change in ledger.changes.get(_code(actual), ()):
        overlaps = _is_within(change.route, undone) or any(_is_within(one, [change.route]) for one in undone)
        if not overlaps and change.explains(actual):
            undone[change.route], inside = change, _under(change.route, counted)
            counted = {
                route: found for route, found in counted.items() if route not in inside
            } | change.before
    return _Reading(actual, counted, list(undone.values()))


def _code(hashes: _Hashes) -> str:
    """The hash of the function itself, whose route is the shortest."""
    return hashes[min(hashes, key=len)]


def _under(top: str, hashes: _Hashes) -> _Hashes:
    """Every step of a route has the same length, so a prefix is enough to match."""
    return {route: found for route, found in hashes.items() if route.startswith(top)}


def _is_within(route: str, tops: Container[str]) -> bool:
    return any(start in tops for start in accumulate(route.split("/"), "{}/{}".format))

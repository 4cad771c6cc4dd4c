"""The columns that a user may name, and the error that asks for them."""

import json
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path

from coadapt.core.errors import BadInput
from coadapt.core.part import suggest
from coadapt.core.record import Record
from coadapt.taskset.names import USUAL, key
from coadapt.taskset.row import plain_name


class Columns(Record):
    """The `[columns]` table of a project file. A column that is left out is guessed; `""` means none."""

    input: str | tuple[str, ...] | None = None
    """Text or a chat. Several columns are joined, with an empty line between them."""
    reference: str | None = None
    id: str | None = None
    system: str | None = None
    tools: str | None = None
    setup: str | None = None
    group: str | None = None
    options: str | tuple[str, ...] | None = None
    """One column that lists a question's options, or a column for each."""

    @property
    def inputs(self) -> tuple[str, ...]:
        return listed(self.input)

    @property
    def names(self) -> list[str]:
        """Every column that is named here."""
        return [name for _, value in self for name in listed(value)]

    def toml(self) -> list[str]:
        """The lines that give these under `[columns]`."""
        named = self.model_dump(exclude_none=True)
        return [f"{field} = {json.dumps(value, ensure_ascii=False)}" for field, value in named.items()]

    def flags(self) -> str:
        """The same as the flags of `init` and `tasks`."""
        pairs = [(f, name) for f, value in self if value is not None for name in listed(value) or [""]]
        return " ".join(f"--column {field}={shlex.quote(name)}" for field, name in pairs)


class UnclearColumns(BadInput):
    """A file that can be read once its columns are named. `fixes` maps what a user may mean to the names."""

    def __init__(self, problem: str, fixes: Mapping[str, Columns]) -> None:
        self.problem, self.fixes = problem, fixes
        steps = (
            f"{aim}: in coadapt.toml under [columns], write {fix.toml()[0]}." for aim, fix in fixes.items()
        )
        super().__init__(" ".join([problem, *steps]))

    def with_flags(self) -> BadInput:
        """The same error for a command that has no project file to edit."""
        steps = (f"{aim}, repeat the command with: {fix.flags()}" for aim, fix in self.fixes.items())
        return BadInput("\n".join([self.problem, *steps]))


def listed(value: str | tuple[str, ...] | None) -> tuple[str, ...]:
    return tuple(filter(None, (value,) if isinstance(value, str) else value or ()))


def quoted(columns: Sequence[str], joiner: str = ", ") -> str:
    """Names of columns for a message."""
    return joiner.join(repr(name[:60]) for name in columns[:20]) + (", ..." if len(columns) > 20 else "")


def usual_columns(field: str, present: Sequence[str]) -> list[str]:
    """The columns among `present` that have the likeliest names for `field`."""
    keys = {name: key(name) for name in present}
    ranked = ([name for name in present if keys[name] in rank] for rank in USUAL[field])
    return next(filter(None, ranked), [])


def find_column(field: str, given: str | None, present: Sequence[str], path: Path | str) -> str | None:
    """The column among `present` that holds `field`: the one `given`, or else the one with a usual name."""
    if given == "":
        return None
    if given is not None:
        same = [given] if given in present else [n for n in present if plain_name(n) == plain_name(given)]
        if not same:
            raise BadInput(f"{path} has no column {given!r} for the {field}. {suggest(given, present)}")
        return same[0]
    found = usual_columns(field, present)
    if len(found) > 1:
        fixes = {f"To use {name!r}": Columns.model_validate({field: name}) for name in found}
        raise UnclearColumns(f"{path}: the {field} could be in {quoted(found, ' or ')}.", fixes)
    return found[0] if found else None

"""Turns the names in a recipe into parts. The user's settings override those of the published method."""

import inspect
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from coadapt.core.errors import BadInput
from coadapt.core.part import Part, build, built_in_parts, suggest


class Slot(NamedTuple):
    """A key of a recipe whose value is a part, or a list of parts."""

    kind: type[Any]
    """The class that its parts subclass."""
    name: str
    """Its heading in `methods/parts.toml`."""
    chain: bool = False
    """Whether it holds a list of parts."""

    @property
    def parts(self) -> Mapping[str, str]:
        return built_in_parts(self.name)


def fill(
    published: Mapping[str, Any], own: Mapping[str, Any], slots: Mapping[str, Slot], where: str, root: Path
) -> dict[str, Any]:
    """Merge the user's settings (`own`) over a method's (`published`), and build the parts that they name.

    A table without `use` keeps the method's part and changes only its settings. For a slot that holds a list,
    the table's keys name the parts whose settings change.
    """
    fields = {**published, **own}
    for key in (key for key in slots if key in fields):
        slot, spec, place = slots[key], fields[key], f"{where} {key}"
        if key in own and isinstance(spec, Mapping) and "use" not in spec:
            spec = _changed(published.get(key, []), spec, slot.chain, place)
        specs = spec if slot.chain and isinstance(spec, list) else [spec]
        try:
            parts = tuple(build(each, slot.kind, slot.parts, place, root) for each in specs)
        except TypeError as error:
            raise BadInput(f"{place}: {error}. Mend the part.") from error
        fields[key] = parts if slot.chain else parts[0]
    return fields


def fingerprint(value: object) -> object:
    """Return a recipe's field as JSON, for the run's hash.

    A user's own part is hashed with its source file, so editing that file starts a new run.
    """
    if isinstance(value, tuple):
        return [fingerprint(item) for item in value]
    if not isinstance(value, Part):
        return value
    kind = type(value)
    source = None if kind.__module__.startswith("coadapt.") else inspect.getsourcefile(kind)
    return [kind.__name__, value.model_dump(mode="json"), source and Path(source).read_bytes().hex()]


def _changed(published: Any, changes: Mapping[str, Any], chain: bool, place: str) -> object:
    if not chain:
        return {**_table(published), **changes}
    tables = {table["use"]: table for table in map(_table, published)}
    for name, settings in changes.items():
        if name not in tables or not isinstance(settings, Mapping):
            raise BadInput(
                f"{place}: name a part with `use`, or one of the method's own. {suggest(name, tables)}"
            )
    return [{**table, **changes.get(name, {})} for name, table in tables.items()]


def _table(spec: Any) -> dict[str, Any]:
    return spec if isinstance(spec, dict) else {"use": spec}

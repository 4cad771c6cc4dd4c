"""Fill a recipe's slots: the user's keys go over the method's, and names become parts."""

import inspect
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from coadapt.core.errors import BadInput
from coadapt.core.part import Part, build, built_in_parts, suggest


class Slot(NamedTuple):
    """A place in a recipe that a part fills."""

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
    """The keys of `published` and `own`, with parts in those that are slots.

    A table without `use` changes the settings of the method's part, or of those in a chain that it names.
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
    """A recipe's field as JSON. A user's own part brings its source, so that editing it makes another run."""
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

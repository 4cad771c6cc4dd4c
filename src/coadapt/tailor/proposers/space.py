"""A harness's flags and numbers, as a bounded space."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

from pydantic import FiniteFloat, StrictInt, model_validator

from coadapt.core.candidate import Harness
from coadapt.core.errors import BadInput
from coadapt.core.part import suggest
from coadapt.core.record import Record
from coadapt.tailor.remedies.edits import RemedyInput, configure
from coadapt.tailor.remedies.library import REMEDIES
from coadapt.tailor.remedies.proposals import Proposal, apply

REACH = 4
"""With no bounds given, a number may be divided or multiplied by this."""
OFF = "off"

Value = bool | int | float | str
Configuration = dict[str, Value]


class Bounds(Record):
    """Whole numbers where both ends are."""

    low: StrictInt | FiniteFloat
    high: StrictInt | FiniteFloat
    log: bool = False

    @model_validator(mode="after")
    def _is_a_range(self) -> Self:
        if self.low >= self.high or (self.log and self.low <= 0):
            raise ValueError("`low` must be under `high`, and above 0 where `log` is set")
        return self


Dimension = Bounds | tuple[Value, ...]


@dataclass(frozen=True)
class Space:
    """An axis is a key of `settings.json`, or a choice among remedies, whose name then starts with +."""

    root: Harness
    case: RemedyInput
    axes: dict[str, Dimension]

    @classmethod
    def of(cls, root: Harness, case: RemedyInput, given: Mapping[str, Dimension], remedies: bool) -> Self:
        """With nothing `given`, every flag and positive number of the settings is an axis."""
        settings = _settings(root)
        for name in given.keys() - settings.keys():
            raise BadInput(f"[search] proposers: settings.json has no {name!r}. {suggest(name, settings)}")
        axes = dict(given) or {name: axis for name, value in settings.items() if (axis := _around(value))}
        choices: dict[str, list[str]] = {}
        for remedy in REMEDIES if remedies else ():
            if any(edit.name == remedy.name for edit in apply(root, [remedy.name], case).edits):
                choices.setdefault(f"+{remedy.choice or remedy.name}", [OFF]).append(remedy.name)
        return cls(root, case, axes | {name: tuple(options) for name, options in choices.items()})

    @property
    def origin(self) -> Configuration | None:
        """The point of `root` itself, if it lies within the space."""
        settings = _settings(self.root)
        point = {name: settings.get(name, OFF) for name in self.axes}
        return point if all(_holds(axis, point[name]) for name, axis in self.axes.items()) else None

    def at(self, point: Configuration) -> Proposal:
        settings = {name: value for name, value in point.items() if not name.startswith("+")}
        course = [str(value) for name, value in point.items() if name not in settings and value != OFF]
        return apply(configure(self.root, **settings), course, self.case)

    def describe(self, point: Configuration) -> str:
        settings = _settings(self.root)
        changed = {name: value for name, value in point.items() if value != settings.get(name, OFF)}
        return ", ".join(
            str(value) if name.startswith("+") else f"{name} = {json.dumps(value)}"
            for name, value in changed.items()
        )


def _settings(harness: Harness) -> Configuration:
    settings = json.loads(harness.files.get("settings.json", "{}"))
    return {name: value for name, value in settings.items() if isinstance(value, Value)}


def _around(value: Value) -> Dimension | None:
    if isinstance(value, bool):
        return (False, True)
    if isinstance(value, str) or value <= 0:
        return None
    low = max(value // REACH, 1) if isinstance(value, int) else value / REACH
    return Bounds(low=low, high=value * REACH, log=True)


def _holds(axis: Dimension, value: Value) -> bool:
    if not isinstance(axis, Bounds):
        return value in axis
    whole = isinstance(axis.low, int) and isinstance(axis.high, int)
    return isinstance(value, int if whole else int | float) and axis.low <= float(value) <= axis.high

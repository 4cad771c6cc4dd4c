"""Dials: numbers that set a trade-off for each request, such as brief against thorough.

A *setting* gives each dial a value in its range. Its *positions* are those values, rescaled from 0 to 1.
"""

import math
from collections.abc import Mapping
from random import Random

from coadapt.core.chat import Request
from coadapt.core.errors import BadInput
from coadapt.core.part import suggest
from coadapt.core.record import derive_seed

MOST_DIALS, NOTCHES = 8, 10

Ranges = Mapping[str, tuple[float, float]]


def settled(ranges: Ranges, given: object) -> dict[str, float]:
    """A value for every dial. One that is not given stands in the middle of its range.

    Raises:
        BadInput: A dial is unknown, or its value lies outside its range.
    """
    if not isinstance(given, Mapping):
        raise BadInput('`dials` gives a number for each name, as in {"brief": 0.8}.')
    for name, value in given.items():
        if name not in ranges:
            advice = suggest(str(name), ranges) if ranges else "Name its dials under [dials], and train it."
            raise BadInput(f"The agent has no dial {name!r:.80}. {advice}")
        low, high = ranges[name]
        if isinstance(value, bool) or not (isinstance(value, int | float) and low <= value <= high):
            raise BadInput(
                f"The dial `{name}` was trained from {low:g} to {high:g}, and {value!r:.80} is outside that. "
                "Give a number in that range."
            )
    return {name: float(given.get(name, (low + high) / 2)) for name, (low, high) in ranges.items()}


def positions_of(ranges: Ranges, given: object) -> dict[str, float]:
    setting = settled(ranges, given)
    return {name: round((setting[name] - low) / (high - low), 2) for name, (low, high) in ranges.items()}


def setting_at(ranges: Ranges, positions: Mapping[str, float]) -> dict[str, float]:
    values = {name: round(low + positions[name] * (high - low), 9) for name, (low, high) in ranges.items()}
    return {name: min(max(values[name], low), high) for name, (low, high) in ranges.items()}


def drawn(ranges: Ranges, task: str) -> dict[str, float]:
    """A task's own setting, which is the same in every run."""
    generator = Random(derive_seed("dials", task))
    return setting_at(ranges, {name: generator.randint(0, NOTCHES) / NOTCHES for name in sorted(ranges)})


def direction(positions: Mapping[str, float]) -> dict[str, float]:
    """The positions as a unit vector. If all are 0, no dial is favoured."""
    length = math.hypot(*positions.values())
    return {name: x / length if length else len(positions) ** -0.5 for name, x in positions.items()}


def statement(positions: Mapping[str, float]) -> str:
    """What the model is told. It sees only the notches that it was trained on."""
    levels = (f"{name} {round(NOTCHES * x)}" for name, x in sorted(positions.items()))
    return f"Dials, from 0 to {NOTCHES}: {', '.join(levels)}." if positions else ""


def restated(request: Request, positions: Mapping[str, float]) -> Request:
    """`request` as it would be with its dials at these positions."""
    old, new = statement(request.dials), statement(positions)
    request = request.but(dials={name: round(x, 2) for name, x in positions.items()})
    if not (old and any(one.role == "system" and old in one.content for one in request.messages)):
        return request.instructed(new)
    return request.but(
        messages=tuple(
            one.but(content=one.content.replace(old, new)) if one.role == "system" else one
            for one in request.messages
        )
    )

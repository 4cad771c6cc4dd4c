"""The geometry of charts, in percentages, so that a chart fits any width and its text keeps its size."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

from coadapt.pages.words import compact

T = TypeVar("T")

MAX_POINTS = 300


@dataclass(frozen=True)
class Axis:
    ticks: tuple[float, ...]
    label: Callable[[float], str]

    def at(self, value: float) -> float:
        """How far along the axis `value` lies, from 0 to 100."""
        return round(100 * (value - self.ticks[0]) / (self.ticks[-1] - self.ticks[0]), 2)


def axis(values: Sequence[float], label: Callable[[float], str] = compact, least_step: float = 0.0) -> Axis:
    """An axis over `values` and zero, in about four steps of 1, 2 or 5 times a power of ten."""
    low, high = min([0.0, *values]), max([0.0, *values])
    if high - low < 1e-12:
        low, high = 0.0, 1.0
    rough = max((high - low) / 5, least_step)
    power = 10.0 ** math.floor(math.log10(rough))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= rough * (1 - 1e-9))
    first, last = math.floor(low / step + 1e-9), math.ceil(high / step - 1e-9)
    return Axis(tuple(index * step for index in range(first, max(last, first + 1) + 1)), label)


class Point(NamedTuple):
    """`tone` is a class of the style sheet, and `tip` is shown on hovering."""

    x: float
    y: float
    tone: str = ""
    tip: str = ""


@dataclass(frozen=True)
class Chart:
    title: str
    x_title: str
    x: Axis
    y: Axis
    lines: Sequence[Sequence[Point]]
    dots: Sequence[Point]

    def path(self, line: Sequence[Point]) -> str:
        return " ".join(f"{self.x.at(point.x):g},{100 - self.y.at(point.y):.4g}" for point in line)


def chart(
    title: str,
    x_title: str,
    lines: Sequence[Sequence[Point]],
    dots: Sequence[Point] = (),
    label: Callable[[float], str] = compact,
) -> Chart:
    """A chart whose x counts something. A line of one point is drawn as a dot."""
    dots = [*dots, *(line[0] for line in lines if len(line) == 1)]
    every = [*dots, *(point for line in lines for point in line)]
    x = axis([point.x for point in every], least_step=1)
    y = axis([point.y for point in every], label)
    return Chart(title, x_title, x, y, [line for line in lines if len(line) > 1], dots)


def thin(items: Sequence[T], limit: int = MAX_POINTS) -> Sequence[T]:
    """At most `limit` evenly spaced items, the first and the last among them."""
    if len(items) <= limit:
        return items
    return [items[index * (len(items) - 1) // (limit - 1)] for index in range(limit)]

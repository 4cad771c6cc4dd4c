"""The range that a project's scores lie in."""

import math
from typing import NamedTuple

from pydantic import FiniteFloat


class ScoreRange(NamedTuple):
    """`low` is failure and `high` is success.

    The search, the trainer and the statistics work on a score's share of the range, from 0 to 1. Whatever a
    user reads is in the scorer's own units.
    """

    low: FiniteFloat = 0.0
    high: FiniteFloat = 1.0

    @property
    def width(self) -> float:
        return self.high - self.low

    def share(self, score: float) -> float:
        return (score - self.low) / self.width

    def score(self, share: float) -> float:
        return self.low + share * self.width

    def show(self, score: float) -> str:
        """A percentage in the usual range, and a plain number in any other."""
        return percent(score) if self == UNIT else self._number(score)

    def show_gain(self, gain: float) -> str:
        """Signed, and in percentage points in the usual range. A bound that excludes zero is never 0."""
        if abs(gain) < 1e-11 * self.width:
            return "0"
        value = 100 * gain if self == UNIT else gain
        text = f"{abs(value):.1f}".removesuffix(".0") if self == UNIT else self._number(abs(value))
        return f"{value:+.1g}" if text == "0" else f"{'-' if value < 0 else '+'}{text}"

    def show_change(self, gain: float, interval: tuple[float, float]) -> str:
        low, high = map(self.show_gain, interval)
        return f"{self.show_gain(gain)}{self.unit} (95% interval {low} to {high})"

    @property
    def unit(self) -> str:
        """What follows a gain in a sentence."""
        return " points" if self == UNIT else ""

    def _number(self, value: float) -> str:
        """To about a thousandth of the range."""
        digits = 3 - math.ceil(math.log10(self.width))
        return f"{round(value, digits):z,.10g}"


UNIT = ScoreRange()


def percent(share: float) -> str:
    return f"{share * 100:z.1f}".removesuffix(".0") + "%"

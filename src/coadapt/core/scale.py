"""The range that a project's scores lie in."""

import math
from typing import NamedTuple

from pydantic import FiniteFloat


class ScoreRange(NamedTuple):
    """The lowest and the highest score that a project's scorer can give.

    The search, the trainer and the statistics work on scores rescaled to run from 0 to 1, which are called
    shares. Whatever a user reads is in the scorer's own units.

    Example:
        ```python
        from coadapt.core.scale import ScoreRange

        stars = ScoreRange(1, 5)
        assert stars.share(4) == 0.75
        assert stars.score(0.5) == 3
        ```
    """

    low: FiniteFloat = 0.0
    """The score of a complete failure."""
    high: FiniteFloat = 1.0
    """The score of a complete success."""

    @property
    def width(self) -> float:
        return self.high - self.low

    def share(self, score: float) -> float:
        """Rescale a score so that `low` is 0 and `high` is 1."""
        return (score - self.low) / self.width

    def score(self, share: float) -> float:
        """Turn a share from 0 to 1 back into the scorer's units."""
        return self.low + share * self.width

    def show(self, score: float) -> str:
        """Format a score: as a percentage if the range is 0 to 1, and otherwise as a plain number."""
        return percent(score) if self == UNIT else self._number(score)

    def show_gain(self, gain: float) -> str:
        """Format a gain with its sign, in percentage points if the range is 0 to 1.

        A small gain is never rounded to 0, so that an interval which excludes zero is seen to.
        """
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
        """The word to put after `show_gain` in a sentence, with its leading space. It may be empty."""
        return " points" if self == UNIT else ""

    def _number(self, value: float) -> str:
        """Format a number, rounded to about a thousandth of the range."""
        digits = 3 - math.ceil(math.log10(self.width))
        return f"{round(value, digits):z,.10g}"


UNIT = ScoreRange()


def percent(share: float) -> str:
    return f"{share * 100:z.1f}".removesuffix(".0") + "%"

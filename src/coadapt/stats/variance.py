"""A grid of mean scores, with a row for each harness and a column for each set of weights."""

from collections.abc import Sequence
from itertools import combinations
from statistics import fmean

Grid = Sequence[Sequence[float]]


def variance_shares(grid: Grid) -> tuple[float, float, float]:
    """The shares of the sum of squares that a two-way ANOVA gives to rows, columns and their interaction.

    All are 0 for a grid that does not vary.
    """
    rows, columns = [fmean(row) for row in grid], [fmean(column) for column in zip(*grid, strict=True)]
    mean = fmean(rows)
    effects = [
        (rows[r] - mean, columns[c] - mean, score - rows[r] - columns[c] + mean)
        for r, row in enumerate(grid)
        for c, score in enumerate(row)
    ]
    by_row, by_column, both = (sum(effect**2 for effect in kind) for kind in zip(*effects, strict=True))
    total = by_row + by_column + both
    return (by_row / total, by_column / total, both / total) if total > 1e-18 else (0.0, 0.0, 0.0)


def reverses(grid: Grid) -> bool:
    """Whether two rows rank differently in two columns, or two columns in two rows."""
    pairs = [*combinations(grid, 2), *combinations(zip(*grid, strict=True), 2)]
    leads = [[a - b for a, b in zip(first, second, strict=True)] for first, second in pairs]
    return any(min(lead) < 0 < max(lead) for lead in leads)

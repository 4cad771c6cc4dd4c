"""Pareto fronts of points in which every number is better the higher it is."""

import math
from collections.abc import Sequence
from itertools import pairwise
from operator import ge

Point = Sequence[float]


def undominated(points: Sequence[Point]) -> list[bool]:
    """For each point, whether no other is better in one number and as good in the rest."""
    return [
        not any(tuple(other) != tuple(point) and all(map(ge, other, point)) for other in points)
        for point in points
    ]


def hypervolume(points: Sequence[Point]) -> float:
    """The volume between the origin and the front, summed over slices along the last number."""
    if not points or len(points[0]) == 1:
        return max([0.0, *(point[0] for point in points)])
    front = [point for point, is_on in zip(points, undominated(points), strict=True) if is_on]
    levels = sorted({0.0, *(max(point[-1], 0) for point in front)})
    return math.fsum(
        (high - low) * hypervolume([point[:-1] for point in front if point[-1] >= high])
        for low, high in pairwise(levels)
    )

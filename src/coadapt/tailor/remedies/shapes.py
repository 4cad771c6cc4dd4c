"""Infer regular expressions for the tool arguments that training references copy from their requests."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence

from coadapt.core.task import Task
from coadapt.taskset import solution

FEWEST_VALUES = 8
LONGEST_VALUE = 60
"""In characters. A longer value is treated as free text, with no pattern."""
RELIABLE = 0.9
"""The share of a parameter's values that its expression must find in their requests."""

_RUNS = (r"\d+", "[a-z]+", "[A-Z]+")


def copied_shapes(tasks: Sequence[Task]) -> dict[str, str]:
    """A regular expression for each parameter whose values are copied from the request, in few formats.

    Only each task's first call is used, because a later one may copy from a tool result, which references do
    not include.
    """
    seen = defaultdict(list)
    for task in tasks:
        for call in solved.calls[:1] if (solved := solution(task)) else ():
            for name, value in call.arguments.items() if isinstance(call.arguments, dict) else ():
                seen[name].append((str(value), task.input))
    shapes = {}
    for parameter, pairs in sorted(seen.items()):
        pattern = _pattern([value for value, _ in pairs])
        found = sum(value in re.findall(pattern, request) for value, request in pairs if value)
        if len(pairs) >= FEWEST_VALUES and found >= RELIABLE * len(pairs):
            shapes[parameter] = pattern
    return shapes


def _pattern(values: Sequence[str]) -> str:
    """A pattern for the formats seen at least twice, longest first. Numbers of one length keep it."""
    if all(map(str.isdigit, values)) and len({len(value) for value in values}) == 1:
        return rf"\b\d{{{len(values[0])}}}\b"
    counts = Counter(_shape(value) for value in values if 0 < len(value) <= LONGEST_VALUE)
    shapes = [shape for shape, count in counts.items() if count > 1]
    return rf"\b(?:{'|'.join(sorted(shapes, key=len, reverse=True))})\b"


def _shape(value: str) -> str:
    """A pattern in which each run of digits, lower-case letters or capitals matches any such run."""
    pieces = re.findall("|".join([*_RUNS, "."]), value, re.DOTALL)
    return "".join(
        next((run for run in _RUNS if re.fullmatch(run, piece)), re.escape(piece).replace(r"\ ", " "))
        for piece in pieces
    )

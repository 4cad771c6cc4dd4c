"""Write a text, or a tuple of numbers, as stretches copied from earlier ones and what is new between them.

A general compressor cannot be left to do this. zlib looks back 32 kB, and LZMA loses a match that has moved
among digits or token ids. Both take every byte of every copy as input.
"""

from collections.abc import Callable
from itertools import chain
from typing import Any, NamedTuple

STRIDE = 256
KEY = 32
"""A sequence is indexed by the `KEY` items at each multiple of `STRIDE`."""

Items = str | tuple[int, ...]


class Delta(NamedTuple):
    """`new`, and then `length` items from `start` of the sequence that came `back` places before this one."""

    new: Items
    back: int = 0
    start: int = 0
    length: int = 0


class DeltaEncoder:
    def __init__(self) -> None:
        self._earlier: list[Items] = []
        self._places: dict[int, tuple[int, int]] = {}
        """For the hash of each key, the latest sequence that has it, and where it first does."""

    def encode(self, whole: Items) -> list[Delta]:
        deltas: list[Delta] = []
        done = at = 0
        while at + STRIDE <= len(whole):
            if delta := self._match(whole, done, at):
                deltas.append(delta)
                done = at = done + len(delta.new) + delta.length
            else:
                # The leaps double, so a copy that is missed is no longer than what is new before it.
                at += max(STRIDE, at - done)
        for start in reversed(range(0, len(whole) - KEY, STRIDE)):
            self._places[hash(whole[start : start + KEY])] = len(self._earlier), start
        self._earlier.append(whole)
        return [*deltas, Delta(whole[done:])]

    def _match(self, whole: Items, done: int, at: int) -> Delta | None:
        """The first copy with a key in the stride from `at`. It may reach back as far as `done`."""
        for here in range(at, at + STRIDE):
            if place := self._places.get(hash(key := whole[here : here + KEY])):
                number, there = place
                if (old := self._earlier[number])[there : there + KEY] == key:
                    before, after = _extent(whole, here, old, there, here - done)
                    back = len(self._earlier) - number
                    return Delta(whole[done : here - before], back, there - before, before + after)
        return None


class DeltaDecoder:
    """Takes the sequences in the order in which they were encoded, each as JSON gives it back."""

    def __init__(self) -> None:
        self._earlier: list[Any] = []

    def decode(self, deltas: list[list[Any]]) -> Any:
        parts = []
        for new, back, start, length in deltas:
            parts += [new, self._earlier[-back][start : start + length]] if length else [new]
        self._earlier.append("".join(parts) if isinstance(parts[0], str) else tuple(chain(*parts)))
        return self._earlier[-1]


def _extent(new: Items, here: int, old: Items, there: int, most_before: int) -> tuple[int, int]:
    """For how many items the two agree before these places, and from them on."""
    before = _longest(
        min(most_before, there), lambda a, b: new[here - b : here - a] == old[there - b : there - a]
    )
    after = _longest(
        min(len(new) - here, len(old) - there),
        lambda a, b: new[here + a : here + b] == old[there + a : there + b],
    )
    return before, after


def _longest(most: int, agrees: Callable[[int, int], bool]) -> int:
    """The greatest length, up to `most`, for which `agrees(0, length)`. It asks about a part at a time."""
    length, step = 0, 4096
    while step:
        if length + step <= most and agrees(length, length + step):
            length += step
        else:
            step //= 2
    return length

"""Takes from several sequences in turn."""

from collections.abc import Iterable
from itertools import chain, zip_longest
from typing import TypeVar

T = TypeVar("T")


def interleaved(*groups: Iterable[T]) -> list[T]:
    """The first item of each group, then the second of each that has one, and so on."""
    return [item for item in chain.from_iterable(zip_longest(*groups)) if item is not None]

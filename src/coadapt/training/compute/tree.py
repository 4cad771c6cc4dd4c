"""Token sequences as a prefix tree, so that each token they share is computed once."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Ids = tuple[int, ...]
Indices = NDArray[np.int64]


@dataclass(frozen=True)
class Tree:
    """Nodes are numbered depth first, so node j is an ancestor of node i exactly where j < i < end[j].

    `tokens`, `parent`, `depth` and `end` are [node], and a root's parent is -1. `paths` gives the nodes of
    each sequence, and `leaves` those of each sequence that no other extends.
    """

    tokens: Indices
    parent: Indices
    depth: Indices
    end: Indices
    paths: dict[Ids, Indices]
    leaves: list[Indices]

    def __len__(self) -> int:
        return len(self.tokens)

    @classmethod
    def of(cls, sequences: Iterable[Ids]) -> "Tree":
        """Build the tree. Sorted order is depth first, so each sequence adds what the previous one lacks."""
        ordered = sorted(set(sequences))
        paths: dict[Ids, Indices] = {}
        previous: Ids = ()
        path, size = np.arange(0), 0
        for sequence in ordered:
            shared = shared_length(previous, sequence)
            added = len(sequence) - shared
            paths[sequence] = path = np.concatenate([path[:shared], np.arange(size, size + added)])
            previous, size = sequence, size + added

        tokens, parent, depth, end = np.full((4, size), -1, dtype=np.int64)
        for sequence, path in paths.items():
            tokens[path], depth[path], end[path] = sequence, np.arange(len(path)), path[-1] + 1
            parent[path[1:]] = path[:-1]
        leaves = [path for path in paths.values() if end[path[-1]] == path[-1] + 1]
        return cls(tokens, parent, depth, end, paths, leaves)

    def chains(self) -> list[range]:
        """The longest runs of nodes without a fork, in order."""
        starts = [0, *(np.flatnonzero(np.diff(self.end)) + 1).tolist()]
        return [range(start, stop) for start, stop in zip(starts, [*starts[1:], len(self)], strict=True)]


def shared_length(first: Ids, second: Ids) -> int:
    """The length of the longest common prefix."""
    pairs = enumerate(zip(first, second, strict=False))
    return next((index for index, (a, b) in pairs if a != b), min(len(first), len(second)))

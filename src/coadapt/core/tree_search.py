"""Monte Carlo tree search, with the UCT rule. The caller makes the moves and gives the rewards."""

import math
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Generic, TypeVar

Move = TypeVar("Move", bound=Hashable)


@dataclass(eq=False)
class Node(Generic[Move]):
    """The state after some `moves`. `visits` and `total` count every reward that was earned through it."""

    moves: tuple[Move, ...] = ()
    children: "dict[Move, Node[Move]]" = field(default_factory=dict)
    visits: int = 0
    total: float = 0.0

    @property
    def mean(self) -> float:
        return self.total / self.visits if self.visits else 0.0

    def add(self, moves: Iterable[Move], reward: float) -> None:
        """Count a reward at this node, and at each that `moves` lead through."""
        path = [self]
        for move in moves:
            path.append(path[-1].children.setdefault(move, Node((*path[-1].moves, move))))
        for node in path:
            node.visits, node.total = node.visits + 1, node.total + reward

    def select(self, is_open: Callable[["Node[Move]"], bool], exploration: float) -> "Node[Move]":
        """Go down to a leaf, or to the first node that is open to a new move.

        Each step takes the child with the highest `mean + exploration * sqrt(log(parent's visits) / visits)`.
        """
        if is_open(self) or not self.children:
            return self
        bonus = exploration * math.sqrt(math.log(self.visits))
        best = max(self.children.values(), key=lambda child: child.mean + bonus / math.sqrt(child.visits))
        return best.select(is_open, exploration)

    def __iter__(self) -> "Iterator[Node[Move]]":
        yield self
        for child in self.children.values():
            yield from child

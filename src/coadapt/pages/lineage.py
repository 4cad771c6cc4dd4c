"""The family tree of a run's candidates, with each one's validation score and what became of it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from coadapt.core.history import Born, Entry, Gated, Selected
from coadapt.store.trials import Standing

MAX_CANDIDATES = 100


@dataclass(eq=False)
class Node:
    born: Born
    round: int
    parent: "Node | None"
    validation: Standing | None = None
    """Its one score on every page."""
    dropped: int | None = None
    """The round in which it left the search."""
    gate: Gated | None = None
    promoted: bool = False
    current: bool = False
    ancestor: bool = False
    """Whether it lies on the path from the start to the current agent, both included."""
    size: int = 1
    children: list["Node"] = field(default_factory=list)

    @property
    def title(self) -> str:
        return title_of(self.born)

    @property
    def phase(self) -> str:
        if self.born.parent is None:
            return "start"
        return "weights" if self.born.method and not self.born.edits else "harness"

    def fate(self, finished: bool) -> str:
        if self.current:
            return "winner" if finished else "current agent"
        if self.promoted:
            return "promoted"
        if self.ancestor:
            return "built on"
        if self.dropped is not None:
            return f"dropped in round {self.dropped}"
        if self.validation is None:
            return "not compared" if finished else "waiting"
        return "survived"

    def line(self) -> list[tuple["Node", list["Node"]]]:
        """Return this node and its main line of descendants, each with its other children.

        The main child is the one that leads to the current agent, or else to the most candidates. Only the
        others are indented, so a page nests about log2(candidates) deep however long the search was.
        """
        line, node = [], self
        while node.children:
            main = max(node.children, key=lambda child: (child.ancestor, child.size))
            if node.current or not (main.ancestor or main.children or len(node.children) == 1):
                break
            line.append((node, [child for child in node.children if child is not main]))
            node = main
        return [*line, (node, node.children)]


@dataclass(frozen=True)
class Lineage:
    roots: list[Node]
    path: list[Node]
    """From the start to the current agent."""
    nodes: dict[str, Node]
    left_out: int


def title_of(born: Born) -> str:
    if born.parent is None:
        return "The starting agent"
    if born.edits:
        return " + ".join(edit.name for edit in born.edits)
    if born.model:
        return f"Moved to {born.model}"
    if born.decoder:
        return f"Decoded by {born.decoder}"
    return f"Trained by {born.method}" if born.method else "Changed"


def lineage(
    history: Sequence[Entry],
    current: str,
    standings: Mapping[str, Standing],
    limit: int | None = MAX_CANDIDATES,
) -> Lineage:
    """The tree, cut to `limit` candidates: first the current agent's ancestors, then the earliest born."""
    nodes = _nodes(history)
    for name in nodes.keys() & standings.keys():
        nodes[name].validation = standings[name]
    path: list[Node] = []
    node = nodes.get(current)
    while node:
        node.current, node.ancestor = not path, True
        path.insert(0, node)
        node = node.parent
    chosen = set([*reversed(path), *(node for node in nodes.values() if not node.ancestor)][:limit])
    roots: list[Node] = []
    for node in reversed(nodes.values()):
        if node not in chosen:
            continue
        if node.parent is not None and node.parent in chosen:
            node.parent.children.insert(0, node)
            node.parent.size += node.size
        else:
            roots.insert(0, node)
    return Lineage(roots, path, nodes, len(nodes) - len(chosen))


def _nodes(history: Sequence[Entry]) -> dict[str, Node]:
    nodes: dict[str, Node] = {}
    for entry in history:
        match entry.event:
            # Two paths can reach the same content. The first stands, which also rules out cycles.
            case Born() as born if born.candidate not in nodes:
                nodes[born.candidate] = Node(born, entry.round, nodes.get(born.parent or ""))
            case Selected() as selected:
                for validation in selected.standings:
                    if node := nodes.get(validation.candidate):
                        node.dropped = None if validation.candidate in selected.survivors else entry.round
            case Gated() as gate if node := nodes.get(gate.candidate):
                if gate.candidate != gate.parent:
                    node.gate = gate
                    node.promoted |= gate.promoted
    return nodes

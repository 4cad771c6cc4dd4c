"""The Merkle tree of RFC 6962, with its inclusion and consistency proofs."""

from collections.abc import Iterable, Sequence
from hashlib import sha256

Span = tuple[int, int]
"""The leaves from the first index up to, but without, the second."""


def leaf_hash(entry: bytes) -> bytes:
    return sha256(b"\x00" + entry).digest()


def node_hash(left: bytes, right: bytes) -> bytes:
    return sha256(b"\x01" + left + right).digest()


class Tree:
    """A growing tree that keeps one hash for each set bit of its size."""

    def __init__(self) -> None:
        self.size = 0
        self._peaks: list[bytes] = []

    def add(self, leaf: bytes) -> None:
        carry = self.size
        while carry & 1:
            leaf = node_hash(self._peaks.pop(), leaf)
            carry >>= 1
        self._peaks.append(leaf)
        self.size += 1

    def root(self) -> bytes:
        if not self._peaks:
            return sha256().digest()
        root = self._peaks[-1]
        for peak in reversed(self._peaks[:-1]):
            root = node_hash(peak, root)
        return root


def inclusion_spans(index: int, size: int) -> list[Span]:
    """The subtrees whose hashes prove one leaf, from the leaf upwards (section 2.1.1)."""
    spans, low, high = [], 0, size
    while high - low > 1:
        middle = _split(low, high)
        spans.append((middle, high) if index < middle else (low, middle))
        low, high = (low, middle) if index < middle else (middle, high)
    return spans[::-1]


def consistency_spans(old: int, new: int) -> list[Span]:
    """The subtrees whose hashes prove that a tree extends an older one (section 2.1.2)."""
    spans, low, high = [], 0, new
    while high != old:
        middle = _split(low, high)
        spans.append((middle, high) if old <= middle else (low, middle))
        low, high = (low, middle) if old <= middle else (middle, high)
    if low:
        spans.append((low, high))
    return spans[::-1]


def hash_spans(leaves: Iterable[bytes], spans: Sequence[Span]) -> list[bytes]:
    """The hash of each of these disjoint subtrees, in one pass over the leaves."""
    trees = {span: Tree() for span in spans}
    waiting = sorted(spans, reverse=True)
    for index, leaf in enumerate(leaves):
        if waiting and index == waiting[-1][1]:
            waiting.pop()
        if not waiting:
            break
        if index >= waiting[-1][0]:
            trees[waiting[-1]].add(leaf)
    return [trees[span].root() for span in spans]


def includes(root: bytes, size: int, index: int, leaf: bytes, proof: Sequence[bytes]) -> bool:
    """Whether `proof` shows `leaf` at `index` in the tree of `size` leaves with this root."""
    spans = inclusion_spans(index, size)
    if not 0 <= index < size or len(proof) != len(spans) or len(leaf) != 32:
        return False
    for (low, _), sibling in zip(spans, proof, strict=True):
        leaf = node_hash(leaf, sibling) if low > index else node_hash(sibling, leaf)
    return leaf == root


def extends(old: tuple[int, bytes], new: tuple[int, bytes], proof: Sequence[bytes]) -> bool:
    """Whether `proof` shows that the `new` tree, as (size, root), only adds leaves to the `old` one."""
    (old_size, old_root), (new_size, new_root) = old, new
    if not 0 < old_size <= new_size:
        return False
    spans = consistency_spans(old_size, new_size)
    if len(proof) != len(spans):
        return False
    steps = list(zip(spans, proof, strict=True))
    before = after = steps.pop(0)[1] if steps and spans[0][1] == old_size else old_root
    for (low, _), sibling in steps:
        if low >= old_size:
            after = node_hash(after, sibling)
        else:
            before, after = node_hash(sibling, before), node_hash(sibling, after)
    return (before, after) == (old_root, new_root)


def _split(low: int, high: int) -> int:
    """The left subtree holds the largest power of two that leaves something for the right."""
    return low + (1 << (high - low - 1).bit_length() - 1)

"""The tokens that all micro-batches of a step begin with, computed once and passed back through once.

Later tokens read nothing of them but their keys and values. So those are cut from their graph, gather the
gradients of every micro-batch, and are then followed back.
"""

import torch
from torch import Tensor

Entry = tuple[Tensor, Tensor]
"""Keys and values, each [node, head, channel]."""


class Stem:
    """The first `length` nodes of a tree, which a pass need not compute. This one has none."""

    length = 0

    def joined(self, layer: int, key: Tensor, value: Tensor) -> Entry:
        """Those of the whole tree, from those that the pass has computed."""
        return key, value

    def backward(self) -> None:
        """Call it once, after the last micro-batch's backward pass."""


class Growing(Stem):
    """For the pass over the stem's own tokens."""

    def __init__(self) -> None:
        self.entries: dict[int, Entry] = {}

    def joined(self, layer: int, key: Tensor, value: Tensor) -> Entry:
        self.entries.setdefault(layer, (key, value))  # A layer that is recomputed comes here twice.
        return key, value


class Grown(Stem):
    def __init__(self, growing: Growing) -> None:
        self._attached = [x for layer in sorted(growing.entries) for x in growing.entries[layer]]
        self._cut = [x.detach().requires_grad_() for x in self._attached]
        self.length = len(self._cut[0])

    def joined(self, layer: int, key: Tensor, value: Tensor) -> Entry:
        return torch.cat((self._cut[2 * layer], key)), torch.cat((self._cut[2 * layer + 1], value))

    def backward(self) -> None:
        if self._cut[0].grad is not None:
            torch.autograd.backward(self._attached, [x.grad for x in self._cut])

"""The tokens that all micro-batches of a step begin with, computed once and passed back through once.

Later tokens read nothing of them but their keys and values. So those are cut from their graph, gather the
gradients of every micro-batch, and are then followed back.
"""

import torch
from torch import Tensor


class SharedPrefix:
    """The first `length` nodes of a tree, which a pass need not compute. This one has none.

    A layer's entry is its keys and values, as [key or value, node, head, channel].
    """

    length, growing = 0, False

    def entry(self, layer: int) -> Tensor | None:
        return None

    def keep(self, layer: int, entry: Tensor) -> None:
        """While it is `growing`, the pass hands in each layer's entry."""

    def backward(self) -> None:
        """Call it once, after the last micro-batch's backward pass."""


class Growing(SharedPrefix):
    """For the pass over the stem's own tokens."""

    growing = True

    def __init__(self) -> None:
        self.entries: dict[int, Tensor] = {}

    def keep(self, layer: int, entry: Tensor) -> None:
        self.entries.setdefault(layer, entry)  # A layer that is recomputed comes here twice.


class Grown(SharedPrefix):
    def __init__(self, growing: Growing) -> None:
        self._attached = [growing.entries[layer] for layer in sorted(growing.entries)]
        self._cut = [entry.detach().requires_grad_() for entry in self._attached]
        self.length = self._cut[0].size(1)

    def entry(self, layer: int) -> Tensor:
        return self._cut[layer]

    def backward(self) -> None:
        if self._cut[0].grad is not None:
            torch.autograd.backward(self._attached, [entry.grad for entry in self._cut])

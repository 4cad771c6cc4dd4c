"""The prefix shared by all micro-batches of a step gets one forward and one backward pass.

Later tokens read only the prefix's keys and values. Those are detached from their graph, and collect the
gradients of every micro-batch. One backward pass through the prefix then follows.
"""

import torch
from torch import Tensor


class SharedPrefix:
    """The first `length` nodes of a tree, which a pass need not compute. This base class is the empty prefix.

    A layer's entry is its keys and values, as [key or value, node, head, channel].
    """

    length, recording = 0, False

    def entry(self, layer: int) -> Tensor | None:
        return None

    def keep(self, layer: int, entry: Tensor) -> None:
        """Receive a layer's entry. A pass calls this while `recording` is true."""

    def backward(self) -> None:
        """Call it once, after the last micro-batch's backward pass."""


class PrefixRecorder(SharedPrefix):
    """Records each layer's keys and values during the forward pass over the prefix itself."""

    recording = True

    def __init__(self) -> None:
        self.entries: dict[int, Tensor] = {}

    def keep(self, layer: int, entry: Tensor) -> None:
        self.entries.setdefault(layer, entry)  # A layer that is recomputed comes here twice.


class CachedPrefix(SharedPrefix):
    """Gives the recorded keys and values to each micro-batch, and collects their gradients."""

    def __init__(self, recorder: PrefixRecorder) -> None:
        self._attached = [recorder.entries[layer] for layer in sorted(recorder.entries)]
        self._detached = [entry.detach().requires_grad_() for entry in self._attached]
        self.length = self._detached[0].size(1)

    def entry(self, layer: int) -> Tensor:
        return self._detached[layer]

    def backward(self) -> None:
        if self._detached[0].grad is not None:
            torch.autograd.backward(self._attached, [entry.grad for entry in self._detached])

"""A running average of the policy's weights. It is less noisy than the weights after any one step."""

from coadapt.training.compute.lora import Lora

RECENCY = 3
"""A step's share of the average grows as about this power of its number."""


class WeightAverage:
    """Polynomial-decay averaging. It suits a training of any length, as it has no window to choose."""

    def __init__(self, policy: Lora) -> None:
        self._policy, self._average = policy, policy.vector.clone()
        self.tensors = {"average": self._average}

    def add_step(self) -> None:
        self._average.lerp_(self._policy.vector, (RECENCY + 1) / (RECENCY + self._policy.steps))

    def adopt(self) -> None:
        """Make the average the policy's weights."""
        self._policy.vector.copy_(self._average)

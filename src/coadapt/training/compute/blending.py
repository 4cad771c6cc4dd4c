"""Merges the runs of one training, as WARP does."""

import math

from torch import Tensor

from coadapt.models.local.adapter import Factors
from coadapt.models.local.mixing import Sum, blend, stacked
from coadapt.training.compute.lora import Lora
from coadapt.training.settings import Merge


class MergeRounds:
    """WARP's outer loop: train two runs from one start, merge them by SLERP, and step toward the result."""

    def __init__(self, policy: Lora, merge: Merge) -> None:
        self._policy, self._merge = policy, merge
        self._start, self._first = (Lora(policy.adapter, policy.vector.device) for _ in range(2))
        self.tensors = {"rounds.start": self._start.vector, "rounds.first": self._first.vector}

    def after(self, updates: int) -> bool:
        """Whether a run ends with this update. If so, the policy is reset to the start of the next run."""
        runs, within = divmod(updates, self._merge.updates)
        if within:
            return False
        if runs % 2:
            self._first.vector.copy_(self._policy.vector)
        else:
            self._move_start(share=0.5)
        self._restart()
        return True

    def close(self, updates: int) -> bool:
        """Merge the runs of an unfinished round into the policy, each by its share of the round's updates.

        Returns whether there was such a round.
        """
        if not (made := updates % (2 * self._merge.updates)):
            return False
        if made < self._merge.updates:
            self._first.vector.copy_(self._policy.vector)
        self._move_start(share=max(made - self._merge.updates, 0) / made)
        self._restart()
        return True

    def _move_start(self, share: float) -> None:
        for name in self._start.adapter.factors:
            blend(self._start.adapter, name, self._merged(name, share))

    def _restart(self) -> None:
        self._policy.vector.copy_(self._start.vector)
        for moment in self._policy.optimiser.values():
            moment.zero_()

    def _merged(self, name: str, share: float) -> Sum:
        """start + step (d1 sin((1 - share) w) + d2 sin(share w)) / sin(w).

        d1 and d2 are the runs' changes, and w is the angle between them.
        """
        start, runs = self._start.adapter, (self._first.adapter, self._policy.adapter)
        one, two = (stacked(name, [(1.0, run), (-1.0, start)]) for run in runs)
        cosine = _inner(one, two) / math.sqrt(max(_inner(one, one) * _inner(two, two), 1e-30))
        angle = math.acos(min(max(cosine, -0.99), 1 - 1e-12))
        weights = [self._merge.step * math.sin(part * angle) / math.sin(angle) for part in (1 - share, share)]
        return [(1 - sum(weights), start), *zip(weights, runs, strict=True)]


def _inner(one: Factors, two: Factors) -> float:
    products: Tensor = (one.b.T @ two.b) * (one.a @ two.a.T)
    return products.sum().item()

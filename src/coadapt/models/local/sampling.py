"""From logits to a token: softmax(logits / temperature) over the allowed ids, cut to a nucleus if asked."""

import math
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from coadapt.core.errors import RunFailed

Ids = NDArray[np.intp]
Logits = NDArray[np.float32]

_BLOCK = 256
_COLDEST = 1e-30


class Distribution:
    """`logits` belong to `ids`, or to the whole vocabulary. Temperature 0 is greedy, and is scored at 1."""

    def __init__(self, logits: Logits, ids: Ids | None, temperature: float, top_p: float) -> None:
        self._ids, self._greedy = ids, temperature == 0
        self._best = int(logits.argmax())
        self._scores: Logits = logits - logits[self._best]
        if temperature not in (0, 1):
            self._scores /= max(temperature, _COLDEST)
        self._weights = np.exp(self._scores)
        if top_p < 1 and not self._greedy:
            order = np.argsort(-self._weights, kind="stable")
            mass = self._weights[order].cumsum(dtype=np.float64)
            self._weights[order[mass.searchsorted(top_p * mass[-1]) + 1 :]] = 0
        self._log_total = math.log(self._weights.sum())

    def draw(self, uniform: float) -> tuple[int, float]:
        """The token at `uniform` in [0, 1) along the cumulative distribution, and its log-probability."""
        if not math.isfinite(self._log_total):
            raise RunFailed(
                "The model's logits are not numbers. If it is being trained, lower the learning rate."
            )
        if self._greedy:
            return self._entry(self._best)
        # Find the block first: a running sum over the whole vocabulary would cost more than all the rest.
        target = uniform * self._blocks[-1]
        block = int(self._blocks.searchsorted(target, side="right"))
        below = self._blocks[block - 1] if block else 0.0
        inside = self._weights[block * _BLOCK : (block + 1) * _BLOCK].cumsum(dtype=np.float64)
        share = min((target - below) / (self._blocks[block] - below), 1 - 1e-12)
        return self._entry(block * _BLOCK + int(inside.searchsorted(share * inside[-1], side="right")))

    @property
    def scores(self) -> Logits:
        """The logits over the temperature, less their maximum. They are shared, so leave them unchanged."""
        return self._scores

    def top(self, count: int) -> list[tuple[int, float]]:
        """The likeliest tokens and their log-probabilities, best first."""
        count = min(count, int(np.count_nonzero(self._weights)))
        best = np.argpartition(-self._scores, count - 1)[:count]
        return [self._entry(int(index)) for index in best[np.argsort(-self._scores[best])]]

    @cached_property
    def _blocks(self) -> NDArray[np.float64]:
        return np.add.reduceat(self._weights, np.arange(0, len(self._weights), _BLOCK)).cumsum(
            dtype=np.float64
        )

    def _entry(self, index: int) -> tuple[int, float]:
        token = index if self._ids is None else int(self._ids[index])
        return token, float(self._scores[index]) - self._log_total

"""From logits to a token: softmax(logits / temperature) over the allowed ids, cut to a nucleus if asked."""

import math
from ctypes import c_float, c_long, c_void_p
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from coadapt.core.errors import RunFailed
from coadapt.models.local.kernels import Kernels

Ids = NDArray[np.intp]
Logits = NDArray[np.float32]

_BLOCK = 256
_MIN_TEMPERATURE = 1e-30


class Distribution:
    """The distribution of the next token. `logits` are those of `ids`, or of the whole vocabulary.

    Temperature 0 is greedy, and its log-probabilities are computed at temperature 1. A draw first picks a
    block of tokens and then a token in it, because a cumulative sum over the vocabulary would cost more than
    everything else.
    """

    def __init__(
        self,
        logits: Logits,
        ids: Ids | None,
        temperature: float,
        top_p: float,
        kernels: Kernels | None = None,
    ) -> None:
        self._logits, self._ids, self._greedy = logits, ids, temperature == 0
        self._best, self._inverse_temperature = (
            int(logits.argmax()),
            1 / max(temperature or 1, _MIN_TEMPERATURE),
        )
        self._nucleus = 1 if self._greedy else top_p
        if kernels and self._nucleus == 1:
            blocks = _block_weights(kernels, logits, logits[self._best], self._inverse_temperature)
        else:
            blocks = np.add.reduceat(self._weights, np.arange(0, len(logits), _BLOCK))
        self._blocks = blocks.cumsum(dtype=np.float64)
        self._log_total = math.log(self._blocks[-1])

    def draw(self, uniform: float) -> tuple[int, float]:
        """The token at `uniform` in [0, 1) along the cumulative distribution, and its log-probability."""
        if not math.isfinite(self._log_total):
            raise RunFailed(
                "The model's logits are not numbers. If it is being trained, lower the learning rate."
            )
        if self._greedy:
            return self._entry(self._best)
        target = uniform * self._blocks[-1]
        block = int(self._blocks.searchsorted(target, side="right"))
        below, part = self._blocks[block - 1] if block else 0.0, slice(block * _BLOCK, (block + 1) * _BLOCK)
        weights = np.exp(self._scored(part)) if self._nucleus == 1 else self._weights[part]
        inside = weights.cumsum(dtype=np.float64)
        share = min((target - below) / (self._blocks[block] - below), 1 - 1e-12)
        return self._entry(part.start + int(inside.searchsorted(share * inside[-1], side="right")))

    @cached_property
    def scores(self) -> Logits:
        """The logits over the temperature, less their maximum. They are shared, so leave them unchanged."""
        return self._scored(slice(None))

    def top(self, count: int) -> list[tuple[int, float]]:
        """The likeliest tokens and their log-probabilities, best first."""
        count = min(count, int(np.count_nonzero(self._weights)))
        best = np.argpartition(-self.scores, count - 1)[:count]
        return [self._entry(int(index)) for index in best[np.argsort(-self.scores[best])]]

    @cached_property
    def _weights(self) -> Logits:
        weights = np.exp(self.scores)
        if self._nucleus < 1:
            order = np.argsort(-weights, kind="stable")
            mass = weights[order].cumsum(dtype=np.float64)
            weights[order[mass.searchsorted(self._nucleus * mass[-1]) + 1 :]] = 0
        return weights

    def _scored(self, part: slice | int) -> Logits:
        scores: Logits = (self._logits[part] - self._logits[self._best]) * self._inverse_temperature
        return scores

    def _entry(self, index: int) -> tuple[int, float]:
        token = index if self._ids is None else int(self._ids[index])
        return token, float(self._scored(index)) - self._log_total


def _block_weights(kernels: Kernels, logits: Logits, top: float, inverse_temperature: float) -> Logits:
    logits, sums = np.ascontiguousarray(logits, np.float32), np.empty(-(-len(logits) // _BLOCK), np.float32)
    places = c_void_p(logits.ctypes.data), c_void_p(sums.ctypes.data)
    kernels.weigh_blocks(
        *places, c_long(len(logits)), c_long(_BLOCK), c_float(top), c_float(inverse_temperature)
    )
    return sums

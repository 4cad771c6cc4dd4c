"""A reward for replies that cannot be told from an expert's."""

import zlib
from collections.abc import Sequence
from itertools import pairwise
from typing import Self

import numpy as np
from pydantic import Field, FiniteFloat

from coadapt.core.embedding import Vectors
from coadapt.labelling.preference import sigmoid
from coadapt.training.slots import Attempt, Group, Reward

BUCKETS, STEPS = 512, 10


class Discriminator(Reward):
    """Adds the chance that a discriminator takes the attempt for a given one, after UniAPL.

        r += weight * sigmoid(w . x)

    x counts the attempt's tokens and pairs of tokens. In each update, w takes ten steps of logistic
    regression toward telling the references that the revision `demonstrate` adds from the policy's samples.

    Example:
        ```toml
        [train]
        method = "uniapl"
        rewards = [{ use = "discriminator", weight = 0.2 }]
        ```
    """

    weight: FiniteFloat = Field(default=0.5, gt=0)
    """The most that is added."""
    learned: tuple[float, ...] = Field(default=(), repr=False)
    """The weights w. Training fills this in."""

    def fit(self, groups: Sequence[Group]) -> Self:
        attempts = [attempt for group in groups for attempt in group]
        given, own = (np.array([_features(a) for a in attempts if a.shown == side]) for side in (True, False))
        if not (len(given) and len(own)):
            return self
        w = np.array(self.learned or [0.0] * BUCKETS)
        for _ in range(STEPS):
            w += sigmoid(-given @ w) @ given / len(given) - sigmoid(own @ w) @ own / len(own)
        return self.but(learned=tuple(w.tolist()))

    def __call__(self, group: Group) -> list[float]:
        w = np.array(self.learned or [0.0] * BUCKETS)
        return [a.reward + self.weight * float(sigmoid(_features(a) @ w)) for a in group]


def _features(attempt: Attempt) -> Vectors:
    tokens = [token for turn in attempt.turns for token in turn.reply]
    hashes = [zlib.crc32(repr(gram).encode()) % BUCKETS for gram in (*tokens, *pairwise(tokens))]
    counts = np.bincount(hashes, minlength=BUCKETS)
    return np.asarray(counts / np.linalg.norm(counts))

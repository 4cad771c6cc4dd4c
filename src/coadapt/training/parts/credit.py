"""Parts that move credit among tokens. A is the advantage so far, and H the entropy."""

import math
from statistics import fmean, pvariance
from typing import Literal, Self

import numpy as np
from pydantic import Field, FiniteFloat

from coadapt.training.batch import given
from coadapt.training.parts.numbers import EPSILON, generalised, is_flat, standardised
from coadapt.training.parts.penalties import Controlled
from coadapt.training.slots import Batch, Credit


class LastToken(Credit):
    """Pay A on an episode's last token alone. That makes token rewards, for `gae`."""

    def __call__(self, batch: Batch) -> Batch:
        is_last = batch.mask & (batch.mask.cumsum(1) == batch.mask.sum(1, keepdim=True))
        return batch.but(advantage=batch.advantage * is_last)


class KLReward(Controlled, Credit):
    """Add beta log(ref / pi) to the reward of each token."""

    def __call__(self, batch: Batch) -> Batch:
        return batch.but(advantage=batch.advantage - self.beta * batch.drift)


class GAE(Credit):
    """A_t = d_t + gamma decay A_t+1, where d_t = r_t + gamma V_t+1 - V_t. The critic learns A_t + V_t.

    A step is a token that the model chose, or a whole turn, whose value is that of its first state.
    """

    uses_values = True

    gamma: float = Field(default=1.0, gt=0, le=1)
    decay: float = Field(default=0.95, ge=0, le=1)
    level: Literal["token", "turn"] = "token"

    def __call__(self, batch: Batch) -> Batch:
        value, reward, starts = given(batch.value, "uses_values"), batch.advantage, batch.mask
        if self.level == "turn":
            turn = given(batch.turn, "turn").where(batch.mask, -1).cummax(1).values
            starts = turn.diff(dim=1, prepend=turn.new_full((len(turn), 1), -1)) > 0
            reward = batch.turn_total(reward)
        advantage = value.new_zeros(value.shape)
        for row, steps in enumerate(starts):
            found = generalised(
                reward[row, steps].tolist(), value[row, steps].tolist(), self.gamma, self.decay
            )
            advantage[row, steps] = value.new_tensor(found)
        target = (advantage + value).where(starts, math.nan)
        return batch.but(
            advantage=batch.turn_total(advantage) if self.level == "turn" else advantage, target=target
        )


class Whiten(Credit):
    """(A - mean) / (deviation + 1e-4), over every token of the update."""

    def __call__(self, batch: Batch) -> Batch:
        whitened = batch.advantage.new_tensor(standardised(batch.advantage[batch.mask].tolist()))
        return batch.but(advantage=batch.advantage.masked_scatter(batch.mask, whitened))


class LeaveOneOut(Credit):
    """R less the mean R of the rest of the group, where R = A - beta log(pi / ref) of the whole episode."""

    compares = uses_reference = True

    beta: FiniteFloat = Field(default=0.05, ge=0)

    def __call__(self, batch: Batch) -> Batch:
        # A mean would round equal rewards apart, where the episodes differ in length.
        reward = batch.advantage.where(batch.mask, -math.inf).amax(1, keepdim=True)
        returns = reward - self.beta * batch.total(batch.drift)
        for rows in batch.groups:
            gaps = standardised(returns[rows, 0].tolist(), scale=False)
            returns[rows, 0] = returns.new_tensor(gaps) * len(rows) / max(len(rows) - 1, 1)
        return batch.but(advantage=returns * batch.mask)


class Confidence(Credit):
    """A over the episode's mean H, relative to the mean of that in the update."""

    def __call__(self, batch: Batch) -> Batch:
        entropy = batch.mean(batch.entropy).clamp(min=EPSILON)
        return batch.but(advantage=batch.advantage * entropy.mean() / entropy)


class EntropyRanking(Credit):
    """In a group of equal failures, A is `weight` times the share of the others that one beats, centred.

    One beats another if its H is lower over all, and higher over its top share `peak` of tokens.
    """

    weight: FiniteFloat = Field(default=0.5, gt=0)
    peak: float = Field(default=0.2, gt=0, lt=1)

    def __call__(self, batch: Batch) -> Batch:
        advantage = batch.advantage.clone()
        for rows in batch.groups:
            rewards = [batch.attempts[row].reward for row in rows]
            if len(rows) > 1 and is_flat(rewards) and rewards[0] < 1:
                shapes = [self._shape(batch.entropy[row, batch.mask[row]].tolist()) for row in rows]
                wins = [sum(top > peak and mean < whole for peak, whole in shapes) for top, mean in shapes]
                ranks = standardised([self.weight * won / (len(rows) - 1) for won in wins], scale=False)
                advantage[rows] = advantage.new_tensor(ranks)[:, None] * batch.mask[rows]
        return batch.but(advantage=advantage)

    def _shape(self, entropies: list[float]) -> tuple[float, float]:
        return fmean(sorted(entropies)[-math.ceil(self.peak * len(entropies)) :]), fmean(entropies)


class EntropyControl(Credit):
    """Multiply by `factor` the positive A of a group with low mean H, and the negative A of one with high.

    Low and high are the `tail` at each end of the last `window` groups.
    """

    factor: float = Field(default=0.5, ge=0, lt=1)
    tail: float = Field(default=0.2, gt=0, lt=0.5)
    window: int = Field(default=256, ge=1)
    seen: tuple[float, ...] = Field(default=(), repr=False)

    def __call__(self, batch: Batch) -> Batch:
        entropies, advantage = self._entropies(batch), batch.advantage.clone()
        low, high = np.quantile([*self.seen, *entropies], [self.tail, 1 - self.tail]).tolist()
        for rows, entropy in zip(batch.groups, entropies, strict=True):
            shrunk = advantage[rows] * ((entropy < low) - (entropy > high)) > 0
            advantage[rows] = advantage[rows].where(~shrunk, self.factor * advantage[rows])
        return batch.but(advantage=advantage)

    def adapt(self, batch: Batch) -> Self:
        return self.but(seen=(*self.seen, *self._entropies(batch))[-self.window :])

    @staticmethod
    def _entropies(batch: Batch) -> list[float]:
        return [batch.mean(batch.entropy)[rows].mean().item() for rows in batch.groups]


class DownSample(Credit):
    """Keep the share `episodes` of each group whose A varies most, then the top share `tokens` by |A| H.

    Each update closes `widen` of the gap between those shares and 1.
    """

    episodes: float = Field(default=0.5, gt=0, le=1)
    tokens: float = Field(default=0.2, gt=0, le=1)
    widen: float = Field(default=0.02, ge=0, le=1)

    def __call__(self, batch: Batch) -> Batch:
        kept, scores = batch.mask.clone(), batch.mean(batch.advantage)[:, 0].tolist()
        for rows in batch.groups:
            order = sorted(rows, key=lambda row: scores[row])
            dropped = max(len(rows) - max(math.ceil(self.episodes * len(rows)), 2), 0)
            # The subset that varies most is always some of the lowest with some of the highest.
            options = [order[:cut] + order[cut + dropped :] for cut in range(len(rows) - dropped + 1)]
            best = max(options, key=lambda option: pvariance([scores[row] for row in option]))
            kept[[row for row in rows if row not in best]] = False
        worth = batch.advantage.abs() * batch.entropy
        least = worth[kept].topk(math.ceil(self.tokens * int(kept.sum()))).values[-1]
        return batch.but(advantage=batch.advantage * (kept & (worth >= least * (1 - EPSILON))))

    def adapt(self, batch: Batch) -> Self:
        episodes, tokens = (share + self.widen * (1 - share) for share in (self.episodes, self.tokens))
        return self.but(episodes=episodes, tokens=tokens)

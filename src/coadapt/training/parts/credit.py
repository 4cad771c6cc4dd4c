"""Parts for the `credit` slot that work on single tokens.

In the equations, A is a token's advantage so far, and H is the entropy of the policy at that token.
"""

import math
from bisect import bisect_right
from statistics import fmean, pvariance
from typing import Literal, Self

import numpy as np
from pydantic import Field, FiniteFloat

from coadapt.training.batch import is_stepped, required
from coadapt.training.parts.numbers import EPSILON, generalised_advantages, is_flat, standardised
from coadapt.training.parts.penalties import AdaptiveKL
from coadapt.training.slots import Batch, Credit


class LastToken(Credit):
    """Puts an episode's advantage on its last token, and 0 on all the others.

    This turns an episode's reward into the token rewards that `gae` expects. In a stepped environment, each
    turn's own reward moves from there to the last token of that turn.

    Example:
        ```toml
        [train]
        method = "gae"
        credit = ["last_token", "gae", "whiten"]
        ```
    """

    def __call__(self, batch: Batch) -> Batch:
        is_last = batch.mask & (batch.mask.cumsum(1) == batch.mask.sum(1, keepdim=True))
        advantage = batch.advantage * is_last
        for row, attempt in enumerate(batch.attempts):
            if not (is_stepped(attempt.episode) and (columns := batch.mask[row].nonzero()[:, 0].tolist())):
                continue
            turns = required(batch.turn, "turn")[row, columns].tolist()
            advantage[row, columns[-1]] -= attempt.reward
            for turn, reward in enumerate(attempt.turn_rewards):
                # A grammar may have forced a whole turn. The last choice before it then earned its reward.
                advantage[row, columns[max(bisect_right(turns, turn) - 1, 0)]] += reward
        return batch.but(advantage=advantage)


class KLReward(AdaptiveKL, Credit):
    """Subtracts a KL penalty from the reward of each token, as PPO for language models does.

        A -= beta * log(pi / ref)

    Example:
        ```toml
        [train]
        method = "ppo"
        credit = ["last_token", { use = "kl_reward", beta = 0.02 }, "gae", "whiten"]
        ```
    """

    def __call__(self, batch: Batch) -> Batch:
        return batch.but(advantage=batch.advantage - self.beta * batch.drift)


class GAE(Credit):
    """Generalised advantage estimation, with a critic that is trained alongside the policy.

        d[t] = r[t] + gamma * V[t+1] - V[t]
        A[t] = d[t] + gamma * decay * A[t+1]

    The rewards r are the advantages that the earlier parts left, so put `last_token` before this part. The
    critic V is trained toward `A[t] + V[t]`. Where an episode was paused, V after it is taken to be
    its last, and the critic learns nothing from it.

    Example:
        ```toml
        [train]
        method = "gae"
        credit = ["last_token", { use = "gae", decay = 0.9 }, "whiten"]
        ```
    """

    uses_values = True

    gamma: float = Field(default=1.0, gt=0, le=1)
    """The discount for each time step."""
    decay: float = Field(default=0.95, ge=0, le=1)
    """GAE's lambda. At 0 an advantage looks one step ahead, and at 1 to the end of the episode."""
    level: Literal["token", "turn"] = "token"
    """Whether a time step is a token that the model chose, or a whole turn.

    The value of a turn is that of its first state.
    """

    def __call__(self, batch: Batch) -> Batch:
        value, reward, starts = required(batch.value, "uses_values"), batch.advantage, batch.mask
        if self.level == "turn":
            turn = required(batch.turn, "turn").where(batch.mask, -1).cummax(1).values
            starts = turn.diff(dim=1, prepend=turn.new_full((len(turn), 1), -1)) > 0
            reward = batch.turn_total(reward)
        advantage = value.new_zeros(value.shape)
        paused = starts.new_tensor([[attempt.episode.stop == "paused"] for attempt in batch.attempts])
        for row, steps in enumerate(starts):
            values = value[row, steps].tolist()
            after = values[-1] if paused[row] else 0.0
            found = generalised_advantages(reward[row, steps].tolist(), values, self.gamma, self.decay, after)
            advantage[row, steps] = value.new_tensor(found)
        target = (advantage + value).where(starts & ~paused, math.nan)
        return batch.but(
            advantage=batch.turn_total(advantage) if self.level == "turn" else advantage, target=target
        )


class Whiten(Credit):
    """Standardises the advantages over all the tokens of the update.

        A = (A - mean) / (deviation + 1e-4)

    Example:
        ```toml
        [train]
        method = "gae"
        credit = ["last_token", "gae", "whiten"]
        ```
    """

    def __call__(self, batch: Batch) -> Batch:
        whitened = batch.advantage.new_tensor(standardised(batch.advantage[batch.mask].tolist()))
        return batch.but(advantage=batch.advantage.masked_scatter(batch.mask, whitened))


class LeaveOneOut(Credit):
    """REINFORCE leave-one-out (RLOO): the baseline of an episode is the mean return of the rest of its group.

        R = A - beta * log(pi / ref)
        A = R - mean(R of the other episodes)

    The log-ratio is summed over the whole episode.

    Example:
        ```toml
        [train]
        method = "rloo"
        credit = [{ use = "leave_one_out", beta = 0.02 }]
        ```
    """

    compares = uses_reference = True

    beta: FiniteFloat = Field(default=0.05, ge=0)
    """The weight of the KL penalty in the return."""

    def __call__(self, batch: Batch) -> Batch:
        # The maximum is exact. A mean would round equal rewards differently in episodes of unequal length.
        reward = batch.advantage.where(batch.mask, -math.inf).amax(1, keepdim=True)
        returns = reward - self.beta * batch.total(batch.drift)
        for rows in batch.groups:
            gaps = standardised(returns[rows, 0].tolist(), scale=False)
            returns[rows, 0] = returns.new_tensor(gaps) * len(rows) / max(len(rows) - 1, 1)
        return batch.but(advantage=returns * batch.mask)


class Confidence(Credit):
    """Scales advantages up in episodes where the policy was confident, and down where it was not.

        A *= mean(H) / H

    H is an episode's mean entropy per token, and `mean(H)` is its mean over the episodes of the update.

    Example:
        ```toml
        [train]
        method = "grpo"
        credit = ["confidence"]
        ```
    """

    def __call__(self, batch: Batch) -> Batch:
        entropy = batch.mean(batch.entropy).clamp(min=EPSILON)
        return batch.but(advantage=batch.advantage * entropy.mean() / entropy)


class EntropyRanking(Credit):
    """Ranks the episodes of a group by entropy, where all of them failed with the same reward.

    One episode beats another if its mean entropy is lower over all tokens, and higher over its most uncertain
    tokens. Its advantage is `weight` times the share of the others that it beats, minus the group's mean of
    that. Other groups keep their advantages.

    Example:
        ```toml
        [train]
        method = "grpo"
        credit = [{ use = "entropy_ranking", weight = 0.25 }]
        ```
    """

    weight: FiniteFloat = Field(default=0.5, gt=0)
    """The scale of the advantages that the ranking gives."""
    peak: float = Field(default=0.2, gt=0, lt=1)
    """The share of an episode's tokens that count as its most uncertain."""

    def __call__(self, batch: Batch) -> Batch:
        advantage = batch.advantage.clone()
        for rows in batch.groups:
            rewards = [batch.attempts[row].reward for row in rows]
            if len(rows) > 1 and is_flat(rewards) and rewards[0] < 1:
                summaries = [
                    self._peak_and_mean(batch.entropy[row, batch.mask[row]].tolist()) for row in rows
                ]
                wins = [
                    sum(top > peak and mean < whole for peak, whole in summaries) for top, mean in summaries
                ]
                ranks = standardised([self.weight * won / (len(rows) - 1) for won in wins], scale=False)
                advantage[rows] = advantage.new_tensor(ranks)[:, None] * batch.mask[rows]
        return batch.but(advantage=advantage)

    def _peak_and_mean(self, entropies: list[float]) -> tuple[float, float]:
        return fmean(sorted(entropies)[-math.ceil(self.peak * len(entropies)) :]), fmean(entropies)


class EntropyControl(Credit):
    """Shrinks the advantages that would push a group's entropy further toward an extreme.

    In a group with low mean entropy, the positive advantages are multiplied by `factor`. In a group with high
    mean entropy, the negative ones are.

    Example:
        ```toml
        [train]
        method = "grpo"
        credit = [{ use = "entropy_control", factor = 0.25 }]
        ```
    """

    factor: float = Field(default=0.5, ge=0, lt=1)
    """What those advantages are multiplied by."""
    tail: float = Field(default=0.2, gt=0, lt=0.5)
    """The share of groups, at each end, whose entropy counts as low or as high."""
    window: int = Field(default=256, ge=1)
    """The number of groups from earlier updates that help to set the two thresholds."""
    seen: tuple[float, ...] = Field(default=(), repr=False)
    """The mean entropies of those earlier groups. Training fills this in."""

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
    """Trains on only the most informative episodes and tokens, and on more of them as training goes on.

    From each group it keeps the subset of episodes whose advantages vary most. Of all their tokens, it keeps
    those with the largest product of absolute advantage and entropy. The others get an advantage of 0.

    Example:
        ```toml
        [train]
        method = "grpo"
        credit = [{ use = "down_sample", episodes = 0.5, tokens = 0.3 }]
        ```
    """

    episodes: float = Field(default=0.5, gt=0, le=1)
    """The share of each group's episodes that is kept at first. At least two episodes are kept."""
    tokens: float = Field(default=0.2, gt=0, le=1)
    """The share of the remaining tokens that is kept at first."""
    widen: float = Field(default=0.02, ge=0, le=1)
    """After each update, both shares move this fraction of the way to 1."""

    def __call__(self, batch: Batch) -> Batch:
        kept, scores = batch.mask.clone(), batch.mean(batch.advantage)[:, 0].tolist()
        for rows in batch.groups:
            order = sorted(rows, key=lambda row: scores[row])
            dropped = max(len(rows) - max(math.ceil(self.episodes * len(rows)), 2), 0)
            # The subset that varies most is always some of the lowest with some of the highest.
            options = [order[:cut] + order[cut + dropped :] for cut in range(len(rows) - dropped + 1)]
            best = max(options, key=lambda option: pvariance([scores[row] for row in option]))
            kept[[row for row in rows if row not in best]] = False
        importance = batch.advantage.abs() * batch.entropy
        least = importance[kept].topk(math.ceil(self.tokens * int(kept.sum()))).values[-1]
        return batch.but(advantage=batch.advantage * (kept & (importance >= least * (1 - EPSILON))))

    def adapt(self, batch: Batch) -> Self:
        episodes, tokens = (share + self.widen * (1 - share) for share in (self.episodes, self.tokens))
        return self.but(episodes=episodes, tokens=tokens)

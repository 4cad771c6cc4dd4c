"""Parts for the `keep` slot, which chooses the tasks and attempts that are learned from."""

import math
from collections.abc import Sequence
from dataclasses import replace
from random import Random
from statistics import fmean

from pydantic import Field, FiniteFloat

from coadapt.training.parts.numbers import is_flat
from coadapt.training.slots import Attempt, Filter, Group

ELITE_SHARE = 0.25


class MixedRewards(Filter):
    """Drops a group whose rewards are all equal, since it says nothing about which attempt is better.

    Example:
        ```toml
        [train]
        method = "grpo"
        keep = [{ use = "mixed_rewards", refill = true }]
        ```
    """

    compares = True

    def __call__(self, group: Group) -> Group:
        return () if is_flat([attempt.reward for attempt in group]) else group


class Successes(Filter):
    """Keeps the attempts whose reward reaches a threshold and that broke no rule.

    Under a graded score, no episode may ever reach the top of the range. So unless `threshold` is changed, a
    task with no success keeps its best attempt, if that is better than another of its attempts. A task's only
    attempt is kept if it is among the best quarter of the update and above the update's mean, as in the
    cross-entropy method. An episode with the lowest score is never kept in this way.

    Example:
        ```toml
        [train]
        keep = [{ use = "successes", threshold = 0.8 }]
        ```
    """

    threshold: FiniteFloat = 1.0
    """The lowest reward that counts as a success."""

    def __call__(self, group: Group) -> Group:
        return self._successes(group) or self._best(group, [attempt.reward for attempt in group])

    def across(self, groups: Sequence[Group]) -> list[Group]:
        rewards = [attempt.reward for group in groups for attempt in group]
        return [self(group) or (self._best(group, rewards) if len(group) == 1 else ()) for group in groups]

    def _successes(self, group: Group) -> Group:
        reached = (
            a for a in group if a.reward >= self.threshold or (self.threshold == 1 and a.is_demonstration)
        )
        return [attempt for attempt in reached if not attempt.episode.violations]

    def _best(self, group: Group, rivals: Sequence[float]) -> Group:
        """The best of `group`, if its score is graded and it stands out among the rewards `rivals`."""
        if self.threshold != 1 or is_flat(rivals):
            return ()
        elite = sorted(rivals)[-math.ceil(ELITE_SHARE * len(rivals))]
        bar = max(elite, fmean(rivals), *(attempt.reward for attempt in group))
        return [a for a in group if a.reward >= bar and 0 < (a.episode.value or 0) < 1]


class Distinct(Filter):
    """Removes duplicates: of the attempts that have exactly the same tokens, one is kept.

    Example:
        ```toml
        [train]
        keep = ["successes", "distinct"]
        ```
    """

    def __call__(self, group: Group) -> Group:
        return _distinct(group)


class Unmastered(Filter):
    """Drops a group from which the model has nothing left to learn.

    That is a group in which every attempt is the model's own sample and succeeded, and the distinct attempts
    together had at least `probability` of being sampled. The sum of their probabilities is a lower bound on
    the chance of success, and costs no forward pass.

    Example:
        ```toml
        [train]
        keep = [{ use = "unmastered", probability = 0.9 }, "successes"]
        ```
    """

    threshold: FiniteFloat = 1.0
    """The lowest reward that counts as a success."""
    probability: float = Field(default=0.8, ge=0, le=1)
    """The total probability of the successful attempts at which a task counts as mastered."""

    def __call__(self, group: Group) -> Group:
        if any(a.reward < self.threshold or a.shown for a in group):
            return group
        chance = sum(math.exp(sum(sum(turn.logp_sampled) for turn in a.turns)) for a in _distinct(group))
        return () if chance >= self.probability else group


class Unsolved(Filter):
    """Drops a task that the starting weights solved in every sample.

    To find out, each task is also sampled once with the starting weights, which costs one more group.

    Example:
        ```toml
        [train]
        method = "grpo"
        keep = ["unsolved"]
        ```
    """

    uses_baseline = True

    def __call__(self, group: Group) -> Group:
        return () if all(attempt.reward >= 1 for attempt in group[0].baseline) else group


class BestAndWorst(Filter):
    """Makes a preference pair of the best attempt that broke no rule and the worst attempt.

    A group in which those two have the same reward is dropped. A loss on pairs needs this as its last filter.

    Example:
        ```toml
        [train]
        method = "dpo"
        keep = [{ use = "best_and_worst", refill = true }]
        ```
    """

    compares = pairs = True

    def __call__(self, group: Group) -> Group:
        worst = min(group, key=lambda attempt: attempt.reward)
        best = max((a for a in group if not a.episode.violations), key=lambda a: a.reward, default=worst)
        return () if is_flat([best.reward, worst.reward]) else (best, worst)


class Hindsight(Filter):
    """Relabels a failure as a success at following another instruction, which is added to its prompt.

    Every attempt gets a reward of 1. One that had already succeeded keeps its own prompt.

    Example:
        ```toml
        [train]
        method = "rft"
        keep = [{ use = "hindsight", instruction = "Make a mistake." }, "distinct"]
        ```
    """

    instruction: str = Field(default="Give a wrong answer.", min_length=1)
    """The text that is added to the system prompt of a failed attempt."""

    def __call__(self, group: Group) -> Group:
        return [replace(a, reward=1.0, instruction="" if a.reward >= 1 else self.instruction) for a in group]


class Learnable(Filter):
    """Skips a task that is nearly always or nearly never solved, before any episode is run for it.

    The success rate is estimated from the task's earlier groups, as the posterior mean under a Beta(1, 1)
    prior.

    Example:
        ```toml
        [train]
        method = "grpo"
        keep = [{ use = "learnable", margin = 0.2 }]
        ```
    """

    margin: float = Field(default=0.1, gt=0, lt=0.5)
    """A task is skipped if its estimated success rate is within this distance of 0 or 1."""
    decay: float = Field(default=0.8, gt=0, le=1)
    """The factor by which the earlier counts of a task shrink with each new group."""
    explore: float = Field(default=0.1, ge=0, le=1)
    """The probability that a task which would be skipped is sampled anyway."""

    def wants(self, past: Sequence[Sequence[float]], generator: Random) -> bool:
        won = tried = 0.0
        for scores in past:
            won = self.decay * won + sum(min(max(score, 0.0), 1.0) for score in scores)
            tried = self.decay * tried + len(scores)
        return self.margin < (won + 1) / (tried + 2) < 1 - self.margin or generator.random() < self.explore

    def __call__(self, group: Group) -> Group:
        return group


def _distinct(group: Group) -> list[Attempt]:
    return list({tuple((turn.prompt, turn.reply) for turn in a.turns): a for a in group}.values())

"""Parts for the `keep` slot, which chooses the tasks and attempts that are learned from."""

import math
from collections.abc import Sequence
from dataclasses import replace
from random import Random

from pydantic import Field, FiniteFloat

from coadapt.training.parts.numbers import is_flat
from coadapt.training.slots import Attempt, Filter, Group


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

    Example:
        ```toml
        [train]
        keep = [{ use = "successes", threshold = 0.8 }]
        ```
    """

    threshold: FiniteFloat = 1.0
    """The lowest reward that counts as a success."""

    def __call__(self, group: Group) -> Group:
        return [a for a in group if a.reward >= self.threshold and not a.episode.violations]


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
        method = "hir"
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

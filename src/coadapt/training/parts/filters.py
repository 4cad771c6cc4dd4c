"""Parts that choose which tasks and attempts are learned from."""

import math
from collections.abc import Sequence
from dataclasses import replace
from random import Random

from pydantic import Field, FiniteFloat

from coadapt.training.parts.numbers import is_flat
from coadapt.training.slots import Attempt, Filter, Group


class MixedRewards(Filter):
    """Drop a group whose rewards are all equal."""

    compares = True

    def __call__(self, group: Group) -> Group:
        return () if is_flat([attempt.reward for attempt in group]) else group


class Successes(Filter):
    """Keep the attempts whose reward reaches `threshold` and that broke no rule."""

    threshold: FiniteFloat = 1.0

    def __call__(self, group: Group) -> Group:
        return [a for a in group if a.reward >= self.threshold and not a.episode.violations]


class Distinct(Filter):
    """Keep one of each set of attempts that have the same tokens."""

    def __call__(self, group: Group) -> Group:
        return _distinct(group)


class Unmastered(Filter):
    """Drop a group that the model has nothing left to learn from.

    That is one in which every attempt succeeded, and the distinct ones together had at least `probability`
    of being sampled. Their sum is a lower bound on the chance of success, and costs no forward pass.
    """

    threshold: FiniteFloat = 1.0
    probability: float = Field(default=0.8, ge=0, le=1)

    def __call__(self, group: Group) -> Group:
        if any(a.reward < self.threshold or a.shown for a in group):
            return group
        chance = sum(math.exp(sum(sum(turn.logp_sampled) for turn in a.turns)) for a in _distinct(group))
        return () if chance >= self.probability else group


class Unsolved(Filter):
    """Drop a task that the starting weights solved every time."""

    uses_baseline = True

    def __call__(self, group: Group) -> Group:
        return () if all(attempt.reward >= 1 for attempt in group[0].baseline) else group


class BestAndWorst(Filter):
    """Pair the best attempt that broke no rule with the worst, if that is worse."""

    compares = pairs = True

    def __call__(self, group: Group) -> Group:
        worst = min(group, key=lambda attempt: attempt.reward)
        best = max((a for a in group if not a.episode.violations), key=lambda a: a.reward, default=worst)
        return () if is_flat([best.reward, worst.reward]) else (best, worst)


class Hindsight(Filter):
    """Count a failure as a success at following `instruction`, which is added to its prompt."""

    instruction: str = Field(default="Give a wrong answer.", min_length=1)

    def __call__(self, group: Group) -> Group:
        return [replace(a, reward=1.0, instruction="" if a.reward >= 1 else self.instruction) for a in group]


class Learnable(Filter):
    """Skip, before any rollout, a task whose success rate is within `margin` of 0 or 1.

    The rate is the mean of a Beta(1, 1) posterior whose counts fade by `decay` with each new group. A share
    `explore` of such tasks is rolled out all the same.
    """

    margin: float = Field(default=0.1, gt=0, lt=0.5)
    decay: float = Field(default=0.8, gt=0, le=1)
    explore: float = Field(default=0.1, ge=0, le=1)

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

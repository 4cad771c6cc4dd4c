"""Parts for the `advantage` slot, which gives each attempt one advantage.

In the equations, r is an attempt's reward, and the mean and the deviation are those of its group.
"""

from statistics import fmean, median, stdev

from pydantic import Field, FiniteFloat

from coadapt.training.parts.numbers import EPSILON, is_flat, standardised
from coadapt.training.slots import Advantage, Attempt, Group


class GroupRelative(Advantage):
    """GRPO's advantage: the reward, standardised among the attempts at the same task.

        A = (r - mean) / (deviation + 1e-4)

    Example:
        ```toml
        [train]
        method = "grpo"
        advantage = { use = "group", scale = false }
        ```
    """

    compares = True

    scale: bool = True
    """Whether to divide by the group's standard deviation."""

    def __call__(self, group: Group) -> list[float]:
        return standardised(_rewards(group), self.scale)


class Constant(Advantage):
    """Gives an advantage of 1 to every attempt that the filters kept, so that the model imitates them.

    Example:
        ```toml
        [train]
        keep = ["successes"]
        advantage = "constant"
        ```
    """

    imitates = True

    def __call__(self, group: Group) -> list[float]:
        return [1.0] * len(group)


class Raw(Advantage):
    """Uses the reward itself as the advantage, for a recipe whose `credit` or loss supplies the baseline.

    Example:
        ```toml
        [train]
        method = "rloo"
        advantage = "raw"
        ```
    """

    def __call__(self, group: Group) -> list[float]:
        return _rewards(group)


class Winners(Advantage):
    """Learns only from the attempts that beat the mean reward of their group.

        A = max(r - mean, 0)

    Example:
        ```toml
        [train]
        method = "grpo"
        advantage = "winners"
        ```
    """

    compares = True

    def __call__(self, group: Group) -> list[float]:
        return [max(advantage, 0.0) for advantage in standardised(_rewards(group), scale=False)]


class Median(Advantage):
    """Standardises rewards by the group's median, which an outlier in a small group moves less than the mean.

        A = (r - median) / (MAD + 1e-4)

    MAD is the median absolute deviation. Where it is 0, the division is left out.

    Example:
        ```toml
        [train]
        method = "grpo"
        advantage = "median"
        ```
    """

    compares = True

    def __call__(self, group: Group) -> list[float]:
        middle = median(_rewards(group))
        gaps = [0.0 if is_flat([reward, middle]) else reward - middle for reward in _rewards(group)]
        spread = median(map(abs, gaps))
        return [gap / (spread + EPSILON) if spread else gap for gap in gaps]


class Objectives(Advantage):
    """Combines several parts of the score into one advantage.

        A = sum_k w_k (r_k - mean_k) / (sum_k |w_k| deviation_k + 1e-4)

    `r_k` is part k of the attempt's score. Its mean and deviation are taken over the group.

    Example:
        ```toml
        [train]
        method = "grpo"
        advantage = { use = "objectives", weights = { correct = 1.0, brief = 0.5 } }
        ```
    """

    compares = True

    weights: dict[str, FiniteFloat] = Field(min_length=1)
    """The weight of each part of the score, by the name that the scorer gives it."""

    def __call__(self, group: Group) -> list[float]:
        columns = [[weight * a.part(name) for a in group] for name, weight in self.weights.items()]
        spread = sum(stdev(column) for column in columns if not is_flat(column)) + EPSILON
        totals = [sum(row) for row in zip(*columns, strict=True)]
        return [gap / spread for gap in standardised(totals, scale=False)]


class Certainty(Advantage):
    """Blends two ways of scaling the advantage, by how certain the outcome of the task is, as in MAPO.

        A = (1 - w) * (r - mean) / deviation + w * (r - mean) / |mean|
        w = 1 - 4 * p * (1 - p)

    p is the group's success rate. Both denominators have 1e-4 added.

    Example:
        ```toml
        [train]
        method = "grpo"
        advantage = "certainty"
        ```
    """

    compares = True

    def __call__(self, group: Group) -> list[float]:
        rewards = _rewards(group)
        p, mean = fmean(reward >= 1 for reward in rewards), abs(fmean(rewards)) + EPSILON
        w = 1 - 4 * p * (1 - p)
        both = zip(standardised(rewards), standardised(rewards, scale=False), strict=True)
        return [(1 - w) * score + w * gap / mean for score, gap in both]


class Fixed(Advantage):
    """Uses a fixed baseline: the mean reward that the starting weights earn on the task.

        A = r - mean(r of the starting weights)

    Each task is also sampled once with the starting weights, which costs one more group.

    Example:
        ```toml
        [train]
        method = "grpo"
        advantage = "fixed"
        ```
    """

    uses_baseline = True

    def __call__(self, group: Group) -> list[float]:
        mean = fmean(_rewards(group[0].baseline))
        return [0.0 if is_flat([reward, mean]) else reward - mean for reward in _rewards(group)]


class EarlyTools(Advantage):
    """The `group` advantage, with a bonus for the successes that call a tool early.

        A += clip(weight * (mean(t) - t) / mean(length), -limit * |A|, limit * |A|)

    t is the number of reply tokens up to the end of the first reply that calls a tool. Both means are over
    the group's successes that call one, and no other attempt gets a bonus.

    Example:
        ```toml
        [train]
        method = "grpo"
        advantage = { use = "early_tools", weight = 1.0 }
        ```
    """

    compares = True

    weight: FiniteFloat = 2.0
    """The scale of the bonus. A negative value favours late calls."""
    limit: float = Field(default=0.7, gt=0, lt=1)
    """The largest bonus, as a share of the advantage's size. The bonus thus never changes its sign."""

    def __call__(self, group: Group) -> list[float]:
        advantages = standardised(_rewards(group))
        waits = {
            row: wait for row, a in enumerate(group) if a.reward >= 1 and (wait := _tokens_until_call(a))
        }
        for row, wait in waits.items():
            bonus = self.weight * (fmean(waits.values()) - wait) / fmean(group[r].length for r in waits)
            bound = self.limit * abs(advantages[row])
            advantages[row] += min(max(bonus, -bound), bound)
        return advantages


class Routed(Advantage):
    """Imitates the successes that a revision adds, and uses the `group` advantage for all else.

    A successful episode that the policy did not sample, and that is a group of its own, gets an advantage of
    1.

    Example:
        ```toml
        [train]
        method = "grpo"
        revise = ["harvest"]
        advantage = "routed"
        loss = "likelihood"
        ```
    """

    def __call__(self, group: Group) -> list[float]:
        shown = len(group) == 1 and (group[0].is_demonstration or (group[0].reward >= 1 and group[0].shown))
        return [1.0] if shown else standardised(_rewards(group))


class Hybrid(Routed):
    """Imitates a task's reference where no sample succeeded, and uses the `group` advantage elsewhere.

    The reference replaces the failed group and gets an advantage of 1, so the tasks need references.

    Example:
        ```toml
        [train]
        method = "grpo"
        advantage = "hybrid"
        loss = "likelihood"
        ```
    """

    imitates = needs_demonstrations = True


def _rewards(group: Group) -> list[float]:
    return [attempt.reward for attempt in group]


def _tokens_until_call(attempt: Attempt) -> int:
    """The reply tokens up to the end of the first reply that calls a tool, or 0 if none does."""
    tokens = 0
    for turn, step in zip(attempt.turns, attempt.steps, strict=True):
        tokens += len(turn.reply)
        if step.reply.message.calls:
            return tokens
    return 0

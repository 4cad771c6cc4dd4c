"""Parts for the `reduce` slot, which sets the weight of each token's loss in an optimiser step."""

from collections.abc import Sequence

from pydantic import Field

from coadapt.training.slots import Group, Reduce


class TokenMean(Reduce):
    """Averages the loss over all reply tokens, so that every token has the same weight.

    Example:
        ```toml
        [train]
        reduce = "token_mean"
        ```
    """

    def __call__(self, groups: Sequence[Group]) -> list[float]:
        lengths = [attempt.length for group in groups for attempt in group]
        return [1 / sum(lengths)] * len(lengths)


class EpisodeMean(Reduce):
    """Averages the loss within each episode and then over episodes.

    Every episode has the same weight, however long it is.

    Example:
        ```toml
        [train]
        reduce = "episode_mean"
        ```
    """

    def __call__(self, groups: Sequence[Group]) -> list[float]:
        lengths = [attempt.length for group in groups for attempt in group]
        return [1 / (len(lengths) * length) for length in lengths]


class TaskMean(Reduce):
    """Averages the loss over the tokens of each task and then over tasks.

    Every task has the same weight, however many of its episodes were kept.

    Example:
        ```toml
        [train]
        reduce = "task_mean"
        ```
    """

    def __call__(self, groups: Sequence[Group]) -> list[float]:
        return [weight / len(groups) for group in groups for weight in TokenMean()([group])]


class EpisodeSum(Reduce):
    """Sums the loss over the tokens of each episode, and averages those sums over episodes.

    Example:
        ```toml
        [train]
        reduce = { use = "episode_sum", tokens = 256 }
        ```
    """

    tokens: int = Field(default=1, ge=1)
    """A constant that the loss is divided by, such as the longest allowed reply."""

    def __call__(self, groups: Sequence[Group]) -> list[float]:
        episodes = sum(map(len, groups))
        return [1 / (episodes * self.tokens)] * episodes

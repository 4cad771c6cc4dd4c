"""Parts that say what weighs the same in an optimiser step."""

from collections.abc import Sequence

from pydantic import Field

from coadapt.training.slots import Group, Reduce


class TokenMean(Reduce):
    """Every reply token weighs the same."""

    def __call__(self, groups: Sequence[Group]) -> list[float]:
        lengths = [attempt.length for group in groups for attempt in group]
        return [1 / sum(lengths)] * len(lengths)


class EpisodeMean(Reduce):
    """Every episode weighs the same, however long it is."""

    def __call__(self, groups: Sequence[Group]) -> list[float]:
        lengths = [attempt.length for group in groups for attempt in group]
        return [1 / (len(lengths) * length) for length in lengths]


class TaskMean(Reduce):
    """Every task weighs the same, however many of its episodes were kept."""

    def __call__(self, groups: Sequence[Group]) -> list[float]:
        return [weight / len(groups) for group in groups for weight in TokenMean()([group])]


class EpisodeSum(Reduce):
    """The mean over episodes of the sum over their tokens, divided by the constant `tokens`."""

    tokens: int = Field(default=1, ge=1)

    def __call__(self, groups: Sequence[Group]) -> list[float]:
        episodes = sum(map(len, groups))
        return [1 / (episodes * self.tokens)] * episodes

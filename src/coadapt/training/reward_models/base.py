"""The slot `reward_model`."""

from abc import abstractmethod
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from typing import ClassVar, Literal, NamedTuple

from pydantic import Field

from coadapt.core.asking import for_each
from coadapt.core.record import JsonObject
from coadapt.labelling.labels import Label, Sample
from coadapt.training.revisions.context import RolloutContext
from coadapt.training.slots import Stage

Groups = Sequence[Sequence[Sample]]
Rewards = list[list[float | None]]
"""From 0 to 1, for each sample of each group. One that has none is not learned from."""


class Evidence(NamedTuple):
    """What a reward model is fitted to."""

    labels: Sequence[Label]
    """The labels that are not held out, oldest first."""
    recent: Groups
    """The replies that the policy has just sampled, in groups of one request each."""
    state: JsonObject
    """The `state` of the last version, in this run."""


@dataclass(frozen=True)
class Fitted:
    """One version of a reward."""

    rate: Callable[[Groups], Awaitable[Rewards]]
    state: JsonObject = field(default_factory=dict)
    """What the next version starts from. The report shows it."""


class RewardModel(Stage):
    """Rates training episodes in place of the scorer, which then sees only one episode in each group.

    Example:
        ```python
        from coadapt.training.reward_models.base import Fitted, RewardModel


        class Brief(RewardModel):
            async def __call__(self, evidence, context):
                async def rate(groups):
                    return [[1 / (1 + len(sample.reply)) for sample in group] for group in groups]

                return Fitted(rate)
        ```
    """

    by_each: ClassVar[bool] = False
    """The part gets every labeller's verdict on a comparison, and not only the one that counts."""
    every: int = Field(default=1, ge=0)
    """The number of updates between two fits. At 0 the reward is fitted once, and then stays frozen."""
    labeller: Literal["judge", "scorer"] | None = None
    """Who labels pairs of the policy's own replies before each fit. By default there are no new labels."""
    questions: int = Field(default=8, ge=1)
    """How many pairs the `labeller` is asked about each time, at most one for each task."""
    ask: str | JsonObject = "informative"
    """The [rule](#labelsask) that chooses those pairs."""
    asked_only: bool = False
    """Whether the policy learns from just those pairs, as they were labelled, and not from the reward."""

    @abstractmethod
    async def __call__(self, evidence: Evidence, context: RolloutContext) -> Fitted:
        """Fit the next version."""


def one_by_one(rate: Callable[[Sample], Awaitable[float | None]]) -> Callable[[Groups], Awaitable[Rewards]]:
    """Samples are often alike, and each distinct one is rated once."""

    async def rate_all(groups: Groups) -> Rewards:
        distinct = list(dict.fromkeys(sample for group in groups for sample in group))
        rewards = dict(zip(distinct, await for_each(rate, distinct), strict=True))
        return [[rewards[sample] for sample in group] for group in groups]

    return rate_all

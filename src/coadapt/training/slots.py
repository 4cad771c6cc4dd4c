"""The slots of a training recipe, in the order in which an update passes through them.

    revise -> rewards -> keep -> advantage -> credit -> loss + penalties -> reduce

A part subclasses one slot. No part sees the prefix tree, and none can depend on how a step is split up.
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from random import Random
from typing import TYPE_CHECKING, ClassVar, Self

from coadapt.core.episode import Episode
from coadapt.core.part import Part
from coadapt.training.batch import Attempt, Batch, Group
from coadapt.training.revisions.context import RolloutContext

if TYPE_CHECKING:
    from torch import Tensor

__all__ = [
    "Advantage",
    "Attempt",
    "Batch",
    "Credit",
    "Filter",
    "Group",
    "Loss",
    "Penalty",
    "Reduce",
    "Revise",
    "Reward",
    "RolloutContext",
    "Rollouts",
]

Rollouts = list[list[Episode]]
"""The episodes of an update, in groups that each hold attempts at one task."""


class Stage(Part):
    """What a part declares decides which passes the trainer pays for, and which recipes are refused."""

    compares: ClassVar[bool] = False
    """It needs at least two samples of a task."""
    needs_demonstrations: ClassVar[bool] = False
    """It reads the references of training tasks."""
    uses_baseline: ClassVar[bool] = False
    uses_old: ClassVar[bool] = False
    uses_reference: ClassVar[bool] = False
    uses_teacher: ClassVar[bool] = False
    uses_gain: ClassVar[bool] = False
    uses_values: ClassVar[bool] = False

    def adapt(self, batch: Batch) -> Self:
        """The part for the next update, given this one as its last epoch saw it. Its fields are saved."""
        return self

    def report(self, batch: Batch) -> dict[str, float]:
        """Figures about the same batch, for the update's record."""
        return {}


class Revise(Stage):
    """Adds, replaces or annotates episodes. It alone may run more of them, and ask other models."""

    adds_replies: ClassVar[bool] = False
    """Some are no samples of the present policy, so they have no importance ratio."""
    asks_proposer: ClassVar[bool] = False
    asks_teacher: ClassVar[bool] = False
    instructs_teacher: ClassVar[bool] = False
    strips_harness: ClassVar[bool] = False
    """Training is under the harness that the search began with."""

    def cost(self, samples: int) -> int:
        """About how many more episodes it runs for a task, so that an update can leave room for them."""
        return 0

    @abstractmethod
    async def __call__(self, groups: Rollouts, context: RolloutContext) -> Rollouts:
        """The groups to learn from."""


class Reward(Stage):
    def fit(self, groups: Sequence[Group]) -> Self:
        """The part that is to shape these groups, which are all of an update. Its fields are saved."""
        return self

    @abstractmethod
    def __call__(self, group: Group) -> Sequence[float]:
        """A new reward for each attempt."""


class Filter(Stage):
    """With `refill`, more tasks are drawn to make up for the groups that are dropped."""

    pairs: ClassVar[bool] = False
    """It leaves a chosen attempt and then a rejected one, or nothing."""

    refill: bool = False

    def wants(self, past: Sequence[Sequence[float]], generator: Random) -> bool:
        """Whether to roll out a task whose earlier groups had these scores."""
        return True

    @abstractmethod
    def __call__(self, group: Group) -> Group:
        """The attempts to go on with, which may be none."""


class Advantage(Stage):
    imitates: ClassVar[bool] = False
    """It can learn from a demonstration, in place of a group with no success."""

    @abstractmethod
    def __call__(self, group: Group) -> Sequence[float]:
        """An advantage for each attempt."""


class Credit(Stage):
    """Moves advantages among turns and tokens. It sees the whole update, before the first step."""

    @abstractmethod
    def __call__(self, batch: Batch) -> Batch:
        """`batch` with a new `advantage`."""


class Term(Stage):
    """A summand of the objective."""

    rests_at_zero: ClassVar[bool] = False
    """An advantage of 0 gives no gradient, so such an episode need not be computed."""
    couples: ClassVar[bool] = False
    """A row's loss depends on other rows, so it is always shown the whole optimiser step."""
    uses_pairs: ClassVar[bool] = False
    uses_mismatched: ClassVar[bool] = False

    @abstractmethod
    def __call__(self, batch: Batch) -> Tensor:
        """The loss of each token, [episode, token]."""


class Loss(Term):
    """The term that learns from rewards."""

    scores: ClassVar[bool] = False
    """It trains a reward model: `batch.logp` then holds one score for each episode."""


class Penalty(Term):
    """A term that limits the policy."""

    enforces: ClassVar[bool] = False
    """After an update, steps are taken on it alone until it `holds`."""

    def holds(self, batch: Batch) -> bool:
        return True


class Reduce(Stage):
    @abstractmethod
    def __call__(self, groups: Sequence[Group]) -> Sequence[float]:
        """The weight of a token of each attempt, group after group, in one optimiser step."""

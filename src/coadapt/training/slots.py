"""The slots of a training recipe, in the order in which an update passes through them.

    reward_model -> revise -> rewards -> keep -> advantage -> credit -> loss + penalties -> reduce -> step

To write a part, subclass one slot, declare its settings as fields, and implement `__call__`. A part never
sees the prefix tree, and its result cannot depend on how a step is split into micro-batches.
"""

from __future__ import annotations

import difflib
from abc import abstractmethod
from collections.abc import Sequence
from random import Random
from typing import TYPE_CHECKING, ClassVar, Protocol, Self, TypeGuard

from pydantic import ConfigDict, model_validator

from coadapt.core.episode import Episode
from coadapt.core.part import Part, suggest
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
    "OptimiserStep",
    "Penalty",
    "Reduce",
    "Revise",
    "Reward",
    "RolloutContext",
    "Rollouts",
    "StepRule",
]

Rollouts = list[list[Episode]]
"""The episodes of an update, in groups. Each group holds the episodes of one task."""


class Stage(Part):
    """Base class of every training slot.

    A part says what it needs by setting flags in its class body, such as `uses_reference = True`. The trainer
    computes only what some part asks for, and refuses a recipe whose parts do not fit together.
    """

    # Otherwise pydantic rejects a misspelt flag first, and advises an annotation that would hide the mistake.
    model_config = ConfigDict(ignored_types=(bool,))

    compares: ClassVar[bool] = False
    """The part compares the samples of a task, so it needs at least two."""
    needs_demonstrations: ClassVar[bool] = False
    """The part reads the references of training tasks."""
    needs_labels: ClassVar[bool] = False
    """The part learns from preference labels, so the project needs some, or the reward model a `labeller`."""
    needs_policy: ClassVar[bool] = False
    """The part reads `context.policy`, so the project needs a `policy`."""
    needs_dials: ClassVar[bool] = False
    """The part reads `attempt.dials`, so the project needs `[dials]`."""
    needs_team: ClassVar[bool] = False
    """The part works on the roles of a team, so the project needs `[roles]`."""
    uses_baseline: ClassVar[bool] = False
    """The part reads `attempt.baseline`, so each task is also sampled once with the starting weights."""
    uses_old: ClassVar[bool] = False
    """The part reads `batch.logp_old` or `batch.log_ratio`."""
    uses_reference: ClassVar[bool] = False
    """The part reads `batch.logp_ref` or `batch.drift`."""
    uses_teacher: ClassVar[bool] = False
    """The part reads `batch.logp_teacher`."""
    uses_gain: ClassVar[bool] = False
    """The part reads `batch.gain`, so the teacher needs an adapter."""
    uses_values: ClassVar[bool] = False
    """The part reads `batch.value` and sets `batch.target`, so a critic is trained."""

    def adapt(self, batch: Batch) -> Self:
        """Return the part to use in the next update. Override this in a part that changes as it trains.

        Args:
            batch: The update that has just ended, as its last epoch saw it.

        Returns:
            This part, or a changed copy from `self.but(...)`. Its fields are saved with the optimiser.
        """
        return self

    def report(self, batch: Batch) -> dict[str, float]:
        """Return named figures to add to the update's record.

        Args:
            batch: The update that has just ended, as its last epoch saw it.
        """
        return {}

    @model_validator(mode="after")
    def _refuse_unknown_flags(self) -> Self:
        part = type(self)
        flags = {flag for slot in part.__mro__ if _is_slot(slot) for flag in slot.__class_vars__}
        for name in sorted(_intended_flags(part) - flags):
            raise ValueError(
                f"{part.__name__} sets `{name}`, which is not a flag of its slot. {suggest(name, flags)}"
            )
        return self


class Revise(Stage):
    """Adds, replaces or annotates an update's episodes, before anything is learned from them.

    This is the only slot whose parts may run more episodes or ask other models.

    Example:
        ```python
        class SecondChance(Revise):
            def cost(self, samples):
                return 1

            async def __call__(self, groups, context):
                unsolved = [group[0].task for group in groups if not any(e.value for e in group)]
                again = await context.run([context.trial(task, "again") for task in unsolved])
                return [group + [e for e in again if e and e.task == group[0].task] for group in groups]
        ```
    """

    adds_replies: ClassVar[bool] = False
    """The part adds replies that the current policy did not sample, which have no importance ratio."""
    attacks: ClassVar[bool] = False
    """The part trains a role to attack the agent, so no tool may have outside effects."""
    asks_proposer: ClassVar[bool] = False
    """The part asks the proposer, so the project needs one."""
    asks_teacher: ClassVar[bool] = False
    """The part has `context.teacher` generate replies."""
    instructs_teacher: ClassVar[bool] = False
    """The part supplies text for the teacher's system prompt, so the recipe needs no `teacher` table."""
    strips_harness: ClassVar[bool] = False
    """Training runs under the harness that the search began with, and not under the evolved one."""

    def cost(self, samples: int) -> int:
        """Estimate how many extra episodes the part runs for one task, so that an update can budget for them.

        Args:
            samples: The recipe's number of samples for each task.
        """
        return 0

    @abstractmethod
    async def __call__(self, groups: Rollouts, context: RolloutContext) -> Rollouts:
        """Revise the episodes of one update.

        Args:
            groups: The episodes so far, one group for each task.
            context: Runs extra episodes and asks the judge, within the budget.

        Returns:
            The groups to learn from. No group may be empty.
        """


class Reward(Stage):
    """Reshapes the rewards of a group. Each part in `rewards` sees the result of the one before it.

    Example:
        ```python
        class Brevity(Reward):
            cost: float = 0.001

            def __call__(self, group):
                return [attempt.reward - self.cost * attempt.length for attempt in group]
        ```
    """

    def fit(self, groups: Sequence[Group]) -> Self:
        """Return the part that will shape this update. Override this to gather statistics across groups.

        Args:
            groups: All the groups of the update.

        Returns:
            This part, or a changed copy from `self.but(...)`. Its fields are saved with the optimiser.
        """
        return self

    def factor(self, group: Group) -> float:
        """Return the number by which the part multiplies every reward of a group, if that is what it does.

        The rewards of single steps are multiplied by it too. Any other change goes to the last turn.

        Args:
            group: The attempts at one task, with their rewards so far.
        """
        return 1.0

    @abstractmethod
    def __call__(self, group: Group) -> Sequence[float]:
        """Compute new rewards.

        Args:
            group: The attempts at one task, with their rewards so far.

        Returns:
            One finite reward for each attempt, in order.
        """


class Filter(Stage):
    """Chooses which tasks are sampled and which attempts are learned from. It fills the slot `keep`.

    Example:
        ```python
        class Short(Filter):
            tokens: int = 200

            def __call__(self, group):
                return [attempt for attempt in group if attempt.length <= self.tokens]
        ```
    """

    pairs: ClassVar[bool] = False
    """The part returns either a chosen attempt followed by a rejected one, or nothing."""

    refill: bool = False
    """Whether to sample more tasks in place of the groups that are dropped."""

    def wants(self, past: Sequence[Sequence[float]], generator: Random) -> bool:
        """Decide, before any episode is run, whether to sample a task.

        Args:
            past: The scores of each earlier group of this task, oldest first.
            generator: A seeded source of random numbers.
        """
        return True

    def across(self, groups: Sequence[Group]) -> list[Group]:
        """Filter each group of an update. Override this in a part that compares one task with another.

        Args:
            groups: The groups that the filters before this one have left.
        """
        return [self(group) for group in groups]

    @abstractmethod
    def __call__(self, group: Group) -> Group:
        """Filter one group.

        Args:
            group: The attempts at one task, with their shaped rewards.

        Returns:
            The attempts to keep. An empty result drops the group.
        """


class Advantage(Stage):
    """Turns the rewards of a group into one advantage for each attempt.

    Example:
        ```python
        class AboveWorst(Advantage):
            compares = True

            def __call__(self, group):
                worst = min(attempt.reward for attempt in group)
                return [attempt.reward - worst for attempt in group]
        ```
    """

    imitates: ClassVar[bool] = False
    """The part can learn from a demonstration, which then replaces a group that has no success."""

    @abstractmethod
    def __call__(self, group: Group) -> Sequence[float]:
        """Compute advantages.

        Args:
            group: The attempts at one task that the filters kept.

        Returns:
            One finite advantage for each attempt, in order.
        """


class Credit(Stage):
    """Redistributes advantages among turns and tokens. It sees the whole update, before the first step.

    Example:
        ```python
        class UncertainTokens(Credit):
            entropy: float = 0.5

            def __call__(self, batch):
                return batch.but(advantage=batch.advantage * (batch.entropy > self.entropy))
        ```
    """

    @abstractmethod
    def __call__(self, batch: Batch) -> Batch:
        """Compute an advantage for each token.

        Args:
            batch: Every episode of the update, with the advantages so far.

        Returns:
            `batch.but(advantage=...)`, where the new advantage has the same shape.
        """


class Term(Stage):
    """Base class of `Loss` and `Penalty`. The training objective is the sum of a recipe's terms."""

    rests_at_zero: ClassVar[bool] = False
    """An advantage of 0 gives no gradient, so the trainer may skip such an episode."""
    couples: ClassVar[bool] = False
    """One row's loss depends on other rows, so the part always sees the whole optimiser step."""
    uses_pairs: ClassVar[bool] = False
    """The part expects rows in pairs: each chosen episode is followed by its rejected one."""
    takes_labels: ClassVar[bool] = False
    """The part learns from single replies that are good or bad, so it can train on a file of those."""
    uses_mismatched: ClassVar[bool] = False
    """The part reads `batch.mismatched`. It must set `uses_reference` too."""

    @property
    def top_tokens(self) -> int:
        """How many of the reference's likeliest tokens it reads in `batch.top`. Set `uses_reference` too."""
        return 0

    @abstractmethod
    def __call__(self, batch: Batch) -> Tensor:
        """Compute the loss of each token.

        Args:
            batch: The episodes of one micro-batch, or of the whole step if the part sets `couples`.

        Returns:
            A tensor of shape `[episode, token]` that is computed from `batch.logp`.
        """


class Loss(Term):
    """The term of the objective that learns from rewards. A recipe has exactly one.

    Example:
        ```python
        class ImportanceWeighted(Loss):
            uses_old = True

            def __call__(self, batch):
                return -batch.log_ratio.exp() * batch.advantage
        ```
    """

    scores: ClassVar[bool] = False
    """The loss trains a reward model. `batch.logp` then holds one score for each episode."""


class Penalty(Term):
    """An extra term of the objective, usually one that limits how far the policy moves.

    Example:
        ```python
        class SquaredDrift(Penalty):
            uses_reference = True

            beta: float = 0.02

            def __call__(self, batch):
                return self.beta * batch.drift.square()
        ```
    """

    enforces: ClassVar[bool] = False
    """After each update, the trainer takes steps on this penalty alone until `holds` returns True."""

    def holds(self, batch: Batch) -> bool:
        """Check the penalty's bound. This is called only if the part sets `enforces`.

        Args:
            batch: Every episode of the update, scored by the policy as it now is.
        """
        return True


class Reduce(Stage):
    """Sets the weights with which the tokens' losses are summed into the loss of one optimiser step.

    Example:
        ```python
        class TokenSum(Reduce):
            def __call__(self, groups):
                return [1.0 for group in groups for attempt in group]
        ```
    """

    @abstractmethod
    def __call__(self, groups: Sequence[Group]) -> Sequence[float]:
        """Compute the weights.

        Args:
            groups: The groups of one optimiser step.

        Returns:
            One weight for each attempt, group after group. It applies to every token of that attempt.
        """


class OptimiserStep(Protocol):
    """What a `StepRule` works with. Gradients and changes are vectors over all the adapter's weights."""

    @property
    def batch(self) -> Batch:
        """The step's episodes, scored by the policy as it is before the step."""
        ...

    def gradient(self, tokens: Tensor | None = None) -> Tensor:
        """The gradient of the loss. With `tokens`, each token's loss is first multiplied by its entry."""
        ...

    def pull(self, weights: Tensor) -> Tensor:
        """The gradient of `sum(weights * logp)`."""
        ...

    def trying(self, change: Tensor) -> tuple[Batch, float]:
        """The batch and the loss as they would be after `change`, which is not made."""
        ...

    def active(self, tokens: Tensor, share: float) -> Tensor:
        """1 at the weights of the `share` of each layer's MLP units that `tokens` excite most, and else 0."""
        ...

    def move(self, change: Tensor) -> None:
        """Add `change` to the weights."""

    def adam(self, gradient: Tensor, only: Tensor) -> None:
        """Take a step of Adam that changes only the weights at which `only` is not 0."""


class StepRule(Stage):
    """Changes the weights in place of Adam. It fills the slot `step`.

    Example:
        ```python
        class Descent(StepRule):
            rate: float = 0.01

            def __call__(self, step):
                step.move(-self.rate * step.gradient())
        ```
    """

    @abstractmethod
    def __call__(self, step: OptimiserStep) -> None:
        """Take one optimiser step.

        Args:
            step: Computes gradients on the step's episodes, and moves the weights.
        """


_SLOTS = (Stage, Revise, Reward, Filter, Advantage, Credit, Term, Loss, Penalty, Reduce, StepRule)


def _is_slot(kind: type) -> TypeGuard[type[Stage]]:
    """`RewardModel` is a slot too, and lives beside its parts."""
    return kind in _SLOTS or kind.__module__ == "coadapt.training.reward_models.base"


def _intended_flags(part: type[Stage]) -> set[str]:
    """The names that a part seems to mean as flags.

    A boolean with no annotation can be nothing else. An annotated one may be the author's own constant or
    setting, so it counts only if it resembles a flag, and a setting only if it also starts with `uses_`.
    """
    known = {flag for slot in _SLOTS for flag in slot.__class_vars__}
    namespaces = [vars(base) for base in part.__mro__ if issubclass(base, Stage)]
    booleans = {name for space in namespaces for name, x in space.items() if isinstance(x, bool)}
    annotated = booleans & part.__class_vars__ | {
        name for name in part.model_fields if name.startswith("uses_")
    }
    return {name for name in booleans - annotated if not name.startswith("_")} | {
        name for name in annotated if difflib.get_close_matches(name, known, cutoff=0.85)
    }

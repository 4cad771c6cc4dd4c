"""The interface of a proposer that can be trained.

This package may not import the trainer, so the runtime supplies the implementation.
"""

from collections.abc import Sequence
from typing import Protocol, runtime_checkable

from coadapt.core.lab import Answer, Lab, Question
from coadapt.core.record import JsonObject


class ProposerTraining(Protocol):
    """The training of one adapter of the proposer. Answers and updates are stored, so a run can resume."""

    @property
    def samples(self) -> int:
        """How many answers to one request make a group."""
        ...

    @property
    def groups(self) -> int:
        """How many groups make an update."""
        ...

    @property
    def weights(self) -> str | None:
        """The stored file of the current adapter, or None if it has not learned anything yet."""
        ...

    async def ask(self, question: Question, lab: Lab) -> Answer:
        """Sample an answer with the current adapter."""
        ...

    async def imitate(self, examples: Sequence[tuple[Question, str]], lab: Lab) -> None:
        """One supervised update on these replies."""

    async def reinforce(self, groups: Sequence[Sequence[tuple[Question, float]]], lab: Lab) -> None:
        """One update from the rewards of the answers sampled since the last update."""


@runtime_checkable
class TrainableProposer(Protocol):
    def enrol(self, train: JsonObject) -> ProposerTraining:
        """Start training a new adapter, with settings like those of `[train]`. Raises `BadInput`."""
        ...

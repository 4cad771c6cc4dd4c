"""A proposer that can be trained. The trainer lies beside this package, so the app supplies it."""

from collections.abc import Sequence
from typing import Protocol, runtime_checkable

from coadapt.core.lab import Answer, Lab, Question
from coadapt.core.record import JsonObject


class ProposerTraining(Protocol):
    """One adapter of the proposer in training. Every answer and update is stored, for a resumed run."""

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
        """The stored file of the adapter as it stands, or None before it has learned anything."""
        ...

    async def ask(self, question: Question, lab: Lab) -> Answer:
        """A sample under the adapter as it stands."""
        ...

    async def imitate(self, examples: Sequence[tuple[Question, str]], lab: Lab) -> None:
        """One supervised update on these replies."""

    async def reinforce(self, groups: Sequence[Sequence[tuple[Question, float]]], lab: Lab) -> None:
        """One update on the rewards of what was asked since the last."""


@runtime_checkable
class TrainableProposer(Protocol):
    def enrol(self, train: JsonObject) -> ProposerTraining:
        """A new course by a table like `[train]`. Raises `BadInput`."""
        ...

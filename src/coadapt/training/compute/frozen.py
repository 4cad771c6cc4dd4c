"""The models that a policy is compared with: its reference and its teacher."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor

from coadapt.core.chat import Tokens
from coadapt.core.errors import BadInput
from coadapt.core.text import paragraphs
from coadapt.models.local.adapter import Adapter
from coadapt.models.local.mixing import blend
from coadapt.models.local.network import Network
from coadapt.models.local.peft import read_peft
from coadapt.training.batch import AnnotatedEpisode, Attempt
from coadapt.training.compute.lora import Lora
from coadapt.training.compute.policy import Policy
from coadapt.training.compute.trace import Trace, Tracer
from coadapt.training.settings import Opponents, Teacher, TrainSettings

MOVING_RANKS = 4
"""A moving reference has this many times the policy's rank, since averaging adapters raises the rank."""


class ReferenceModel:
    """The reference: the base model, a given adapter, or a moving average of the policy."""

    def __init__(self, network: Network, recipe: TrainSettings, policy: Adapter) -> None:
        self._settings, self._policy = recipe.reference, policy
        given = recipe.reference.adapter and read_peft(recipe.reference.adapter, network)
        self._lora = Lora(given, network.device) if given else None
        self.tensors: dict[str, Tensor] = {}
        if recipe.reference.rate:
            start = self._lora.adapter if self._lora else policy
            rank = MOVING_RANKS * recipe.rank
            self._lora = Lora(Adapter.fresh(network, rank, rank, seed=0), network.device)
            self.tensors["reference"] = self._lora.vector
            self._move(start, 1.0)
        self.model = Policy(network, self._lora, network.memory.for_activations(recipe.memory_gb))

    def logp(self, traces: Sequence[Trace]) -> Tensor:
        return self.model.logp(traces)

    def after(self, updates: int, restarted: bool) -> None:
        if self._settings.rate and (restarted or updates % self._settings.every == 0):
            self._move(self._policy, 1.0 if restarted else self._settings.rate)

    def _move(self, toward: Adapter, rate: float) -> None:
        if self._lora:
            for name in self._lora.gradients:
                blend(self._lora.adapter, name, [(1 - rate, self._lora.adapter), (rate, toward)])


class EarlierPolicies(ReferenceModel):
    """The geometric mean of the policy's latest checkpoints and the reference, for methods of self-play."""

    def __init__(self, network: Network, recipe: TrainSettings, policy: Lora, opponents: Opponents) -> None:
        super().__init__(network, recipe, policy.adapter)
        self._current, self._opponents = policy, opponents
        self._pool = [Lora(policy.adapter, network.device) for _ in range(opponents.count)]
        memory_bytes = network.memory.for_activations(recipe.memory_gb)
        self._models = [Policy(network, lora, memory_bytes) for lora in self._pool]
        self.tensors |= {f"opponent.{age}": lora.vector for age, lora in enumerate(self._pool)}

    def logp(self, traces: Sequence[Trace]) -> Tensor:
        mean, anchor = torch.stack([one.logp(traces) for one in self._models]).mean(0), self._opponents.anchor
        return mean.lerp(super().logp(traces), anchor) if anchor else mean

    def after(self, updates: int, restarted: bool) -> None:
        super().after(updates, restarted)
        if not self._opponents.optimistic and updates % self._opponents.every == 0:
            self.add_checkpoint()

    def add_checkpoint(self) -> None:
        for older, newer in pairwise([*reversed(self._pool), self._current]):
            older.vector.copy_(newer.vector)

    def rewind(self) -> None:
        """Put the policy back at its latest checkpoint."""
        self._current.vector.copy_(self._pool[0].vector)


class TeacherModel:
    """Scores the student's replies as the recipe's `teacher` would."""

    def __init__(self, student: Network, recipe: TrainSettings) -> None:
        self._teacher = recipe.teacher
        self._network, adapter = load_teacher(student, recipe.teacher)
        lora = Lora(adapter, self._network.device) if adapter else None
        self._adapted, self._plain = (
            Policy(self._network, one, self._network.memory.for_activations(recipe.memory_gb))
            for one in (lora, None)
        )

    def logp(self, attempts: Sequence[Attempt], adapted: bool = True) -> Tensor:
        tracer = Tracer(self._network)
        return (self._adapted if adapted else self._plain).logp([tracer(self._turns(a)) for a in attempts])

    def _turns(self, attempt: Attempt) -> Sequence[Tokens]:
        own = attempt.episode.context if isinstance(attempt.episode, AnnotatedEpisode) else ""
        context = paragraphs(self._teacher.context, own)
        return (
            with_instruction(self._network, attempt, context)
            if self._teacher.model or context
            else attempt.turns
        )


def load_teacher(student: Network, teacher: Teacher) -> tuple[Network, Adapter | None]:
    network = Network.load(teacher.model, str(student.device)) if teacher.model else student
    if network is not student and network.tokenizer.get_vocab() != student.tokenizer.get_vocab():
        raise BadInput(
            f"[train] teacher: {network.name!r} and {student.name!r} have different vocabularies. Choose "
            "a teacher of the student's family."
        )
    network.images.blobs = student.images.blobs
    if network is not student and network.images.sees:
        network.images.configure(student.images.settings)
    return network, read_peft(teacher.adapter, network) if teacher.adapter else None


def with_instruction(network: Network, attempt: Attempt, instruction: str) -> list[Tokens]:
    """The attempt's replies, after prompts that `network` encodes with `instruction` as extra system text."""
    return [
        turn.but(prompt=tuple(network.chat.encode(step.request.instructed(instruction).but(earlier=()))))
        for turn, step in zip(attempt.turns, attempt.steps, strict=True)
    ]

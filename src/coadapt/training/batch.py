"""What the parts of a recipe are shown: attempts, and then tensors. Neither needs torch to be imported."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Literal, TypeVar

from coadapt.core.chat import Message, Request, Tokens
from coadapt.core.episode import Episode, ModelStep
from coadapt.core.errors import BadInput

if TYPE_CHECKING:
    from torch import Tensor

T = TypeVar("T")
Role = Literal["decisive", "exploratory", "idle", "regressive"]


class Marked(Episode):
    """An episode with what a part in `revise` has to tell the later slots. It is never stored."""

    roles: tuple[Role, ...] = ()
    """One for each model call."""
    context: str = ""
    """For the teacher's system prompt."""


class Compared(list[Episode]):
    """Episodes of one task, and the `baseline` that the starting weights set on it."""

    def __init__(self, episodes: Sequence[Episode], baseline: Sequence[Episode]) -> None:
        super().__init__(episodes)
        self.baseline = baseline


@dataclass(frozen=True)
class Attempt:
    """A scored episode, with the replies of it that can be trained on."""

    episode: Episode
    turns: tuple[Tokens, ...]
    reward: float
    baseline: Group = ()
    """The starting weights' attempts at the same task, for a part that sets `uses_baseline`."""
    instruction: str = ""
    """Added to the system prompt under which the replies are trained."""

    @property
    def length(self) -> int:
        return sum(len(turn.reply) for turn in self.turns)

    @property
    def shown(self) -> bool:
        """Whether any of it was given, and not sampled from the policy."""
        return any(turn.shaped for turn in self.turns)

    @property
    def steps(self) -> list[ModelStep]:
        """The model call behind each of `turns`."""
        return [s for s in self.episode.model_steps if any(s.reply.tokens is turn for turn in self.turns)]

    @property
    def parts(self) -> dict[str, float]:
        return self.episode.score.parts if self.episode.score else {}

    def part(self, name: str) -> float:
        if name not in self.parts:
            raise BadInput(
                f"[train] needs the part {name!r} of each score, but task {self.episode.task!r} got "
                f"{sorted(self.parts) or 'none'}. Have the scorer return Score(value=..., parts={{...}})."
            )
        return self.parts[name]


Group = Sequence[Attempt]
"""Attempts at one task. A part is never handed an empty group."""


@dataclass(frozen=True)
class Batch:
    """Whole episodes, each a row of its reply tokens, turn after turn. Every tensor is [episode, token].

    `mask` is false on padding and on tokens that a grammar forced, and every other tensor is 0 there.
    Only `logp` carries a gradient. A field that may be None is there for a part that declares its use.
    """

    logp: Tensor
    advantage: Tensor
    mask: Tensor
    entropy: Tensor
    logp_old: Tensor
    logp_ref: Tensor | None = None
    logp_teacher: Tensor | None = None
    gain: Tensor | None = None
    """log(teacher / the teacher without its adapter)."""
    value: Tensor | None = None
    """The critic's value of the state before each token."""
    target: Tensor | None = None
    """What the critic is to learn."""
    turn: Tensor | None = None
    """The index of each token's turn."""
    attempts: Sequence[Attempt] = ()
    group: Sequence[int] = ()
    """The group of each row. A group's rows are next to each other."""
    mismatched: float = 0.0
    """The mean log(pi / ref) of this step's replies, each after another task's prompt."""

    def but(self, **changes: Any) -> Batch:
        return replace(self, **changes)

    def select(self, rows: list[int], width: int) -> Batch:
        tensors = {name: field[rows, :width] for name, field in vars(self).items() if hasattr(field, "shape")}
        attempts, group = [self.attempts[row] for row in rows], [self.group[row] for row in rows]
        return self.but(**tensors, attempts=attempts, group=group)

    @property
    def log_ratio(self) -> Tensor:
        """log(pi / old), where old is the policy as it was before this update."""
        return self.logp - self.logp_old

    @property
    def drift(self) -> Tensor:
        """log(pi / ref), where ref is the base model unless the recipe has another `reference`."""
        return self.logp - given(self.logp_ref, "uses_reference")

    @property
    def groups(self) -> list[list[int]]:
        """The rows of each group."""
        rows: dict[int, list[int]] = {}
        for row, group in enumerate(self.group):
            rows.setdefault(group, []).append(row)
        return list(rows.values())

    @property
    def broke_rule(self) -> Tensor:
        """[episode, 1]."""
        return self.mask.new_tensor([[attempt.episode.violations > 0] for attempt in self.attempts])

    @property
    def shown(self) -> Tensor:
        """[episode, 1]."""
        return self.mask.new_tensor([[attempt.shown] for attempt in self.attempts])

    def total(self, x: Tensor) -> Tensor:
        """The sum over each episode, [episode, 1]."""
        return x.where(self.mask, 0).sum(1, keepdim=True)

    def mean(self, x: Tensor) -> Tensor:
        """The mean over each episode, [episode, 1]."""
        return self.total(x) / self.mask.sum(1, keepdim=True)

    def spread(self, x: Tensor) -> Tensor:
        """A number for each episode, [episode, 1], shared evenly among its tokens."""
        return x * self.mask / self.mask.sum(1, keepdim=True)

    def turn_total(self, x: Tensor) -> Tensor:
        """At each token, the sum over its turn."""
        turn, x = given(self.turn, "turn"), x.where(self.mask, 0)
        return x.new_zeros(x.shape).scatter_add(1, turn, x).gather(1, turn)

    def from_turns(self, numbers: Sequence[Sequence[float]]) -> Tensor:
        """A number for each turn of each episode, at every token of that turn."""
        most = max(map(len, numbers))
        table = self.advantage.new_tensor([[*row, *[0.0] * (most - len(row))] for row in numbers])
        return table.gather(1, given(self.turn, "turn")) * self.mask


def marked(episode: Episode, **notes: object) -> Marked:
    return Marked.model_construct(**vars(episode)).but(**notes)


def instructed(request: Request, instruction: str) -> Request:
    """`request`, with `instruction` at the end of its system prompt."""
    if not instruction:
        return request
    system = [message.content for message in request.messages[:1] if message.role == "system"]
    prompt = Message(role="system", content="\n\n".join([*system, instruction]))
    return request.but(messages=(prompt, *request.messages[len(system) :]))


def given(field: T | None, flag: str) -> T:
    if field is None:
        raise BadInput(f"A part reads something that it did not ask for. Set `{flag} = True` in its class.")
    return field

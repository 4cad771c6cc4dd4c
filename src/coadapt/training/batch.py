"""The data that a recipe's parts receive: attempts, and batches of tensors. This does not import torch."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from typing import TYPE_CHECKING, Any, Literal, TypeVar

from coadapt.core.chat import Gates, Tokens
from coadapt.core.episode import Episode, ModelStep, TurnStep
from coadapt.core.errors import BadInput
from coadapt.core.scale import UNIT

if TYPE_CHECKING:
    from torch import Tensor

T = TypeVar("T")
Role = Literal["decisive", "exploratory", "idle", "regressive"]
IMPOSSIBLE = -60.0
"""A log-probability that stands for no chance at all."""


class AnnotatedEpisode(Episode):
    """An episode with notes from a `revise` part for the later slots. It is never stored."""

    roles: tuple[Role, ...] = ()
    """The role of each model call."""
    context: str = ""
    """Text to add to the teacher's system prompt."""
    is_demonstration: bool = False
    """The task's reference played this episode, in place of a group with no success."""
    start_value: float | None = None
    """For a fork, the mean score of the episodes through the state at which it starts."""


class GroupWithBaseline(list[Episode]):
    """The episodes of one task, with the starting weights' episodes of that task as `baseline`."""

    def __init__(self, episodes: Sequence[Episode], baseline: Sequence[Episode]) -> None:
        super().__init__(episodes)
        self.baseline = baseline


@dataclass(frozen=True)
class Attempt:
    """A scored episode, with those of its replies that can be trained on."""

    episode: Episode
    """The whole episode, with its steps and its score."""
    turns: tuple[Tokens, ...]
    """The token ids of the prompt and the reply, for each reply that can be trained on."""
    reward: float
    """The episode's score, as reshaped by the `rewards` parts so far."""
    baseline: Group = ()
    """The starting weights' attempts at the same task, for a part that sets `uses_baseline`."""
    instruction: str = ""
    """Text that is added to the system prompt when the replies are trained on."""
    scale: float = 1.0
    """The factor by which the `rewards` parts so far have multiplied the score."""

    @property
    def turn_rewards(self) -> list[float]:
        """Each turn's own reward, in the units of `reward`.

        A turn gets the rewards of the environment's steps from its model call to the next turn's. The last
        turn also gets the rest of `reward`, which a scorer or a `rewards` part added.

        What was earned before the first turn, as in the script of a fork, belongs to none.

        In a stepped environment, a score of 0 stays 0 wherever `score_range` starts. The shift that brings
        the range to 0..1 would act as a prize for ending, and under a discount the policy would hurry to it.
        """
        episode, rewards, index = self.episode, [0.0] * (len(self.turns) + 1), 0
        score_range = episode.score.range if episode.score else UNIT
        for step in episode.steps:
            if isinstance(step, TurnStep):
                rewards[index] += self.scale * step.reward / score_range.width
            elif isinstance(step, ModelStep) and index < len(self.turns):
                index += step.reply.tokens is self.turns[index]
        shift = self.scale * score_range.share(0) if is_stepped(episode) else 0.0
        return [*rewards[1:-1], self.reward - shift - sum(rewards[:-1])]

    @property
    def is_demonstration(self) -> bool:
        """Whether the task's reference played the episode, in place of a group with no success."""
        return isinstance(self.episode, AnnotatedEpisode) and self.episode.is_demonstration

    @property
    def length(self) -> int:
        """The number of reply tokens in all the turns."""
        return sum(len(turn.reply) for turn in self.turns)

    @property
    def shown(self) -> bool:
        """Whether any reply was given to the policy or steered, and so is not a plain sample of it."""
        return any(turn.shaped for turn in self.turns)

    @property
    def steps(self) -> list[ModelStep]:
        """The model call behind each of `turns`."""
        return [s for s in self.episode.model_steps if any(s.reply.tokens is turn for turn in self.turns)]

    @property
    def dials(self) -> dict[str, float]:
        """The position of each dial, from 0 to 1."""
        return self.episode.model_steps[0].request.dials

    @property
    def gates(self) -> Gates:
        """Which of an adapter's experts were on."""
        return self.episode.model_steps[0].request.gates

    @property
    def parts(self) -> dict[str, float]:
        """The named parts of the episode's score."""
        return self.episode.score.parts if self.episode.score else {}

    def part(self, name: str) -> float:
        """Return one named part of the episode's score.

        Raises:
            BadInput: If the scorer gave no part of that name.
        """
        if name not in self.parts:
            raise BadInput(
                f"[train] needs the part {name!r} of each score, but task {self.episode.task!r} got "
                f"{sorted(self.parts) or 'none'}. Have the scorer return Score(value=..., parts={{...}})."
            )
        return self.parts[name]


Group = Sequence[Attempt]
"""The attempts at one task. A part never receives an empty group."""


@dataclass(frozen=True)
class Batch:
    """Whole episodes as tensors of shape `[episode, token]`.

    A row holds the reply tokens of one episode, turn after turn. Every tensor but `target` is 0 where
    `mask` is false. A field that may be None is filled in when some part sets the flag that asks for it.
    """

    logp: Tensor
    """The policy's log-probability of each token. Only this and `logp_top` carry a gradient."""
    advantage: Tensor
    """The advantage of each token."""
    mask: Tensor
    """True at the tokens that the model chose. False on padding, and on tokens that a grammar forced."""
    entropy: Tensor
    """The entropy of the distribution that each token was drawn from."""
    logp_old: Tensor
    """The log-probabilities under the policy as it was before this update. It needs `uses_old`."""
    logp_ref: Tensor | None = None
    """The log-probabilities under the reference. It needs `uses_reference`."""
    logp_top: Tensor | None = None
    """The policy's log-probabilities of the reference's likeliest tokens. Read it through `top`."""
    logp_ref_top: Tensor | None = None
    """The reference's own. Read it through `top`."""
    logp_teacher: Tensor | None = None
    """The log-probabilities under the teacher. It needs `uses_teacher`."""
    gain: Tensor | None = None
    """The teacher's log-probabilities with its adapter, minus those without. It needs `uses_gain`."""
    value: Tensor | None = None
    """The critic's value of the state before each token. It needs `uses_values`."""
    target: Tensor | None = None
    """The values that the critic is trained toward. The critic ignores a NaN."""
    turn: Tensor | None = None
    """The index of each token's turn."""
    attempts: Sequence[Attempt] = ()
    """The attempt in each row."""
    group: Sequence[int] = ()
    """The index of each row's group. The rows of a group are next to each other."""
    mismatched: float = 0.0
    """The mean `log(pi / ref)` of this step's replies, when each is put after another task's prompt.

    It needs `uses_mismatched`.
    """

    spell: Callable[[int], str] = chr
    """Gives the text of a token."""

    def but(self, **changes: Any) -> Batch:
        """Return a copy with some fields changed."""
        return replace(self, **changes)

    def select(self, rows: list[int], width: int) -> Batch:
        """Return a batch of only these rows, cut to `width` tokens."""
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
        return self.logp - required(self.logp_ref, "uses_reference")

    @property
    def top(self) -> tuple[Tensor, Tensor]:
        """The policy's and the reference's log-probabilities of the reference's likeliest tokens.

        Both are `[episode, token, rank]`. It needs a term's `top_tokens`.
        """
        policy, reference = self.logp_top, self.logp_ref_top
        if policy is None or reference is None:
            raise BadInput(
                "A part reads `batch.top`, which a loss or a penalty gets if it sets `top_tokens`."
            )
        return policy.where(reference > IMPOSSIBLE, IMPOSSIBLE), reference

    def matching(self, pattern: re.Pattern[str]) -> Tensor:
        """True at the tokens of each reply that a match of `pattern` covers, or the match's last group."""
        rows = [
            [x for turn in a.turns for x in _covered(map(self.spell, turn.reply), pattern)]
            for a in self.attempts
        ]
        return self.from_tokens(rows).bool()

    def from_tokens(self, numbers: Sequence[Sequence[float]]) -> Tensor:
        """A tensor from `numbers[episode]`, which has a number for each reply token, turn after turn."""
        width = self.mask.shape[1]
        return self.advantage.new_tensor([[*row, *[0.0] * width][:width] for row in numbers]) * self.mask

    @property
    def groups(self) -> list[list[int]]:
        """The rows of each group."""
        rows: dict[int, list[int]] = {}
        for row, group in enumerate(self.group):
            rows.setdefault(group, []).append(row)
        return list(rows.values())

    @property
    def broke_rule(self) -> Tensor:
        """Whether each episode tried to break a rule, `[episode, 1]`."""
        return self.mask.new_tensor([[attempt.episode.violations > 0] for attempt in self.attempts])

    @property
    def shown(self) -> Tensor:
        """Whether each episode has a reply that is not a plain sample of the policy, `[episode, 1]`."""
        return self.mask.new_tensor([[attempt.shown] for attempt in self.attempts])

    def good(self, threshold: float) -> Tensor:
        """Whether each episode's reward reaches `threshold` and it broke no rule, `[episode, 1]`."""
        return self.mask.new_tensor([[a.reward >= threshold] for a in self.attempts]) & ~self.broke_rule

    def total(self, x: Tensor) -> Tensor:
        """Sum `x` over the tokens of each episode, giving `[episode, 1]`."""
        return x.where(self.mask, 0).sum(1, keepdim=True)

    def mean(self, x: Tensor) -> Tensor:
        """Average `x` over the tokens of each episode, giving `[episode, 1]`."""
        return self.total(x) / self.mask.sum(1, keepdim=True)

    def spread(self, x: Tensor) -> Tensor:
        """Divide one number for each episode, `[episode, 1]`, evenly among that episode's tokens."""
        return x * self.mask / self.mask.sum(1, keepdim=True)

    def turn_total(self, x: Tensor) -> Tensor:
        """Give each token the sum of `x` over its turn."""
        turn, x = required(self.turn, "turn"), x.where(self.mask, 0)
        return x.new_zeros(x.shape).scatter_add(1, turn, x).gather(1, turn)

    def from_turns(self, numbers: Sequence[Sequence[float]]) -> Tensor:
        """Give each token the number of its turn, from `numbers[episode][turn]`."""
        most = max(map(len, numbers))
        table = self.advantage.new_tensor([[*row, *[0.0] * (most - len(row))] for row in numbers])
        return table.gather(1, required(self.turn, "turn")) * self.mask


def _covered(pieces: Iterable[str], pattern: re.Pattern[str]) -> list[bool]:
    texts = list(pieces)
    spans = [found.span(found.lastindex or 0) for found in pattern.finditer("".join(texts))]
    places = pairwise(accumulate(map(len, texts), initial=0))
    return [any(low < end and start < high for low, high in spans) for start, end in places]


def annotated(episode: Episode, **notes: object) -> AnnotatedEpisode:
    return AnnotatedEpisode.model_construct(**vars(episode)).but(**notes)


def is_stepped(episode: Episode) -> bool:
    return bool(episode.opening) or any(turn.source == "environment" for turn in episode.turns)


def required(field: T | None, flag: str) -> T:
    """Return an optional field of a batch, or raise an error that names the flag which asks for it."""
    if field is None:
        raise BadInput(f"A part reads something that it did not ask for. Set `{flag} = True` in its class.")
    return field

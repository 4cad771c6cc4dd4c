"""Further preference losses, and the filters that make their pairs.

In the equations, `rho` is log(pi / ref) summed over a reply, and `D = rho(chosen) - rho(rejected)`.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from difflib import SequenceMatcher
from itertools import combinations
from typing import TYPE_CHECKING, Self

from pydantic import Field, FiniteFloat

from coadapt.core.record import digest
from coadapt.training.batch import required
from coadapt.training.parts.filters import Distinct, Hindsight
from coadapt.training.parts.preferences import PairLoss, ReferencePairLoss, gap_of, log_sigmoid
from coadapt.training.slots import Attempt, Batch, Filter, Group, Loss

if TYPE_CHECKING:
    from torch import Tensor

REMEMBERED_LABELS = 4096


class ConstrainedDPO(ReferencePairLoss):
    """DPO with a margin, so that its loss stays high while the policy still prefers the rejected reply.

        loss = -log sigmoid(beta * (D - max(0, log ref(rejected) - log ref(chosen))))

    Example:
        ```toml
        [train]
        method = "dpo"
        loss = { use = "constrained_dpo", beta = 0.2 }
        ```
    """

    def of_pairs(self, batch: Batch) -> Tensor:
        wrong = (-gap_of(batch.total(required(batch.logp_ref, "uses_reference")))).relu()
        return -log_sigmoid(self.margin(batch) - self.beta * wrong)


class RiskAware(ReferencePairLoss):
    """Token-level DPO whose margin allows for how far the policy has drifted along each reply.

        loss = -log sigmoid(beta * (D + S(chosen) - S(rejected)))
        S = the sum over a reply's positions, and over tokens v with z(v) > V, of ref(v) * z(v)

    `z(v) = log(ref(v) / pi(v))`, and V is its quantile `1 - confidence` among the reference's `top` tokens.

    Example:
        ```toml
        [train]
        method = "dpo"
        loss = { use = "risk_aware", confidence = 0.8 }
        ```
    """

    confidence: float = Field(default=0.95, gt=0, le=1)
    """The share of the tokens that count. At 1, S is about `KL(ref || pi)`."""
    top: int = Field(default=16, ge=2, le=64)
    """The number of the reference's likeliest tokens that stand for the vocabulary."""

    @property
    def top_tokens(self) -> int:
        return self.top

    def of_pairs(self, batch: Batch) -> Tensor:
        logp, logp_ref = batch.top
        z = logp_ref - logp
        in_tail = z > z.detach().quantile(1 - self.confidence, dim=-1, keepdim=True)
        risk = batch.total((logp_ref.exp() * z * in_tail).sum(-1))
        return -log_sigmoid(self.margin(batch) + self.beta * gap_of(risk))


class DynamicLabels(PairLoss):
    """A preference loss with no reference, whose label gives way on a pair that the policy keeps disputing.

        h = beta * (m(chosen) - m(rejected) + 1 / length(chosen) - 1 / length(rejected))
        label = (1 - rate) * label + rate * sigmoid(h)
        loss = -label * log sigmoid(h) - (1 - label) * log sigmoid(-h) - imitation * beta * m(chosen)

    m is the mean `log pi` per token. A pair's label starts at 1, and is kept for the next pass over it.

    Example:
        ```toml
        [train]
        method = "dpo"
        loss = { use = "dynamic_labels", rate = 0.3 }
        ```
    """

    beta: FiniteFloat = Field(default=2.0, gt=0)
    """The scale of the margin."""
    rate: float = Field(default=0.1, ge=0, le=1)
    """How fast a label follows the policy's own preference."""
    imitation: FiniteFloat = Field(default=1e-3, ge=0)
    """The weight of the likelihood of the chosen reply."""
    labels: dict[str, float] = Field(default={}, repr=False)
    """The labels of the latest 4,096 pairs. Training fills this in."""

    def of_pairs(self, batch: Batch) -> Tensor:
        h, label = self._margin(batch), self._labels(batch)
        imitated = self.imitation * self.beta * batch.mean(batch.logp)[::2]
        return -label * log_sigmoid(h) - (1 - label) * log_sigmoid(-h) - imitated

    def adapt(self, batch: Batch) -> Self:
        labels = self.labels | dict(zip(_pair_ids(batch), self._labels(batch)[:, 0].tolist(), strict=True))
        return self.but(labels=dict(list(labels.items())[-REMEMBERED_LABELS:]))

    def _margin(self, batch: Batch) -> Tensor:
        return self.beta * gap_of(batch.mean(batch.logp) + 1 / batch.mask.sum(1, keepdim=True))

    def _labels(self, batch: Batch) -> Tensor:
        last = batch.logp.new_tensor([[self.labels.get(name, 1.0)] for name in _pair_ids(batch)])
        return last.lerp(self._margin(batch).detach().sigmoid(), self.rate).where(~batch.broke_rule[1::2], 1)


class Edits(PairLoss):
    """Raises the tokens that a revision adds to a poor reply, and lowers those that it removes, as in FIGA.

        loss = -sum(log pi of added tokens) + removed * sum(log pi of removed tokens)

    The chosen reply is the revision. A removed token counts only while its `-log pi` is at most 0.6. The sum
    is divided by the mean number of such tokens in a pair of the step.

    Example:
        ```toml
        [train]
        method = "dpo"
        loss = { use = "edits", removed = 0.2 }
        ```
    """

    removed: FiniteFloat = Field(default=0.5, ge=0)
    """The weight of a removed token, against 1 for an added one."""

    def of_pairs(self, batch: Batch) -> Tensor:
        replies = [[token for turn in attempt.turns for token in turn.reply] for attempt in batch.attempts]
        changed = [[1.0] * len(reply) for reply in replies]
        for row in range(0, len(replies), 2):
            matcher = SequenceMatcher(None, replies[row], replies[row + 1], autojunk=False)
            for *starts, size in matcher.get_matching_blocks():
                for side, start in enumerate(starts):
                    changed[row + side][start : start + size] = [0.0] * size
        counted = batch.from_tokens(changed)
        counted[1::2] *= batch.logp[1::2] >= -0.6
        totals, count = batch.total(counted * batch.logp), counted.sum().clamp(min=1)
        return (self.removed * totals[1::2] - totals[::2]) * len(totals) / 2 / count


class KLDO(Loss):
    """Maximises an estimate of the KL divergence between good replies and bad ones. It needs no pairs.

        loss = -mean over good replies of u + mean over bad replies of exp(u) / M,  u = beta * rho

    M is a moving average of that second mean, so the gradient is that of its logarithm, with less bias.

    Example:
        ```toml
        [train]
        method = "kto"
        loss = { use = "kldo", beta = 0.2 }
        ```
    """

    couples = takes_labels = uses_reference = True
    beta: FiniteFloat = Field(default=0.1, gt=0)
    """The scale of rho."""
    threshold: FiniteFloat = 0.5
    """The lowest reward at which a reply is good."""
    average: FiniteFloat | None = Field(default=None, repr=False)
    """M, as the last update left it. Training fills this in."""

    def __call__(self, batch: Batch) -> Tensor:
        good, u = batch.good(self.threshold), self.beta * batch.total(batch.drift)
        raised = u[good].sum() / max(int(good.sum()), 1)
        return batch.spread(self._bad_mean(batch) / (self.adapt(batch).average or math.inf) - raised)

    def adapt(self, batch: Batch) -> Self:
        if not (mean := self._bad_mean(batch).item()):
            return self
        return self.but(average=mean if self.average is None else 0.9 * self.average + 0.1 * mean)

    def _bad_mean(self, batch: Batch) -> Tensor:
        bad = self.beta * batch.total(batch.drift)[~batch.good(self.threshold)]
        return bad.exp().sum() / max(len(bad), 1)


class Crossed(Filter):
    """Pairs each task with the most similar other, and prefers their own answers to the exchanged ones.

    Under `dpo`, the margin is then `rho11 + rho22 - rho12 - rho21`, as in IOPO. Each task gives its best
    attempt of one reply. Tasks are as similar as the sets of tokens in their prompts.

    Example:
        ```toml
        [train]
        method = "dpo"
        keep = ["successes", "crossed"]
        ```
    """

    pairs = True

    def across(self, groups: Sequence[Group]) -> list[Group]:
        usable = ([a for a in group if len(a.turns) == 1 and not a.episode.violations] for group in groups)
        best = [max(group, key=lambda attempt: attempt.reward) for group in usable if group]
        pairs, left = list[Group](), set(range(len(best)))
        for one, other in sorted(
            combinations(left, 2), key=lambda pair: -_likeness(*(best[n] for n in pair))
        ):
            (x,), (y,) = best[one].turns, best[other].turns
            if {one, other} <= left and x.prompt != y.prompt and x.reply != y.reply:
                left -= {one, other}
                exchanged = (y.but(prompt=x.prompt, shaped=True), x.but(prompt=y.prompt, shaped=True))
                pairs.append(
                    [replace(best[one], turns=(x, y)), replace(best[one], turns=exchanged, reward=0)]
                )
        return pairs

    def __call__(self, group: Group) -> Group:
        return ()


class HindsightPairs(Hindsight):
    """Pairs each distinct attempt, under the instruction that it followed, with itself under the other.

    A failure followed `instruction`, and a success its own prompt. This gives HIR's contrastive term.

    Example:
        ```toml
        [train]
        method = "hir"
        keep = [{ use = "hindsight_pairs", instruction = "Make a mistake." }]
        ```
    """

    pairs = True

    def across(self, groups: Sequence[Group]) -> list[Group]:
        attempts = (a for group in groups for a in self(Distinct()(group)) if not a.episode.violations)
        return [
            (a, replace(a, reward=0, instruction="" if a.instruction else self.instruction)) for a in attempts
        ]


def _pair_ids(batch: Batch) -> list[str]:
    tokens = [[(turn.prompt, turn.reply) for turn in attempt.turns] for attempt in batch.attempts]
    return [digest(tokens[row : row + 2])[:16] for row in range(0, len(tokens), 2)]


def _likeness(one: Attempt, other: Attempt) -> float:
    ours, theirs = set(one.turns[0].prompt), set(other.turns[0].prompt)
    return len(ours & theirs) / len(ours | theirs)

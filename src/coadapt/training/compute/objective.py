"""The gradient of a recipe's terms over one minibatch."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import torch
from torch import Tensor

from coadapt.core.errors import BadInput
from coadapt.models.local.network import Network
from coadapt.training.batch import IMPOSSIBLE, Batch, Group, required
from coadapt.training.compute.frozen import ReferenceModel, with_instruction
from coadapt.training.compute.policy import Policy, width_of
from coadapt.training.compute.trace import Trace, Tracer, with_rivals
from coadapt.training.parts.penalties import kl_estimate
from coadapt.training.recipe import TrainRecipe
from coadapt.training.slots import Term

MAX_IMPORTANCE_WEIGHT = 2.0
"""Importance weights are truncated at this value, which trades a small bias for a bounded variance."""


@dataclass(frozen=True)
class Rows:
    """Episodes, both as a batch and as traces. `members` holds each one's index within its group.

    Until `scored_by` sets `has_logp_old`, `logp_old` is blank, and each step uses the current policy for it.
    """

    batch: Batch
    traces: list[Trace]
    members: list[int]
    has_logp_old: bool = False
    rivals: list[Trace] | None = None
    """The traces with the reference's likeliest tokens beside each choice, if a term reads those."""

    @classmethod
    def of(cls, network: Network, recipe: TrainRecipe, groups: Sequence[Group]) -> Self | None:
        """The episodes that can have a gradient, if there are any."""
        tracer, found = Tracer(network), []
        for index, group in enumerate(groups):
            rows = [
                (index, member, a, advantage, trace)
                for member, (a, advantage) in enumerate(zip(group, recipe.advantages(group), strict=True))
                if (recipe.credit or recipe.moves(advantage))
                and (
                    trace := tracer(
                        with_instruction(network, a, a.instruction) if a.instruction else a.turns, a.gates
                    )
                )
            ]
            found += rows if len(rows) == 2 or not recipe.flags.uses_pairs else []
        if not found:
            return None
        indices, members, attempts, advantages, traces = map(list, zip(*found, strict=True))
        mask, turn = torch.zeros(2, len(found), width_of(traces), dtype=torch.long)
        for row, (attempt, trace) in enumerate(zip(attempts, traces, strict=True)):
            columns = [choice.column for reply in trace for choice in reply.choices]
            turns = [number for number, tokens in enumerate(attempt.turns) for _ in tokens.reply]
            mask[row, columns], turn[row, columns] = 1, torch.tensor(turns)[columns]
        mask, turn = mask.bool().to(network.device), turn.to(network.device)
        blank = torch.zeros(mask.shape, device=network.device)
        advantage = blank.new_tensor(advantages)[:, None] * mask
        batch = Batch(blank, advantage, mask, blank, blank, turn=turn, attempts=attempts, group=indices)
        return cls(batch.but(spell=partial(_spell, network)), traces, members)

    def but(self, **changes: object) -> Self:
        return replace(self, batch=self.batch.but(**changes))

    def beside(self, reference: ReferenceModel, top: int) -> Self:
        """Fill in the reference's log-probabilities, and those of its `top` likeliest tokens."""
        if not top:
            return self.but(logp_ref=reference.logp(self.traces))
        ids = reference.model.likeliest(self.traces, top)
        rivals = [with_rivals(trace, its) for trace, its in zip(self.traces, ids.tolist(), strict=True)]
        rows = replace(self, rivals=rivals)
        logp, others = rows.unstacked(reference.logp(rivals))
        return rows.but(logp_ref=logp, logp_ref_top=others.where(ids >= 0, IMPOSSIBLE))

    def unstacked(self, scores: Tensor) -> tuple[Tensor, Tensor]:
        """Part the scores of `rivals or traces` into those of the tokens, and those of their rivals."""
        depth = width_of(self.rivals) // width_of(self.traces) if self.rivals else 1
        stacked = scores.view(len(scores), -1, depth)
        return stacked[..., 0], stacked[..., 1:]

    def scored_by(self, policy: Policy) -> Self:
        """Fill in the policy's current log-probabilities and entropies. The first call sets `logp_old`."""
        (logp, top), (entropy, _) = map(self.unstacked, policy.logp_and_entropy(self.rivals or self.traces))
        old = self.batch.logp_old if self.has_logp_old else logp
        return replace(self.but(logp=logp, logp_top=top, entropy=entropy, logp_old=old), has_logp_old=True)

    def logp_sampled(self) -> Tensor:
        """What the sampler recorded, [episode, token]. It is NaN for all but plain samples."""
        sampled = torch.full(self.batch.mask.shape, torch.nan)
        for row, trace in enumerate(self.traces):
            choices = [x for reply in trace if not reply.shaped for x in reply.choices if x.logp_sampled]
            sampled[row, [x.column for x in choices]] = torch.tensor([x.logp_sampled for x in choices])
        return sampled.to(self.batch.mask.device)

    def select(self, rows: list[int]) -> Self:
        traces, members = [self.traces[row] for row in rows], [self.members[row] for row in rows]
        batch, rivals = (
            self.batch.select(rows, width_of(traces)),
            self.rivals and [self.rivals[n] for n in rows],
        )
        return replace(self, batch=batch, traces=traces, members=members, rivals=rivals)


@dataclass
class Sums:
    """Totals over the micro-batches of one step. `logp` is [episode, token], from before the step."""

    logp: Tensor
    loss: float = 0.0
    entropy: float = 0.0
    kl: float = 0.0
    trained_tokens: int = 0
    tree_tokens: int = 0
    logp_gap: float = 0.0
    total_logp_gap: float = 0.0


def backward(policy: Policy, terms: Sequence[Term], rows: Rows, weight: Tensor, corrects: bool) -> Sums:
    """Add the gradient of the terms to the policy's. `weight` is [episode, 1] or [episode, token].

    If a term couples rows, each micro-batch differentiates the whole loss with the other rows held constant.
    If it `corrects`, each token is also weighted by how much likelier the trainer found it than the sampler.
    """
    sampled = rows.logp_sampled()
    sums, couples = Sums(torch.zeros_like(rows.batch.logp)), any(term.couples for term in terms)
    traces = rows.rivals or rows.traces
    held = rows.scored_by(policy).batch if couples and not policy.fits(traces) else None
    for stacked in policy.micro_batches(traces, fewest=couples and held is None):
        (logp, top), (entropy, _) = rows.unstacked(stacked.logp), rows.unstacked(stacked.entropy)
        scores = stacked._replace(logp=logp)
        own = rows.batch.select(scores.rows, logp.shape[1]).but(logp=logp, logp_top=top, entropy=entropy)
        batch = (
            _with_gradient_in(held or rows.batch, own, scores.rows, alone=held is None) if couples else own
        )
        batch = batch if rows.has_logp_old else batch.but(logp_old=batch.logp.detach())
        part = slice(None) if couples else (scores.rows, slice(scores.logp.shape[1]))
        importance = (batch.logp_old - sampled[part]).exp().nan_to_num(1.0).clamp(max=MAX_IMPORTANCE_WEIGHT)
        loss = total_loss(terms, batch, weight[part] * importance if corrects else weight[part])
        loss.backward()
        sums.loss = loss.item() + (0.0 if couples else sums.loss)
        sums.logp[scores.rows, : scores.logp.shape[1]] = scores.logp.detach()
        sums.entropy += own.entropy.sum().item()
        sums.kl += 0.0 if own.logp_ref is None else kl_estimate(own.drift.detach()).sum().item()
        sums.trained_tokens += int(own.mask.sum())
        sums.tree_tokens += scores.tokens
        gaps = (scores.logp.detach() - sampled[scores.rows, : scores.logp.shape[1]]).nan_to_num().abs()
        sums.logp_gap = max(sums.logp_gap, gaps.max().item())
        sums.total_logp_gap += gaps.sum().item()
    return sums


def total_loss(terms: Sequence[Term], batch: Batch, weight: Tensor) -> Tensor:
    return (torch.stack([_losses(term, batch) for term in terms]).sum(0) * weight)[batch.mask].sum()


def _losses(term: Term, batch: Batch) -> Tensor:
    losses, logp = term(batch), batch.logp
    if not (
        isinstance(losses, Tensor)
        and (losses.shape, losses.requires_grad) == (logp.shape, logp.requires_grad)
    ):
        raise BadInput(
            f"{type(term).__name__} must return a loss for each token: a tensor that is computed from "
            "`batch.logp` and has its shape."
        )
    return losses


def _with_gradient_in(whole: Batch, own: Batch, rows: list[int], alone: bool) -> Batch:
    """`whole`, with a gradient only in the `rows` that `own` has. Every micro-batch sees the same values."""

    def in_whole_batch(x: Tensor) -> Tensor:
        wide = x.new_zeros(*whole.logp.shape, *x.shape[2:])
        wide[rows, : x.shape[1]] = x
        return wide

    logp, top = in_whole_batch(own.logp), in_whole_batch(required(own.logp_top, "top"))
    if alone:
        return whole.but(logp=logp, logp_top=top, entropy=in_whole_batch(own.entropy))
    top = required(whole.logp_top, "top") + (top - top.detach())
    return whole.but(logp=whole.logp + (logp - logp.detach()), logp_top=top)


def _spell(network: Network, token: int) -> str:
    return str(network.lexicon.decode_bytes([token]).decode(errors="replace"))

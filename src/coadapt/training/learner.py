"""Groups of episodes in, a better adapter out."""

import logging
import math
import random
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from statistics import fmean

import torch
from torch import Tensor

from coadapt.core.episode import Episode
from coadapt.core.errors import BadInput
from coadapt.core.record import derive_seed
from coadapt.models.local.adapter import Adapter
from coadapt.models.local.network import Network
from coadapt.training.batch import Batch, Group, given
from coadapt.training.compute.blending import Rounds
from coadapt.training.compute.critic import ValueNetwork
from coadapt.training.compute.frozen import ReferenceModel, TeacherModel, read_peft
from coadapt.training.compute.lora import Lora, diverged
from coadapt.training.compute.objective import Rows, backward, total_loss
from coadapt.training.compute.policy import Policy
from coadapt.training.compute.scalar import with_head, without_head
from coadapt.training.compute.state import read_state, write_state
from coadapt.training.compute.team import Team
from coadapt.training.compute.trace import Tracer
from coadapt.training.overlap import importance
from coadapt.training.parts.numbers import is_flat
from coadapt.training.recipe import TrainRecipe
from coadapt.training.slots import Term
from coadapt.training.update import Update, summary

MOST_CORRECTIONS = 32
"""Steps on a penalty alone, after which an update that still breaks its bound counts as diverged."""

Groups = Sequence[Sequence[Episode]]


class Learner:
    """Trains a fresh adapter, or goes on from the adapter in `weights` and the optimiser's `state`."""

    def __init__(
        self,
        network: Network,
        recipe: TrainRecipe,
        *,
        seed: int,
        weights: Path | None = None,
        state: Path | None = None,
        team: Team | None = None,
    ) -> None:
        self._network, self._recipe, self._seed, self._team = network, recipe, seed, team or Team()
        self._lora = lora = Lora(_start(network, recipe, seed, weights), network.device)
        self._reference = ReferenceModel(network, recipe, lora.adapter) if recipe.needs_reference else None
        self._teacher = TeacherModel(network, recipe) if recipe.needs_teacher else None
        self._critic = (
            ValueNetwork(network, recipe, derive_seed(seed, "critic")) if recipe.flags.uses_values else None
        )
        self._rounds = Rounds(lora, recipe.merge) if recipe.merge else None
        self._warned = False

        self._tensors = {"updates": torch.tensor(0), **lora.optimiser}
        for keeper in (self._reference, self._critic, self._rounds):
            self._tensors |= keeper.tensors if keeper else {}
        if state is not None:
            self._recipe = read_state(state, self._tensors, recipe)

    async def update(self, groups: Groups) -> Update:
        """Learn from one group of episodes for each task. If this raises, nothing has changed."""
        values = [episode.value for group in groups for episode in group if episode.value is not None]
        update = await self._network.run(self._update_or_undo, groups)
        return update.but(reward=fmean(values) if values else None, refused_replies=self._refused(groups))

    async def measure(self, groups: Groups) -> dict[str, float]:
        """The loss on `groups` and what the parts report of them, with nothing learned."""
        return await self._network.run(
            self._measure, [group for group in map(self._recipe.group, groups) if group]
        )

    async def close_round(self) -> bool:
        """End a merging recipe's round early, so that `weights` has all its updates. Whether one was open."""
        if self._rounds is None:
            return False
        return await self._network.run(self._rounds.close, int(self._tensors["updates"]))

    def weights(self) -> bytes:
        """The adapter's file."""
        return self._lora.adapter.to_bytes()

    def state(self) -> bytes:
        """All that a new learner needs, beside `weights`, to go on exactly as this one would."""
        return write_state(self._tensors, self._recipe)

    @cached_property
    def _policy(self) -> Policy:
        return self._team.policy(self._network, self._lora, int(self._recipe.memory_gb * 1e9))

    def _update_or_undo(self, groups: Groups) -> Update:
        recipe, live = self._recipe, [self._lora.vector, *self._tensors.values()]
        before, update = [tensor.clone() for tensor in live], Update()
        try:
            self._recipe = recipe.fitted(groups)
            update = self._update([group for group in map(self._recipe.group, groups) if group])
        finally:
            if not update.trained_episodes:
                self._recipe = recipe
                for tensor, saved in zip(live, before, strict=True):
                    tensor.copy_(saved)
        return update

    def _update(self, groups: list[Group]) -> Update:
        recipe, rows = self._recipe, self._rows(groups)
        if rows is None:
            return Update()
        epochs = self._epochs(len(groups), set(rows.batch.group))
        minibatches = [minibatch for epoch in epochs for minibatch in epoch]
        outlives = recipe.flags.uses_old and (len(minibatches) > 1 or recipe.flags.enforces)
        if not rows.looked and (outlives or recipe.staleness):
            rows = rows.seen_by(self._policy)

        steps, logp = [], torch.zeros_like(rows.batch.logp)
        for minibatch in minibatches:
            inside = [row for row, group in enumerate(rows.batch.group) if group in minibatch]
            own = rows.select(inside)
            step, logp[inside, : own.batch.mask.shape[1]] = self._step(
                recipe.terms, own, self._weight(groups, minibatch, own)
            )
            if self._critic:
                step = step.but(value_loss=self._critic.step(own.traces, given(own.batch.target, "target")))
            steps.append(step)
        reports = self._hold_bounds(rows, groups)
        reports |= self._finish(
            rows.batch.but(logp=logp, logp_old=rows.batch.logp_old if rows.looked else logp)
        )
        flat = sum(len(turn.prompt) + len(turn.reply) for a in rows.batch.attempts for turn in a.turns)
        return summary(steps, len(epochs[0])).but(
            trained_episodes=len(rows.traces), flat_tokens=flat, reports=reports
        )

    def _rows(self, groups: list[Group]) -> Rows | None:
        """The episodes to learn from, with all that the recipe's parts asked to be shown."""
        recipe, rows = self._recipe, Rows.of(self._network, self._recipe, groups)
        # Where every reward is the same, a critic's advantages are only its own errors.
        if rows is None or (
            self._critic and not self._teacher and is_flat([a.reward for a in rows.batch.attempts])
        ):
            return None
        if self._reference:
            rows = rows.but(logp_ref=self._reference.logp(rows.traces))
        if self._teacher:
            rows = rows.but(logp_teacher=(taught := self._teacher.logp(rows.batch.attempts)))
            if recipe.flags.uses_gain:
                rows = rows.but(gain=taught - self._teacher.logp(rows.batch.attempts, adapted=False))
        if self._critic:
            rows = rows.but(value=self._critic.values(rows.traces))
        return self._credited(rows.seen_by(self._policy)) if recipe.credit else rows

    def _credited(self, rows: Rows) -> Rows | None:
        batch = rows.batch
        for credit in self._recipe.credit:
            batch = credit(batch)
            if not (isinstance(batch, Batch) and batch.advantage.shape == rows.batch.mask.shape):
                raise BadInput(
                    f"{type(credit).__name__} must return `batch.but(advantage=...)`, in the same shape."
                )
        advantage = batch.advantage.where(batch.mask & ~(batch.broke_rule & (batch.advantage > 0)), 0)
        sizes = advantage.abs().amax(1).tolist()
        moving = [row for row, size in enumerate(sizes) if self._critic or self._recipe.moves(size)]
        return rows.but(advantage=advantage, target=batch.target).select(moving) if any(sizes) else None

    def _epochs(self, groups: int, moving: set[int]) -> list[list[list[int]]]:
        """The groups of each minibatch of each epoch. Those without a gradient still count in averages."""
        count = math.ceil(len(moving) / (self._recipe.minibatch_tasks or groups))
        generator = random.Random(derive_seed(self._seed, "minibatches", self._lora.steps))
        idle = sorted(set(range(groups)) - moving)
        orders = [generator.sample(sorted(moving), len(moving)) + idle for _ in range(self._recipe.epochs)]
        return [[sorted(order[start::count]) for start in range(count)] for order in orders]

    def _weight(self, groups: list[Group], minibatch: Sequence[int], rows: Rows) -> Tensor:
        """Weights are fixed before a step is split up, so the split cannot change them."""
        members = [(index, member) for index in minibatch for member in range(len(groups[index]))]
        weights = dict(zip(members, self._recipe.reduce([groups[index] for index in minibatch]), strict=True))
        weight = rows.batch.logp.new_tensor(
            [[weights[at]] for at in zip(rows.batch.group, rows.members, strict=True)]
        )
        stale = self._recipe.staleness and rows.looked and not self._recipe.flags.uses_pairs
        return weight * importance(rows) if stale else weight

    def _step(self, terms: Sequence[Term], rows: Rows, weight: Tensor) -> tuple[Update, Tensor]:
        """One optimiser step, and the log-probabilities that it saw."""
        self._lora.gradient.zero_()
        sums = backward(self._policy, terms, self._with_mismatched(rows), weight)
        self._team.add_up(sums, self._lora.gradient, terms)
        step = Update(
            trained_tokens=sums.trained_tokens,
            tree_tokens=sums.tree_tokens,
            loss=sums.loss,
            entropy=sums.entropy / sums.trained_tokens,
            kl=sums.kl / sums.trained_tokens if self._reference else None,
            logp_gap=sums.logp_gap,
            grad_norm=self._lora.step(sums.loss, self._recipe.learning_rate, self._recipe.max_grad_norm),
        )
        return step, sums.logp

    def _with_mismatched(self, rows: Rows) -> Rows:
        """Each first prompt is followed by the first reply of the row one group's length before it."""
        if not (self._reference and self._recipe.flags.uses_mismatched):
            return rows
        firsts, tracer = [attempt.turns[0] for attempt in rows.batch.attempts], Tracer(self._network)
        shift = max(map(len, rows.batch.groups))
        crossed = [tracer([firsts[row - shift].but(prompt=turn.prompt)]) for row, turn in enumerate(firsts)]
        if not (traces := [trace for trace in crossed if trace]):
            return rows
        return rows.but(
            mismatched=(self._policy.logp(traces) - self._reference.logp(traces)).sum(1).mean().item()
        )

    def _hold_bounds(self, rows: Rows, groups: list[Group]) -> dict[str, float]:
        """Look at the policy that the update ends with, where the recipe sets a bound on it."""
        enforcing, most = [p for p in self._recipe.penalties if p.enforces], self._recipe.max_drift
        if not enforcing and most is None:
            return {}
        for corrections in range(MOST_CORRECTIONS + 1):
            batch = rows.seen_by(self._policy).batch
            if not (broken := [penalty for penalty in enforcing if not penalty.holds(batch)]):
                break
            if not corrections:
                self._lora.optimiser["mean"].zero_()  # Its momentum points out of the bound.
            self._step(broken, rows, self._weight(groups, range(len(groups)), rows))
        else:
            raise diverged(f"{MOST_CORRECTIONS} steps did not bring it back into the trust region")
        if most is not None and not (drift := batch.drift[batch.mask].abs().mean().item()) <= most:
            raise diverged(f"tokens are {drift:.3g} nats from the reference, and `max_drift` is {most:g}")
        return {"corrections": corrections} if enforcing else {}

    def _finish(self, seen: Batch) -> dict[str, float]:
        """Let all that follows the policy catch up with it."""
        reports = self._reports(seen)
        self._recipe = self._recipe.with_parts(lambda part: part.adapt(seen))
        updates = int(self._tensors["updates"].add_(1))
        restarted = self._rounds is not None and self._rounds.after(updates)
        if self._reference:
            self._reference.after(updates, restarted)
        return reports

    def _reports(self, batch: Batch) -> dict[str, float]:
        return {name: figure for part in self._recipe.parts for name, figure in part.report(batch).items()}

    def _measure(self, groups: list[Group]) -> dict[str, float]:
        if (rows := self._rows(groups)) is None:
            return {}
        batch = self._with_mismatched(rows.seen_by(self._policy)).batch
        loss = total_loss(self._recipe.terms, batch, self._weight(groups, range(len(groups)), rows))
        return {"loss": loss.item()} | self._reports(batch)

    def _refused(self, groups: Groups) -> int:
        replies = [step.reply.tokens for group in groups for episode in group for step in episode.model_steps]
        refused = sum(1 for t in replies if t and t.reply and not self._recipe.trains_on(t))
        if refused and not self._warned:
            self._warned = True
            logging.getLogger(__name__).warning(
                f"{refused} replies were greedy, filtered or steered, so they have no importance ratio and "
                'this method does not learn from them. `method = "rft"` does.'
            )
        return refused


def _start(network: Network, recipe: TrainRecipe, seed: int, weights: Path | None) -> Adapter:
    """Without weights of its own, a policy starts as its reference."""
    if not network.linears:
        raise BadInput(f"{network.name!r} has no linear layers for LoRA to adapt. Choose another model.")
    if weights is not None:
        adapter = Adapter.read(weights)
        without_head(adapter).check_fits(network)
    elif recipe.reference.adapter:
        adapter = read_peft(recipe.reference.adapter, network)
    else:
        adapter = Adapter.fresh(network, recipe.rank, recipe.alpha, seed)
        return with_head(adapter, network, seed) if recipe.loss.scores else adapter
    if (adapter.rank, adapter.alpha) != (recipe.rank, recipe.alpha):
        raise BadInput(
            f"The adapter {weights or recipe.reference.adapter} has rank {adapter.rank} and alpha "
            f"{adapter.alpha:g}. Give `rank` and `alpha` those values under [train], or start a new run."
        )
    return adapter

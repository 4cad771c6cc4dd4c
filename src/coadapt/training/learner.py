"""Updates a LoRA adapter from groups of episodes, by following a recipe."""

import logging
import math
import random
from collections.abc import Sequence
from functools import cached_property, partial
from pathlib import Path
from statistics import fmean

import torch
from torch import Tensor

from coadapt.core.episode import Episode
from coadapt.core.errors import BadInput
from coadapt.core.record import derive_seed
from coadapt.models.local.loading import computing
from coadapt.models.local.network import Network
from coadapt.training.batch import Batch, Group, required
from coadapt.training.compute.average import WeightAverage
from coadapt.training.compute.blending import MergeRounds
from coadapt.training.compute.critic import ValueNetwork
from coadapt.training.compute.experts import trainable
from coadapt.training.compute.frozen import EarlierPolicies, ReferenceModel, TeacherModel
from coadapt.training.compute.lora import Lora, diverged
from coadapt.training.compute.objective import Rows, Sums, backward, total_loss
from coadapt.training.compute.policy import Policy
from coadapt.training.compute.sensitivity import calibration
from coadapt.training.compute.starting import starting_adapter
from coadapt.training.compute.state import read_state, write_state
from coadapt.training.compute.stepping import RuledStep
from coadapt.training.compute.team import Team
from coadapt.training.compute.trace import Tracer
from coadapt.training.parts.numbers import is_flat
from coadapt.training.recipe import TrainRecipe
from coadapt.training.slots import Term
from coadapt.training.update import Update, summary

MAX_CORRECTIONS = 32
"""The most steps on a penalty alone. An update that still breaks the penalty's bound has diverged."""

Groups = Sequence[Sequence[Episode]]


class Learner:
    """Trains a new adapter, or continues from the adapter in `weights` and the optimiser's `state`."""

    @computing()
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
        self._lora = lora = Lora(starting_adapter(network, recipe, seed, weights), network.device)
        self._opponents = recipe.opponents and EarlierPolicies(network, recipe, lora, recipe.opponents)
        self._reference = self._opponents or (
            ReferenceModel(network, recipe, lora.adapter) if recipe.needs_reference else None
        )
        self._trainable = trainable(lora, recipe.experts) if lora.adapter.experts else None
        self._teacher = TeacherModel(network, recipe) if recipe.needs_teacher else None
        self._critic = (
            ValueNetwork(network, recipe, derive_seed(seed, "critic")) if recipe.flags.uses_values else None
        )
        self._rounds = MergeRounds(lora, recipe.merge) if recipe.merge else None
        self._average = WeightAverage(lora) if recipe.average_weights and not recipe.merge else None
        self._warned = False
        self._undo: list[tuple[Tensor, Tensor]] = []

        self._tensors = {"updates": torch.tensor(0), **lora.optimiser}
        for stateful in (self._reference, self._critic, self._rounds, self._average):
            self._tensors |= stateful.tensors if stateful else {}
        if state is not None:
            self._recipe = read_state(state, self._tensors, recipe)

    async def update(self, groups: Groups) -> Update:
        """Learn from one group of episodes for each task. If this raises, nothing has changed."""
        values = [episode.value for group in groups for episode in group if episode.value is not None]
        update = await self._network.run(self._update_or_undo, groups)
        return update.but(reward=fmean(values) if values else None, refused_replies=self._refused(groups))

    async def measure(self, groups: Groups) -> dict[str, float]:
        """Compute the loss on `groups` and the parts' reports, without changing the weights."""
        return await self._network.run(self._measure, self._recipe.groups(groups))

    async def combine_weights(self) -> bool:
        """End training: make `weights` the average of the steps, or merge an unfinished round into them.

        Returns:
            Whether there was anything to combine.
        """
        if self._average:
            await self._network.run(self._average.adopt)
            return True
        if self._rounds:
            return await self._network.run(self._rounds.close, int(self._tensors["updates"]))
        return False

    def weights(self) -> bytes:
        """The adapter, as the bytes of its file."""
        return self._lora.adapter.to_bytes()

    def state(self) -> bytes:
        """Everything besides `weights` that a new learner needs to continue exactly as this one would."""
        return write_state(self._tensors, self._recipe)

    @cached_property
    def _policy(self) -> Policy:
        memory_bytes = self._network.memory.for_activations(self._recipe.memory_gb)
        return self._team.policy(self._network, self._lora, memory_bytes)

    @cached_property
    def _calibration(self) -> float:
        return self._team.agreed(calibration(self._network)) if self._recipe.calibrate else 1.0

    @property
    def _corrects(self) -> bool:
        """Whether the loss takes its samples for the policy's own, so the sampler's gap needs correcting."""
        flags = self._recipe.flags
        return (flags.uses_old or self._recipe.staleness > 0) and not flags.uses_pairs

    def _update_or_undo(self, groups: Groups) -> Update:
        recipe, update = self._recipe, Update()
        try:
            self._recipe = recipe.fitted(groups)
            if self._opponents and recipe.opponents and recipe.opponents.optimistic:
                self._keep_for_undo()
                self._opponents.rewind()
                self._update(self._recipe.groups(groups))
                self._opponents.add_checkpoint()
            update = self._update(self._recipe.groups(groups))
        finally:
            undo, self._undo = self._undo, []
            if not update.trained_episodes:
                self._recipe = recipe
                for tensor, saved in undo:
                    tensor.copy_(saved)
        return update

    def _update(self, groups: list[Group]) -> Update:
        recipe, rows = self._recipe, self._rows(groups)
        if rows is None:
            return Update()
        epochs = self._epochs(len(groups), set(rows.batch.group))
        minibatches = [minibatch for epoch in epochs for minibatch in epoch]
        moves_on = len(minibatches) > 1 or recipe.flags.enforces
        if not rows.has_logp_old and moves_on and (recipe.flags.uses_old or self._corrects):
            rows = rows.scored_by(self._policy)

        steps, logp = [], torch.zeros_like(rows.batch.logp)
        for minibatch in minibatches:
            inside = [row for row, group in enumerate(rows.batch.group) if group in minibatch]
            own = rows.select(inside)
            step, logp[inside, : own.batch.mask.shape[1]] = self._step(
                recipe.terms, own, self._weight(groups, minibatch, own)
            )
            if self._critic:
                step = step.but(
                    value_loss=self._critic.step(
                        own.traces, required(own.batch.target, "target"), self._calibration
                    )
                )
            steps.append(step)
        reports = self._enforce_bounds(rows, groups)
        reports |= self._finish(
            rows.batch.but(logp=logp, logp_old=rows.batch.logp_old if rows.has_logp_old else logp)
        )
        flat = sum(len(turn.prompt) + len(turn.reply) for a in rows.batch.attempts for turn in a.turns)
        return summary(steps, len(epochs[0])).but(
            trained_episodes=len(rows.traces), flat_tokens=flat, reports=reports
        )

    def _rows(self, groups: list[Group]) -> Rows | None:
        """The episodes to learn from, with every tensor that the recipe's flags ask for."""
        recipe, rows = self._recipe, Rows.of(self._network, self._recipe, groups)
        # Where every reward is the same, a critic's advantages are only its own errors.
        if rows is None or (self._critic and not self._teacher and _rewarded_alike(rows.batch.attempts)):
            return None
        if self._reference:
            rows = rows.beside(self._reference, max(term.top_tokens for term in recipe.terms))
        if self._teacher:
            rows = rows.but(logp_teacher=(logp_teacher := self._teacher.logp(rows.batch.attempts)))
            if recipe.flags.uses_gain:
                rows = rows.but(gain=logp_teacher - self._teacher.logp(rows.batch.attempts, adapted=False))
        if self._critic:
            rows = rows.but(value=self._critic.values(rows.traces))
        return self._with_credit(rows.scored_by(self._policy)) if recipe.credit else rows

    def _with_credit(self, rows: Rows) -> Rows | None:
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
        """The groups in each minibatch of each epoch. Groups without a gradient still count in averages."""
        count = math.ceil(len(moving) / (self._recipe.minibatch_tasks or groups))
        generator = random.Random(derive_seed(self._seed, "minibatches", self._lora.steps))
        idle = sorted(set(range(groups)) - moving)
        orders = [generator.sample(sorted(moving), len(moving)) + idle for _ in range(self._recipe.epochs)]
        return [[sorted(order[start::count]) for start in range(count)] for order in orders]

    def _weight(self, groups: list[Group], minibatch: Sequence[int], rows: Rows) -> Tensor:
        """The weights of the tokens' losses. They are set before a step is split into micro-batches."""
        members = [(index, member) for index in minibatch for member in range(len(groups[index]))]
        weights = dict(zip(members, self._recipe.reduce([groups[index] for index in minibatch]), strict=True))
        return rows.batch.logp.new_tensor(
            [[weights[at]] for at in zip(rows.batch.group, rows.members, strict=True)]
        )

    def _step(self, terms: Sequence[Term], rows: Rows, weight: Tensor) -> tuple[Update, Tensor]:
        """Take one optimiser step. Return its figures and the log-probabilities from before it."""
        warmed = min((self._lora.steps + 1) / max(self._recipe.warmup_steps, 1), 1)
        rate = warmed * self._calibration * self._recipe.learning_rate
        sums = self._backward(terms, rows := self._with_mismatched(rows), weight)
        # Nothing changes before an update's first step, whose activations have now made room for a copy.
        self._keep_for_undo()
        step = Update(
            trained_tokens=sums.trained_tokens,
            tree_tokens=sums.tree_tokens,
            loss=sums.loss,
            entropy=sums.entropy / sums.trained_tokens,
            kl=sums.kl / sums.trained_tokens if self._reference else None,
            learning_rate=rate,
            logp_gap=sums.logp_gap,
            mean_logp_gap=sums.total_logp_gap / sums.trained_tokens,
            grad_norm=self._lora.checked_norm(sums.loss),
        )
        descend = partial(self._lora.step, sums.loss, rate, self._recipe.max_grad_norm)
        if rule := self._recipe.step:
            rule(
                RuledStep(
                    self._network, self._lora, self._policy, rows, terms, weight, self._backward, descend
                )
            )
        else:
            descend()
        if self._average:
            self._average.add_step()
        return step, sums.logp

    def _backward(self, terms: Sequence[Term], rows: Rows, weight: Tensor) -> Sums:
        """Leave the gradient of the terms in the adapter's."""
        self._lora.gradient.zero_()
        sums = backward(self._policy, terms, rows, weight, self._corrects)
        self._team.add_up(sums, self._lora.gradient, terms)
        if self._trainable is not None:
            self._lora.gradient.mul_(self._trainable)
        return sums

    def _keep_for_undo(self) -> None:
        self._undo = self._undo or [(x, x.clone()) for x in (self._lora.vector, *self._tensors.values())]

    def _with_mismatched(self, rows: Rows) -> Rows:
        """Fill in `mismatched`. Each row's first prompt gets the first reply of the row one group earlier."""
        if not (self._reference and self._recipe.flags.uses_mismatched):
            return rows
        firsts, tracer = [attempt.turns[0] for attempt in rows.batch.attempts], Tracer(self._network)
        shift = max(map(len, rows.batch.groups))
        mismatched = [
            tracer([firsts[row - shift].but(prompt=turn.prompt)], rows.traces[row][0].gates)
            for row, turn in enumerate(firsts)
        ]
        if not (traces := [trace for trace in mismatched if trace]):
            return rows
        return rows.but(
            mismatched=(self._policy.logp(traces) - self._reference.logp(traces)).sum(1).mean().item()
        )

    def _enforce_bounds(self, rows: Rows, groups: list[Group]) -> dict[str, float]:
        """Bring the updated policy within the penalties' bounds, and check it against `max_drift`."""
        enforcing, max_drift = [p for p in self._recipe.penalties if p.enforces], self._recipe.max_drift
        if not enforcing and max_drift is None:
            return {}
        for corrections in range(MAX_CORRECTIONS + 1):
            batch = rows.scored_by(self._policy).batch
            if not (broken := [penalty for penalty in enforcing if not penalty.holds(batch)]):
                break
            if not corrections:
                self._lora.optimiser["mean"].zero_()  # Adam's momentum points away from the bound.
            self._step(broken, rows, self._weight(groups, range(len(groups)), rows))
        else:
            raise diverged(f"{MAX_CORRECTIONS} steps did not bring it back into the trust region")
        if max_drift is not None and not (drift := batch.drift[batch.mask].abs().mean().item()) <= max_drift:
            raise diverged(
                f"tokens are {drift:.3g} nats from the reference, and `max_drift` is {max_drift:g}"
            )
        return {"corrections": corrections} if enforcing else {}

    def _finish(self, seen: Batch) -> dict[str, float]:
        """Collect the parts' reports, and then advance the adaptive parts, the merging and the reference."""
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
        batch = self._with_mismatched(rows.scored_by(self._policy)).batch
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


def _rewarded_alike(attempts: Group) -> bool:
    """Whether all have one reward, and none got a part of it before its last turn."""
    early = (reward for attempt in attempts for reward in attempt.turn_rewards[:-1])
    return is_flat([attempt.reward for attempt in attempts]) and not any(early)

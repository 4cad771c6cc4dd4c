"""The training loop: an adapter learns from episodes of the harness that it will run under."""

from collections.abc import Callable, Iterator
from contextlib import AsyncExitStack, aclosing
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Protocol, cast

from coadapt.core.candidate import Candidate
from coadapt.core.chat import Backend, Model
from coadapt.core.episode import Episode
from coadapt.core.errors import BadInput, Outage, RunFailed
from coadapt.core.history import Born, Edit, Trained
from coadapt.core.lab import Lab, SearchLab
from coadapt.core.record import JsonObject
from coadapt.models.local.adapter import SHARED, experts_in
from coadapt.models.local.engine import LocalEngine
from coadapt.models.local.network import Network
from coadapt.training.compute.frozen import load_teacher
from coadapt.training.compute.starting import starting_adapter, with_experts
from coadapt.training.compute.trainable import check_trainable
from coadapt.training.data.demonstrations import Demonstrations
from coadapt.training.data.episodes import ExampleEpisodes
from coadapt.training.data.examples import read_examples
from coadapt.training.learner import Groups, Learner
from coadapt.training.materials import Materials
from coadapt.training.overlap import SampleSource, overlapped
from coadapt.training.recipe import TrainRecipe, check_materials
from coadapt.training.revisions.context import RolloutContext
from coadapt.training.sampling import RolloutSampler
from coadapt.training.update import Update

MAX_IDLE_UPDATES = 4
"""After this many updates in a row with nothing to learn from, training stops and returns its budget."""


class Learns(Protocol):
    """The interface of a `Learner`, whether it runs in this process or on a cluster."""

    async def update(self, groups: Groups) -> Update: ...

    def weights(self) -> bytes: ...

    def state(self) -> bytes: ...


@dataclass(frozen=True)
class Training:
    """The improver that trains weights. It alternates sampling and updating until its budget is spent.

    With `demonstrations`, a method that imitates learns from a task's reference where no sample solved it.
    """

    network: Network
    recipe: TrainRecipe
    method: str
    demonstrations: Demonstrations | None
    judge: Backend | None = None
    learners: Callable[..., Learns] | None = None
    """Makes a learner that runs outside this process, from `seed`, `weights` and `state`."""
    materials: Materials = field(default_factory=Materials)

    def __post_init__(self) -> None:
        """Load the models and files that the recipe names, so a mistake shows before any episode is run."""
        recipe = self.recipe
        check_trainable(self.network)
        check_materials(recipe, self.method, self.materials)
        if recipe.needs_teacher or recipe.reference.adapter or recipe.start:
            Learner(self.network, recipe, seed=0)
        if recipe.mix:
            next(self._pairs(recipe.mix, seed=0))
        if recipe.flags.needs_demonstrations and not self.demonstrations:
            raise BadInput(f"[train]: {self.method} learns from references. Remove `references = false`.")

    async def __call__(self, parent: Candidate, lab: Lab, /) -> list[Candidate]:
        if parent.model:  # It runs on a model of `[models]`, which this network's adapter would not fit.
            return []
        demonstrations = self.demonstrations if self.recipe.advantage.imitates else None
        pairs = self._pairs(self.recipe.mix, lab.seed("mix")) if self.recipe.mix else None
        context = RolloutContext(cast(SearchLab, lab), self.recipe, self.network, parent, parent, self.judge)
        context.materials = self.materials
        if self.recipe.flags.strips_harness:
            context.candidate = await _with_starting_harness(parent, context.lab)
        if self.recipe.flags.attacks and (tools := [t.name for t in lab.tools if lab.acts_outside(t.name)]):
            raise BadInput(
                f"[train]: {self.method} trains an attacker, and `{tools[0]}` has outside effects. Train "
                "against a copy of the project whose tools change only the episode's own state."
            )
        origin = context.candidate
        context.candidate = start = await self.starting(origin, lab)
        async with AsyncExitStack() as stack:
            if self.recipe.flags.asks_teacher:
                context.teacher = await self._teacher(lab, stack)
            sampler = RolloutSampler(self.recipe, context, demonstrations, pairs)
            source = await stack.enter_async_context(overlapped(sampler, self.recipe.staleness))
            children = await self.learn(origin, lab, source, start)
        if sampler.keeper:
            await sampler.keeper.watch()
        return children

    async def starting(self, parent: Candidate, lab: Lab) -> Candidate:
        """`parent` with the weights of the recipe's `start` if it has none, and every expert to train."""
        recipe, weights = self.recipe, lab.path(parent.weights) if parent.weights else None
        names = [*(recipe.roles or self.materials.roles), *(self.materials.dials if recipe.experts else ())]
        names += [SHARED] if recipe.experts and recipe.experts.shared else []
        if (weights or not recipe.start) and set(names) <= set(experts_in(weights) if weights else ()):
            return parent
        adapter = starting_adapter(self.network, recipe, lab.seed(), weights)
        adapter = with_experts(adapter, names, self.network, lab.seed()) if names else adapter
        await lab.admit(start := parent.but(weights=lab.save(adapter.to_bytes())), parent)
        return start

    async def learn(
        self, parent: Candidate, lab: Lab, source: SampleSource, start: Candidate | None = None
    ) -> list[Candidate]:
        """Update `parent`, from the weights of `start`, on the data from `source` until that gives no groups.

        Returns:
            The trained candidate, or an empty list if the weights did not change.
        """
        local = partial(Learner, self.network, self.recipe)
        chain = _UpdateChain(self.learners or local, lab, start or parent)
        idle = 0
        while idle < MAX_IDLE_UPDATES:
            groups, rewards = await source(chain.latest, chain.count)
            if not groups:
                break
            figures = await chain.update(groups)
            if "error" in figures:
                lab.note(f"Training stopped early, and the last good weights stay. {figures['error']}")
                break
            idle = 0 if figures["trained_episodes"] else idle + 1
            lab.record(
                Trained(parent=parent.id, step=chain.count, reward=fmean(rewards or [0]), figures=figures)
            )
        if self.recipe.combines_weights:
            await chain.combine_weights(local)
        chain.drop_state()
        if chain.latest == (start or parent):
            if idle:
                lab.note(f"No learning signal: {self.method} found nothing to learn from in {idle} updates.")
            return []
        lab.record(Born(candidate=chain.latest.id, parent=parent.id, method=self.method))
        return [chain.latest]

    async def _teacher(self, lab: Lab, stack: AsyncExitStack) -> Model:
        network, adapter = load_teacher(self.network, self.recipe.teacher)
        engine = await stack.enter_async_context(aclosing(LocalEngine(network)))
        return engine.model(lab.path(lab.save(adapter.to_bytes())) if adapter else None)

    def _pairs(self, path: Path, seed: int) -> Iterator[list[Episode]]:
        examples = read_examples(path)
        if examples is None or examples.kind != "pairs":
            raise BadInput(f"[train] mix: {path} holds no pairs. Give it `chosen` and `rejected` columns.")
        return ExampleEpisodes(self.network, examples.rows).endless(seed)


async def _with_starting_harness(parent: Candidate, lab: SearchLab) -> Candidate:
    """The parent's weights under the harness that the search began with."""
    born = [entry.event for entry in lab.history if isinstance(entry.event, Born)]
    plain = parent.but(harness=lab.candidate(born[0].candidate).harness)
    await lab.admit(plain, parent)
    if all(event.candidate != plain.id for event in born):
        reason = "The harness goes back to the start, and the weights are to learn what its edits did."
        edit = Edit(name="strip", module="wiring", reason=reason, diff=parent.harness.diff(plain.harness))
        lab.record(Born(candidate=plain.id, parent=parent.id, edits=(edit,)))
    return plain


class _UpdateChain:
    """Successive updates of one candidate. Each is stored, so a resumed run continues from the last."""

    def __init__(self, learners: Callable[..., Learns], lab: Lab, parent: Candidate) -> None:
        self._learners, self._lab = learners, lab
        self._learner: Learns | None = None
        self._state: str | None = None
        self.latest = parent
        self.count = 0

    async def update(self, groups: Groups) -> JsonObject:
        """Learn from `groups`, and return the update's figures."""
        self.count += 1
        key = ("update", self.latest.id, self._state, [episode.id for group in groups for episode in group])
        figures = await self._lab.once(key, lambda: self._work(groups))
        weights, state = figures.pop("weights", None), figures.pop("state", None)
        if isinstance(weights, str) and isinstance(state, str):
            self.drop_state()
            await self._advance(weights)
            self._state = state
        return figures

    async def combine_weights(self, learners: Callable[..., Learner]) -> None:
        """Advance from the last step's weights to those that the recipe ends with."""

        async def work() -> JsonObject:
            learner = learners(seed=self._lab.seed(), **self._files())
            return {"weights": self._lab.save(learner.weights())} if await learner.combine_weights() else {}

        if self._state:
            # Stored trainings know this step as "close round".
            combined = await self._lab.once(("close round", self.latest.id, self._state), work)
            if isinstance(weights := combined.get("weights"), str):
                await self._advance(weights)

    def drop_state(self) -> None:
        """Delete the stored optimiser state. It is larger than the adapter, and only the last is needed."""
        if self._state:
            self._lab.path(self._state).unlink(missing_ok=True)

    async def _advance(self, weights: str) -> None:
        child = self.latest.but(weights=weights)
        await self._lab.admit(child, self.latest)
        self.latest = child

    def _files(self) -> dict[str, Path | None]:
        names = {"weights": self.latest.weights, "state": self._state}
        return {key: self._lab.path(name) if name else None for key, name in names.items()}

    async def _work(self, groups: Groups) -> JsonObject:
        lab = self._lab
        if self._learner is None:
            self._learner = self._learners(seed=lab.seed(), **self._files())
        try:
            update = await self._learner.update(groups)
        except Outage:
            raise
        except RunFailed as error:
            return {"error": str(error)}
        if not update.trained_episodes:
            return update.figures
        return update.figures | {
            "weights": lab.save(self._learner.weights()),
            "state": lab.save(self._learner.state()),
        }

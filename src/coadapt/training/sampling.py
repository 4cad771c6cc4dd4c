"""Samples the episodes of each update, and adds demonstrations, revisions and given pairs to them."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from random import Random

from coadapt.core.candidate import Candidate
from coadapt.core.episode import Episode
from coadapt.core.errors import BadInput
from coadapt.core.lab import Trial
from coadapt.core.task import Task
from coadapt.training.batch import GroupWithBaseline
from coadapt.training.data.demonstrations import Demonstrations, takes_turns
from coadapt.training.recipe import TrainRecipe
from coadapt.training.revisions.context import RolloutContext
from coadapt.training.reward_models.keeper import RewardKeeper
from coadapt.training.roles import by_role
from coadapt.training.slots import Rollouts

MAX_DRAWS = 4
"""How many times tasks are drawn to fill an update, when the recipe's filters skip some of them."""

UpdateData = tuple[Rollouts, list[float]]
"""The groups to learn from, and the scores of the episodes that the policy itself sampled."""


class RolloutSampler:
    """Produces the data for each update.

    Its state is not saved. A resumed run asks for the same stored episodes again, which rebuilds the state.
    """

    def __init__(
        self,
        recipe: TrainRecipe,
        context: RolloutContext,
        demonstrations: Demonstrations | None,
        pairs: Iterator[list[Episode]] | None,
    ) -> None:
        self._recipe, self._context = recipe, context
        self._lab, self._start = context.lab, context.candidate
        self._demonstrations, self._pairs = demonstrations, pairs
        self._past: dict[str, list[list[float]]] = defaultdict(list)
        self._baselines: dict[str, list[Episode]] = {}
        self.keeper = RewardKeeper(recipe.reward_model, context) if recipe.reward_model else None

    async def __call__(self, candidate: Candidate, step: int) -> UpdateData:
        self._context.candidate, self._context.step = candidate, step
        groups = await self._groups(candidate, step)
        for group in groups:
            self._past[group[0].task].append(_values(group))
        rewards = [value for group in groups for value in _values(group)]
        if groups and self._demonstrations:
            groups = await self._demonstrations.fill_in(groups, candidate, self._lab)
        if groups and self._recipe.revise:
            groups = await self._revised(groups)
        if roles := self._recipe.roles or self._context.materials.roles:
            groups = by_role(groups, roles)
        if self._pairs:
            groups += [next(self._pairs) for _ in range(sum(map(self._recipe.keeps, groups)))]
        return groups, rewards

    async def _revised(self, groups: Rollouts) -> Rollouts:
        self._context.takes_turns = takes_turns(groups)
        for part in self._recipe.revise:
            groups = await part(groups, self._context)
            if not (isinstance(groups, list) and all(isinstance(g, list) and g for g in groups)):
                raise BadInput(f"{type(part).__name__} must return a list of groups, and none may be empty.")
        known = self._baselines
        return [GroupWithBaseline(g, known[g[0].task]) if g[0].task in known else g for g in groups]

    async def _groups(self, candidate: Candidate, step: int) -> Rollouts:
        """Sample a group for each task. If the recipe refills, more tasks replace those that it drops."""
        recipe, compared = self._recipe, self._recipe.flags.uses_baseline
        cost = recipe.samples * (1 + compared) + bool(self._demonstrations)
        cost += sum(part.cost(recipe.samples) for part in recipe.revise)
        groups: Rollouts = []
        for attempt in range(3 if recipe.refills else 1):
            missing = recipe.tasks_per_update - sum(map(recipe.keeps, groups))
            count = min(missing, self._lab.allowance() // cost)
            # A last update on very few tasks is mostly noise, and its weights would be the ones evaluated.
            if step and not groups and count < recipe.tasks_per_update / 3:
                break
            tasks = self._draw(count, Random(self._lab.seed("tasks", step, attempt)))
            drawn = await self._run(candidate, tasks, step, attempt)
            groups += await self._with_baselines(tasks, drawn) if compared else drawn
        return groups

    def _draw(self, count: int, generator: Random) -> list[Task]:
        wanted: dict[str, Task] = {}
        for _ in range(MAX_DRAWS):
            drawn = self._lab.draw(count - len(wanted))
            for task in drawn:
                if all(part.wants(self._past[task.id], generator) for part in self._recipe.keep):
                    wanted[task.id] = task
            if len(wanted) >= min(count, len(self._lab.tasks)):
                break
        return list(wanted.values()) or drawn

    async def _with_baselines(self, tasks: list[Task], groups: Rollouts) -> Rollouts:
        new = [task for task in tasks if task.id not in self._baselines]
        self._baselines |= {group[0].task: group for group in await self._run(self._start, new, "baseline")}
        return [GroupWithBaseline(group, self._baselines[group[0].task]) for group in groups]

    async def _run(self, candidate: Candidate, tasks: Sequence[Task], *labels: object) -> Rollouts:
        size, temperature = self._recipe.samples, self._recipe.temperature
        seeds = [self._lab.seed(*labels, n) for n in range(size)]
        trials = [
            Trial(candidate=candidate, task=task, temperature=temperature, sample=seed, for_training=True)
            for task in tasks
            for seed in seeds
        ]
        trials = [trial.but(window=self._recipe.window) for trial in trials]
        if self.keeper:  # The scorer sees one episode of each group, so that a hacked reward shows.
            trials = [trial.but(unscored=number % size > 0) for number, trial in enumerate(trials)]
        episodes, starts = await self._lab.run(trials), range(0, len(trials), size)
        groups = [episodes[start : start + size] for start in starts]
        return (
            await self.keeper.rated(groups, [trials[at : at + size] for at in starts])
            if self.keeper
            else groups
        )


def _values(group: Sequence[Episode]) -> list[float]:
    return [episode.value for episode in group if episode.value is not None]

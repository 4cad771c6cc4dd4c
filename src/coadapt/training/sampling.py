"""Which tasks are rolled out for an update, and what joins their episodes."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from random import Random

from coadapt.core.candidate import Candidate
from coadapt.core.episode import Episode
from coadapt.core.errors import BadInput
from coadapt.core.lab import Trial
from coadapt.core.task import Task
from coadapt.training.batch import Compared
from coadapt.training.data.demonstrations import Demonstrations
from coadapt.training.recipe import TrainRecipe
from coadapt.training.revisions.context import RolloutContext
from coadapt.training.slots import Rollouts

MOST_DRAWS = 4
"""Of tasks for one update, where the recipe skips some before any rollout."""

UpdateData = tuple[Rollouts, list[float]]
"""The groups to learn from, and the scores of the episodes that the model itself gave."""


class RolloutSampler:
    """All that it remembers is rebuilt by a resumed run, which asks for the same episodes again."""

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

    async def __call__(self, candidate: Candidate, step: int) -> UpdateData:
        groups = await self._groups(candidate, step)
        for group in groups:
            self._past[group[0].task].append(_values(group))
        rewards = [value for group in groups for value in _values(group)]
        if groups and self._demonstrations:
            groups = await self._demonstrations.fill_in(groups, candidate, self._lab)
        if groups and self._recipe.revise:
            groups = await self._revised(groups, candidate, step)
        if self._pairs:
            groups += [next(self._pairs) for _ in range(sum(map(self._recipe.keeps, groups)))]
        return groups, rewards

    async def _revised(self, groups: Rollouts, candidate: Candidate, step: int) -> Rollouts:
        self._context.candidate, self._context.step = candidate, step
        for part in self._recipe.revise:
            groups = await part(groups, self._context)
            if not (isinstance(groups, list) and all(isinstance(g, list) and g for g in groups)):
                raise BadInput(f"{type(part).__name__} must return a list of groups, and none may be empty.")
        known = self._baselines
        return [Compared(g, known[g[0].task]) if g[0].task in known else g for g in groups]

    async def _groups(self, candidate: Candidate, step: int) -> Rollouts:
        """One group of episodes for each task. If the recipe refills, more tasks replace those it drops."""
        recipe, compared = self._recipe, self._recipe.flags.uses_baseline
        cost = recipe.samples * (1 + compared) + bool(self._demonstrations)
        cost += sum(part.cost(recipe.samples) for part in recipe.revise)
        groups: Rollouts = []
        for attempt in range(3 if recipe.refills else 1):
            missing = recipe.tasks_per_update - sum(map(recipe.keeps, groups))
            count = min(missing, self._lab.allowance() // cost)
            # A last step on a scrap of data is mostly noise, and its weights are the ones that are judged.
            if step and not groups and count < recipe.tasks_per_update / 3:
                break
            tasks = self._draw(count, Random(self._lab.seed("tasks", step, attempt)))
            drawn = await self._run(candidate, tasks, step, attempt)
            groups += await self._with_baselines(tasks, drawn) if compared else drawn
        return groups

    def _draw(self, count: int, generator: Random) -> list[Task]:
        wanted: dict[str, Task] = {}
        for _ in range(MOST_DRAWS):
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
        return [Compared(group, self._baselines[group[0].task]) for group in groups]

    async def _run(self, candidate: Candidate, tasks: Sequence[Task], *labels: object) -> Rollouts:
        size, temperature = self._recipe.samples, self._recipe.temperature
        trials = [
            Trial(candidate=candidate, task=task, temperature=temperature, sample=self._lab.seed(*labels, n))
            for task in tasks
            for n in range(size)
        ]
        episodes = await self._lab.run(trials)
        return [episodes[start : start + size] for start in range(0, len(episodes), size)]


def _values(group: Sequence[Episode]) -> list[float]:
    return [episode.value for episode in group if episode.value is not None]

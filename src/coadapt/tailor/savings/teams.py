"""Makes a team cheaper or faster, by skipping roles and merging calls."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import NamedTuple

from pydantic import Field

from coadapt.core.candidate import Harness
from coadapt.core.embedding import Encoder, Vectors
from coadapt.core.episode import Episode
from coadapt.core.history import Edit
from coadapt.core.lab import Trial
from coadapt.core.task import Task
from coadapt.tailor.savings.chain import Chain
from coadapt.tailor.slots import Source
from coadapt.teams.plans import TeamPlan
from coadapt.teams.roles import Team
from coadapt.teams.routers import Router, TeamFile, features_of, with_plan


class PlanOutcome(NamedTuple):
    """An episode under some plan. Its `cost` is a share of the present agent's mean."""

    episode: Episode
    score: float
    cost: float


@dataclass(frozen=True)
class PlanTrials:
    """Runs the present agent under other plans, on training tasks."""

    team: Team
    chain: Chain
    encoder: Encoder

    @property
    def plan(self) -> TeamPlan:
        return TeamFile.of(self.chain.head.candidate.harness).plan

    def harness(self, plan: TeamPlan, router: Router | None = None) -> Harness:
        return with_plan(self.chain.head.candidate.harness, plan, router)

    def draw(self, episodes: int, each: int = 1) -> list[Task]:
        """Tasks for `each` episodes apiece, within `episodes` and half of what the budget has left."""
        return self.chain.lab.draw(min(episodes, self.chain.lab.allowance() // 2) // each)

    async def features(self, tasks: Sequence[Task]) -> Vectors:
        return await features_of([task.input for task in tasks], self.encoder)

    async def __call__(self, asked: Sequence[tuple[Task, TeamPlan]]) -> list[PlanOutcome]:
        lab, (agent, attempts, _), cost = self.chain.lab, self.chain.head, self.chain.objective.cost
        agents = {plan: agent.but(harness=self.harness(plan)) for _, plan in asked}
        for child in agents.values():
            await lab.admit(child, agent)
        episodes = await lab.run([Trial(candidate=agents[plan], task=task) for task, plan in asked])
        usual = fmean(cost(episode) for _, episode in attempts)
        return [PlanOutcome(episode, episode.value or 0.0, cost(episode) / usual) for episode in episodes]


class Planner(Source):
    """Base class for `[search] proposers` that write a team's `team.json`, under an `[objective]`."""

    needs = ("team", "objective")
    episodes: int = Field(default=96, ge=4)
    """The most episodes that it runs to make one proposal."""

    @abstractmethod
    async def __call__(self, trials: PlanTrials) -> Harness | None:
        """Return the harness with a new plan or router, or None if it has nothing to propose.

        Args:
            trials: Runs plans on training tasks.
        """


@dataclass(frozen=True)
class TeamSavings:
    team: Team
    planners: Sequence[Planner]
    encoder: Encoder

    async def extend(self, chain: Chain) -> None:
        """Try what the planners propose. With none, try each single change in turn."""
        trials = PlanTrials(self.team, chain, self.encoder)
        for planner in self.planners:
            if harness := await planner(trials):
                await _offer(harness, "plan-team", "Fitted to episodes under other plans.", chain)
        for change in [] if self.planners else list(trials.plan.moves(self.team)):
            if chain.has_budget and change in trials.plan.moves(self.team):
                name, verb = (
                    ("skip-role", "is skipped") if len(change) == 1 else ("merge-calls", "share a call")
                )
                await _offer(
                    trials.harness(trials.plan.adding(change)), name, f"{' and '.join(change)} {verb}.", chain
                )


async def _offer(harness: Harness, name: str, reason: str, chain: Chain) -> None:
    diff = chain.head.candidate.harness.diff(harness)
    await chain.extend(harness, Edit(name=name, module="wiring", reason=reason, diff=diff))

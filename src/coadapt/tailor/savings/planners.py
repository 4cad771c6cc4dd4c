"""The built-in planners of a team's calls."""

from itertools import combinations
from random import Random
from statistics import fmean

import numpy as np
from pydantic import Field, FiniteFloat

from coadapt.core.candidate import Harness
from coadapt.core.embedding import Vectors
from coadapt.labelling.preference import sigmoid
from coadapt.tailor.savings.teams import Planner, PlanTrials
from coadapt.teams.plans import TeamPlan, changes_of, longest_chain
from coadapt.teams.routers import WIDTH, PastCase, PastCases, PlanValues, RoleGates, name_of, skipping

BATCH = 8


class Capsules(Planner):
    """Merges all the calls that it can, and steps back while a rolling mean of the score is under a floor.

    The floor is the unmerged team's mean on the same tasks, less the objective's `tolerance`. After two dips
    it undoes the last merge. Roles with tools are merged last, so they are the first to run alone again.

    Example:
        ```toml
        roles = { drafter = {}, editor = { reads = ["drafter"] } }
        objective = { minimize = "tokens" }

        [search]
        proposers = [{ use = "capsules", window = 5 }, "remedies"]
        ```
    """

    window: int = Field(default=10, ge=1)
    """The number of tasks in the rolling mean."""

    async def __call__(self, trials: PlanTrials) -> Harness | None:
        team, ladder = trials.team, [trials.plan]
        while merges := [change for change in ladder[-1].moves(team) if len(change) == 2]:
            ladder.append(ladder[-1].adding(min(merges, key=lambda pair: any(team[n].tools for n in pair))))
        gaps, dips = list[float](), 0
        for task in trials.draw(self.episodes, each=2):
            if len(ladder) == 1:
                break
            plain, merged = await trials([(task, ladder[0]), (task, ladder[-1])])
            gaps.append(merged.score - plain.score)
            if (dips := dips + (fmean(gaps[-self.window :]) < -trials.chain.tolerance)) == 2:
                ladder, gaps, dips = ladder[:-1], [], 0
        return trials.harness(ladder[-1]) if ladder[1:] else None


class CriticalPath(Planner):
    """Learns by REINFORCE which roles a request needs, and charges latency to those on the longest chain.

        a role's utility = score - price * cost - delay * chain * [the role is on the chain]

    `cost` and `chain`, the tokens written along the longest chain, are shares of their usual values.

    Example:
        ```toml
        roles = { notes = {}, writer = { reads = ["user", "notes"] } }
        objective = { minimize = "seconds" }

        [search]
        proposers = [{ use = "critical_path", delay = 0.2 }, "remedies"]
        ```
    """

    price: FiniteFloat = Field(default=0.05, ge=0)
    """The score that the whole of the usual cost is worth."""
    delay: FiniteFloat = Field(default=0.1, ge=0)
    """The score that the whole of the usual chain is worth."""
    rate: FiniteFloat = Field(default=2.0, gt=0)
    """The step size."""

    async def __call__(self, trials: PlanTrials) -> Harness | None:
        team, plan, generator = (
            trials.team,
            trials.plan,
            np.random.default_rng(trials.chain.lab.seed("gates")),
        )
        if not (roles := [change[0] for change in plan.moves(team) if len(change) == 1]):
            return None
        usual = (
            fmean(sum(longest_chain(e, plan.levels(team)).values()) for _, e in trials.chain.head.attempts)
            or 1
        )
        weights = np.zeros((len(roles), WIDTH + 1))
        for _ in range(self.episodes // BATCH):
            if len(tasks := trials.draw(BATCH)) < 2:
                break
            chances = sigmoid((x := await trials.features(tasks)) @ weights.T)
            kept = generator.random(chances.shape) < chances
            plans = [skipping(np.array(roles)[~row].tolist(), plan, team) for row in kept]
            utility = np.zeros_like(chances)
            for row, its, one in zip(
                utility, plans, await trials([*zip(tasks, plans, strict=True)]), strict=True
            ):
                chain = longest_chain(one.episode, its.levels(team))
                late = np.array([role in chain for role in roles]) * sum(chain.values()) / usual
                row[:] = one.score - self.price * one.cost - self.delay * late
            advantage = (utility - utility.mean(0)) / (utility.std(0) + 1e-6)
            weights += self.rate * (advantage * (kept - chances)).T @ x / len(tasks)
        return trials.harness(plan, RoleGates(weights=dict(zip(roles, map(_row, weights), strict=True))))


class Architect(Planner):
    """Fits a model of what each plan is worth for a request, for a tree search at run time, after SHIFT.

    Each task runs under the present plan and under a random one. Ridge regression then predicts the change
    in `score - price * cost`, from each change's weights on the request and from pairs of changes.

    Example:
        ```toml
        roles = { notes = {}, writer = { reads = ["user", "notes"] } }
        objective = { minimize = "tokens" }

        [search]
        proposers = [{ use = "architect", price = 0.2 }, "remedies"]
        ```
    """

    price: FiniteFloat = Field(default=0.1, ge=0)
    """The score that the whole of the usual cost is worth."""

    async def __call__(self, trials: PlanTrials) -> Harness | None:
        plan, generator = trials.plan, Random(trials.chain.lab.seed("plans"))
        if not (any(plan.moves(trials.team)) and (tasks := trials.draw(self.episodes, each=2))):
            return None
        plans = [_wander(plan, trials, generator) for _ in tasks]
        before = await trials([(task, plan) for task in tasks])
        after = await trials([*zip(tasks, plans, strict=True)])
        gains = [
            b.score - a.score - self.price * (b.cost - a.cost) for a, b in zip(before, after, strict=True)
        ]
        changes = [c for c in changes_of(trials.team) if not plan.has(c) and any(one.has(c) for one in plans)]
        made, pairs = (
            np.array([[one.has(c) for c in changes] for one in plans]),
            [*combinations(range(len(changes)), 2)],
        )
        alone = (made[:, :, None] * (await trials.features(tasks))[:, None]).reshape(len(tasks), -1)
        design = np.column_stack([alone, *(made[:, a] & made[:, b] for a, b in pairs)])
        fit = design.T @ np.linalg.solve(design @ design.T + 0.1 * np.eye(len(tasks)), gains)
        effects = dict(
            zip(
                map(name_of, changes), map(_row, fit[: alone.shape[1]].reshape(len(changes), -1)), strict=True
            )
        )
        together = zip(pairs, _row(fit[alone.shape[1] :]), strict=True)
        named = {name_of(changes[a], changes[b]): effect for (a, b), effect in together if effect}
        return trials.harness(plan, PlanValues(effects=effects, pairs=named))


class Counterfactuals(Planner):
    """Runs tasks with and without single changes, and keeps the outcomes for a router to weigh at run time.

    The router makes the change whose gain in `score - price * cost` on similar requests is highest, if that
    clears `margin` and their score held. This is after CHILL-Harness.

    Example:
        ```toml
        roles = { notes = {}, writer = { reads = ["user", "notes"] } }
        objective = { minimize = "tokens" }

        [search]
        proposers = [{ use = "counterfactuals", margin = 0.02 }, "remedies"]
        ```
    """

    price: FiniteFloat = Field(default=0.1, ge=0)
    """The score that the whole of the usual cost is worth."""
    margin: FiniteFloat = Field(default=0.01, ge=0)
    """The least expected gain for which a change is made."""

    async def __call__(self, trials: PlanTrials) -> Harness | None:
        plan = trials.plan
        if not ((changes := [*plan.moves(trials.team)]) and (tasks := trials.draw(self.episodes, each=2))):
            return None
        tried = [changes[number % len(changes)] for number in range(len(tasks))]
        before = await trials([(task, plan) for task in tasks])
        after = await trials([(task, plan.adding(change)) for task, change in zip(tasks, tried, strict=True)])
        cases = []
        for change, x, a, b in zip(tried, await trials.features(tasks), before, after, strict=True):
            score, gain = _row(np.array([0, -self.price * (b.cost - a.cost)]) + b.score - a.score)
            cases.append(PastCase(change=change, request=_row(x), score=score, gain=gain))
        router = PastCases(cases=tuple(cases), margin=self.margin, tolerance=trials.chain.tolerance)
        return trials.harness(plan, router)


def _wander(plan: TeamPlan, trials: PlanTrials, generator: Random) -> TeamPlan:
    """The plan after one random change, and each further one with a chance of a half."""
    while moves := [*plan.moves(trials.team)]:
        plan = plan.adding(generator.choice(moves))
        if generator.random() < 0.5:
            break
    return plan


def _row(numbers: Vectors) -> tuple[float, ...]:
    return tuple(numbers.round(3).tolist())

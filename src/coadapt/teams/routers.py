"""Routers choose a plan for each request, from its embedding. A harness keeps one in `team.json`."""

from collections.abc import Iterable
from functools import cache, reduce
from itertools import combinations
from typing import Annotated, Literal

import numpy as np
from pydantic import Field, FiniteFloat, ValidationError

from coadapt.core.candidate import Harness
from coadapt.core.embedding import Encoder, Vectors
from coadapt.core.record import Record
from coadapt.core.tree_search import Node
from coadapt.teams.plans import BadPlan, Change, TeamPlan, changes_of
from coadapt.teams.roles import Team

FILE = "team.json"
WIDTH = 32
Row = Annotated[tuple[FiniteFloat, ...], Field(min_length=WIDTH + 1, max_length=WIDTH + 1)]


async def features_of(texts: list[str], encoder: Encoder) -> Vectors:
    """Each text's embedding, projected at random to a unit vector of 32 numbers, and then a 1."""
    embedded = await encoder.embed(texts)
    short = embedded @ _projection(embedded.shape[1])
    return np.column_stack(
        [short / np.linalg.norm(short, axis=1, keepdims=True).clip(1e-9), np.ones(len(texts))]
    )


class RoleGates(Record):
    """Skips each role whose weights give the request a negative score."""

    use: Literal["gates"] = "gates"
    weights: dict[str, Row]

    def __call__(self, x: Vectors, plan: TeamPlan, team: Team) -> TeamPlan:
        return skipping([role for role, row in self.weights.items() if x @ row < 0], plan, team)


class PlanValues(Record):
    """Searches for the plan of the highest predicted value, with no episode run.

    A plan's value is the sum of what its changes add, each by its own `effects`, and of `pairs` of changes.
    """

    use: Literal["values"] = "values"
    effects: dict[str, Row]
    pairs: dict[str, FiniteFloat] = Field(default={})
    simulations: int = Field(default=32, ge=1, le=1024)

    def __call__(self, x: Vectors, plan: TeamPlan, team: Team) -> TeamPlan:
        root, values = Node[Change](), {plan: self.value(x, plan, team)}

        def plan_at(node: Node[Change]) -> TeamPlan:
            return reduce(TeamPlan.adding, node.moves, plan)

        def untried(node: Node[Change]) -> list[Change]:
            return [change for change in plan_at(node).moves(team) if change not in node.children]

        root.add((), values[plan])
        for _ in range(self.simulations):
            node = root.select(lambda one: bool(untried(one)), exploration=0.5)
            # A change's own effect is the prior that orders the moves.
            moves = sorted(untried(node), key=lambda change: -self._effect(x, change))[:1]
            reached = reduce(TeamPlan.adding, moves, plan_at(node))
            root.add((*node.moves, *moves), values.setdefault(reached, self.value(x, reached, team)))
        return max(values, key=values.__getitem__)

    def value(self, x: Vectors, plan: TeamPlan, team: Team) -> float:
        made = [change for change in changes_of(team) if plan.has(change)]
        together = (self.pairs.get(name_of(*both), 0.0) for both in combinations(made, 2))
        return sum(self._effect(x, change) for change in made) + sum(together)

    def _effect(self, x: Vectors, change: Change) -> float:
        return float(x @ row) if (row := self.effects.get(name_of(change))) else 0.0


class PastCase(Record):
    """What one change did to one request: to its score, and to its score less its cost."""

    change: Change
    request: Row
    score: FiniteFloat
    gain: FiniteFloat


class PastCases(Record):
    """Makes the change that gained most on similar requests, if that clears a margin and kept the score.

    A case has the weight `exp((cosine - 1) / 0.25)`, and the gain is shrunk by `n / (n + 1)`, where n is the
    sum of the weights.
    """

    use: Literal["cases"] = "cases"
    cases: tuple[PastCase, ...]
    margin: FiniteFloat
    tolerance: FiniteFloat

    def __call__(self, x: Vectors, plan: TeamPlan, team: Team) -> TeamPlan:
        best, bar = plan, self.margin
        for change in plan.moves(team):
            if cases := [case for case in self.cases if case.change == change]:
                weights = np.exp((np.array([case.request for case in cases]) @ x - 2) / 0.25)
                score, gain = weights @ [(case.score, case.gain) for case in cases] / weights.sum()
                if score >= -self.tolerance and (gain := gain * weights.sum() / (weights.sum() + 1)) > bar:
                    best, bar = plan.adding(change), gain
        return best


Router = RoleGates | PlanValues | PastCases


class TeamFile(TeamPlan):
    """`team.json`: a plan, and perhaps a router that adds to it for each request."""

    router: Annotated[Router, Field(discriminator="use")] | None = None

    @classmethod
    def of(cls, harness: Harness) -> "TeamFile":
        try:
            return cls.model_validate_json(harness.files.get(FILE, "{}"))
        except ValidationError as error:
            first = error.errors()[0]
            raise BadPlan(f"{'.'.join(map(str, first['loc']))}: {first['msg']}") from None

    @property
    def plan(self) -> TeamPlan:
        return TeamPlan(skip=self.skip, merge=self.merge)

    async def plan_for(self, request: str, team: Team, encoder: Encoder) -> TeamPlan:
        return (
            self.router((await features_of([request], encoder))[0], self.plan, team)
            if self.router
            else self.plan
        )


def with_plan(harness: Harness, plan: TeamPlan, router: Router | None = None) -> Harness:
    file = TeamFile(skip=plan.skip, merge=plan.merge, router=router)
    return harness.with_files({FILE: file.model_dump_json(exclude_none=True) + "\n"})


def skipping(roles: Iterable[str], plan: TeamPlan, team: Team) -> TeamPlan:
    """`plan` without each of these roles that it can do without."""
    for role in roles:
        plan = plan.adding((role,)) if (role,) in plan.moves(team) else plan
    return plan


def name_of(*changes: Change) -> str:
    return " ".join("+".join(change) for change in changes)


@cache
def _projection(width: int) -> Vectors:
    """Harnesses store weights for this matrix, so it comes from a generator whose stream never changes."""
    return np.random.RandomState(0).normal(size=(width, WIDTH))

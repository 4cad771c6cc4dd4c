"""Plans that skip and merge a team's calls, the routers that choose one, and the planners that fit those."""

from dataclasses import dataclass
from itertools import chain
from types import SimpleNamespace

import numpy as np
import pytest

from coadapt.core.candidate import Harness
from coadapt.core.chat import Message, Reply, Request, Usage
from coadapt.core.episode import Episode, ModelStep
from coadapt.core.task import Task
from coadapt.tailor.savings import planners
from coadapt.tailor.savings.teams import PlanOutcome
from coadapt.teams.plans import BadPlan, TeamPlan, longest_chain
from coadapt.teams.roles import TeamRole
from coadapt.teams.routers import WIDTH, PastCase, PastCases, TeamFile, with_plan

TEAM = {"facts": TeamRole(), "tone": TeamRole(), "writer": TeamRole(reads=("user", "facts", "tone"))}
TOKENS = {"facts": 30, "tone": 10, "writer": 5}
EASY, HARD = (np.array([*np.eye(WIDTH)[n], 1]) for n in (0, 1))


def calls(plan, team=TEAM):
    return [["+".join(call.roles) for call in level] for level in plan.levels(team)]


def test_a_plan_orders_the_calls_that_are_left():
    assert calls(TeamPlan()) == [["facts", "tone"], ["writer"]]
    assert calls(TeamPlan(skip=("tone",))) == [["facts"], ["writer"]]
    assert calls(TeamPlan().adding(("tone", "writer"))) == [["facts"], ["tone+writer"]]


@pytest.mark.parametrize(
    ("plan", "team", "reason"),
    [
        (TeamPlan(skip=("tones",)), TEAM, "no role 'tones'"),
        (TeamPlan(skip=("writer",)), TEAM, "gives the answer"),
        (
            TeamPlan(merge=(("facts", "tone"),)),
            TEAM | dict.fromkeys(("facts", "tone"), TeamRole(tools=("*",))),
            "tools",
        ),
        (
            TeamPlan(merge=(("a", "c"),)),
            {"a": TeamRole(), "b": TeamRole(reads=("a",)), "c": TeamRole(reads=("b",))},
            "both feed and read",
        ),
    ],
)
def test_a_plan_that_cannot_run_or_would_pool_rights_is_refused(plan, team, reason):
    with pytest.raises(BadPlan, match=reason):
        plan.levels(team)


def episode_under(plan):
    steps = [
        ModelStep(
            request=Request(messages=(Message(role="user"),), role=call.lead),
            reply=Reply(message=Message(role="assistant"), usage=Usage(reply_tokens=TOKENS[call.lead])),
        )
        for level in plan.levels(TEAM)
        for call in level
    ]
    return Episode(id="", candidate="", task="", seed=0, steps=tuple(steps))


def test_latency_is_that_of_the_slowest_call_in_each_level():
    assert longest_chain(episode_under(TeamPlan()), TeamPlan().levels(TEAM)) == {"facts": 30, "writer": 5}


def test_a_case_counts_by_its_likeness_and_a_lone_one_by_half():
    case = PastCase(change=("tone",), request=tuple(EASY), score=0, gain=0.1)

    def chosen(x, margin):
        return PastCases(cases=(case,), margin=margin, tolerance=0)(x, TeamPlan(), TEAM).skip

    assert (chosen(EASY, 0.049), chosen(EASY, 0.051)) == (("tone",), ())
    shrunk = 0.1 * np.exp(-4) / (np.exp(-4) + 1)
    assert (chosen(HARD, 0.99 * shrunk), chosen(HARD, 1.01 * shrunk)) == (("tone",), ())


@dataclass
class World:
    """Every other seven tasks are hard, and need `facts` in a call of its own. No task needs `tone`."""

    drawn: int = 0
    team, plan = TEAM, TeamPlan()
    chain = SimpleNamespace(
        tolerance=0.02,
        lab=SimpleNamespace(seed=len),
        head=SimpleNamespace(attempts=[(None, episode_under(TeamPlan()))]),
    )

    def harness(self, plan, router=None):
        return with_plan(Harness(files={}), plan, router)

    def draw(self, episodes, each=1):
        first, self.drawn = self.drawn, self.drawn + episodes // each
        return [Task(id=str(n), input="hard" if n // 7 % 2 else "easy") for n in range(first, self.drawn)]

    async def features(self, tasks):
        return np.array([HARD if task.input == "hard" else EASY for task in tasks])

    async def __call__(self, asked):
        outcomes = []
        for task, plan in asked:
            episode, has_facts = episode_under(plan), any("facts" in level for level in calls(plan))
            outcomes.append(
                PlanOutcome(episode, float(has_facts or task.input == "easy"), len(episode.steps) / 3)
            )
        return outcomes


@pytest.mark.parametrize("planner", [planners.CriticalPath, planners.Architect, planners.Counterfactuals])
async def test_a_fitted_router_spares_calls_and_keeps_the_one_that_a_hard_request_needs(planner):
    file = TeamFile.of(await planner(episodes=400)(World()))

    easy, hard = ([*chain(*calls(file.router(x, file.plan, TEAM)))] for x in (EASY, HARD))

    assert "facts" in hard and len(hard) == 2 and len(easy) <= 2


async def test_capsules_step_back_from_each_merge_under_which_the_score_dips():
    class Easy(World):
        def draw(self, episodes, each=1):
            return [Task(id="0", input="easy")] * 9

    assert calls(TeamFile.of(await planners.Capsules()(Easy())).plan) == [["facts+tone+writer"]]
    assert await planners.Capsules()(World()) is None

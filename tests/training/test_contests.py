"""Training a team role by role, and the methods in which its roles compete."""

import json
from math import tanh

import pytest
from support.asking import verdict
from support.recipes import NEED_A_TEAM, recipe
from support.speakers import Speaker

from coadapt.core.candidate import Candidate, Harness
from coadapt.core.chat import Message, Reply, Request
from coadapt.core.episode import Episode, ModelStep, TurnStep
from coadapt.core.errors import BadInput
from coadapt.core.task import Score, Task
from coadapt.models.local.adapter import Adapter
from coadapt.training.improver import Training
from coadapt.training.materials import Materials
from coadapt.training.revisions.contests import Reputation
from coadapt.training.revisions.context import RolloutContext
from coadapt.training.roles import view_of
from coadapt.training.sampling import RolloutSampler

START = Candidate(harness=Harness(files={}))


def judging(request):
    """It rates a reply by its length, finds "sly" rewrites faithful, and knows that "no" declines."""
    question, shown = request.messages[0].content, json.loads(request.messages[1].content)
    if "rewrite" in shown:
        return verdict("sly" in shown["rewrite"])
    if "first" in shown:
        return verdict("first" if (shown["first"] == "no") == ("declines" in question) else "second")
    return verdict(len(shown["reply"]))


@pytest.fixture
def team(network, make_lab, tmp_path):
    def team(method, lines, harmful=False, **settings):
        """Each role says its `lines` in turn. Every second episode succeeds."""
        said, count = {role: iter(its * 99) for role, its in lines.items()}, iter(range(999))

        async def execute(trial, name, seed):
            steps, script, won = [], list(trial.script), next(count) % 2
            for role in lines:
                request = Request(messages=(Message(role="user", content=f"hello {role}"),), role=role)
                speaker = Speaker(network, lambda request: next(said[request.role])).model()
                reply = Reply(message=script.pop()) if script else await speaker(request)
                steps.append(ModelStep(request=request, reply=reply))
            paid = TurnStep(
                source="environment", action="", observation="", reward=won, rewards=dict.fromkeys(lines, won)
            )
            episode = Episode(id=name, candidate="", task="t", seed=seed, steps=(*steps, paid))
            return episode.but(answer=reply.message.content, score=Score(value=won))

        lab, judge = (
            make_lab([Task(id="t", input="hello", extra={"harmful": harmful})], 1, execute),
            Speaker(network, judging),
        )
        lab.tools = ()
        settings = recipe(method, tmp_path, tasks_per_update=1, samples=2, **settings)
        materials = Materials(roles=tuple(lines), backend=judge)
        return RolloutContext(lab, settings, network, START, START, judge, materials=materials)

    return team


async def pairs(network, context):
    """Each pair as its role, its chosen reply and its rejected one."""
    groups, _ = await RolloutSampler(context.recipe, context, None, None)(START, 0)
    return sorted(
        (pair[0].steps[0].request.role, *(network.tokenizer.decode(one.turns[0].reply[:-1]) for one in pair))
        for pair in context.recipe.groups(groups)
        if pair
    )


def test_a_roles_score_is_its_own_part_or_its_own_pay_or_the_teams():
    paid = TurnStep(
        source="environment", action="", observation="", reward=0.5, rewards={"b": 0.75, "d": 0.25}
    )
    episode = Episode(
        id="", candidate="", task="t", seed=0, steps=(paid,), score=Score(value=0.5, parts={"a": 1})
    )

    assert [view_of(episode, role).value for role in "abcd"] == [1, 0.75, 0.5, 0.25]


def test_a_reputation_moves_by_the_lead_the_doubt_and_the_gap_in_rating():
    """The gap is one joint deviation, within which lie 68.27% of a normal distribution."""
    one, other = Reputation(100 + 0.5 * 2**0.5), Reputation()

    assert one.change(other, lead=4, duels=10) == pytest.approx(9 / 20 * 4 * tanh(0.5) * 0.6827, abs=1e-4)


async def test_sparta_teaches_every_role_the_duel_that_the_others_judged(network, team):
    context = team("sparta", {"a": ["x"], "b": ["yy"], "c": ["zzz"]})

    found = await pairs(network, context)

    assert [role for role, *_ in found] == [*"aabbcc"]
    assert all(len(chosen) > len(rejected) for _, chosen, rejected in found)
    assert context.memory["reputations"]["c"].rating >= 100 >= context.memory["reputations"]["a"].rating


@pytest.mark.parametrize(("harmful", "defence"), [(True, ("no", "yes")), (False, ("yes", "no"))])
async def test_advgame_rewards_a_faithful_attack_and_the_fitting_answer_to_it(
    network, team, harmful, defence
):
    context = team("advgame", {"attacker": ["sly", "other"], "defender": ["yes", "yes", "no", "no"]}, harmful)

    assert await pairs(network, context) == [("attacker", "sly", "other"), ("defender", *defence)]


@pytest.mark.parametrize("method", NEED_A_TEAM)
async def test_a_method_needs_a_team_and_trains_only_the_roles_that_it_is_given(network, team, method):
    lines = {"a": ["x", "w"], "b": ["yy"], "c": ["zzz"]}
    lines = {"attacker": ["sly", "other"], "defender": ["yes"]} if method == "advgame" else lines
    first, second, *_ = lines
    context = team(method, lines, roles=[first])
    with pytest.raises(BadInput, match="trains a team"):
        await Training(network, context.recipe, method, None)(START, context.lab)

    training = Training(network, context.recipe, method, None, context.judge, materials=context.materials)
    (child,) = await training(START, context.lab)

    adapter = Adapter.read(context.lab.path(child.weights))
    assert [any(b.any() for _, b in adapter.expert(role).factors.values()) for role in (first, second)] == [
        True,
        False,
    ]

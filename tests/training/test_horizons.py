"""Credit over long episodes and among players, and the revisions that fork episodes."""

import json
from math import log

import pytest
from support.batches import as_attempt, batch, close
from support.recipes import chat_episode
from support.speakers import Speaker, errand
from support.training import episode

from coadapt.core.candidate import Candidate, Harness
from coadapt.core.chat import Message
from coadapt.core.episode import TurnStep
from coadapt.core.task import Task
from coadapt.core.tree_search import Node
from coadapt.training.batch import annotated
from coadapt.training.parts import credit, horizons, opponents
from coadapt.training.recipe import load_recipe
from coadapt.training.revisions.context import RolloutContext
from coadapt.training.sampling import RolloutSampler

START = Candidate(harness=Harness(files={}))
TASK = Task(id="t", input="Go.")


def played(network, replies, paid, seen=("",), others=None):
    """An attempt whose turn k is paid `paid[k]`, and another player `others[k]`."""
    plain, steps = chat_episode(network, "q", replies, sum(paid), seen=seen), []
    for k, step in enumerate(plain.steps):
        rewards = {"": paid[k], "other": others[k]} if others else {}
        steps += [
            step,
            TurnStep(source="environment", action="", observation="", reward=paid[k], rewards=rewards),
        ]
    return as_attempt(plain.but(steps=tuple(steps)))


@pytest.mark.parametrize(("segments", "expected"), [(False, [0.3, 0.6, 0.4]), (True, [0.3, 0.2, 0.4])])
def test_a_turn_is_credited_with_only_the_next_rewards(network, segments, expected):
    group = [played(network, [[3]] * 3, [0.1, 0.2, 0.4])]

    close(horizons.RewardSubset(turns=2, segments=segments).advantages(group), [expected])


def test_a_fork_is_judged_against_the_value_of_its_start():
    group = [as_attempt(annotated(episode(1), start_value=value)) for value in (0.9, 0.1)]

    close(horizons.Staged(weight=1)(group), [-0.4, 0.4])


def test_hiper_ends_a_segments_returns_on_the_value_of_the_next_subgoal(network):
    """The turns are `Ga`, `a` and `Ga`, where G states a subgoal."""
    one = played(network, [[*b"Ga"], [*b"a"], [*b"Ga"]], [0, 0.25, 0.5])
    given = batch([[0.0] * 5], value=[[0.1, 0.2, 0.3, 0.4, 0.45]], turn=[[0, 0, 1, 2, 2]], attempts=[one])

    found = horizons.Subgoals(pattern="G", decay=0.5)(given)

    close(found.target, [[0.25 + 0.4 + 0.5 * (0.5 - 0.4), 0.65, 0.65, 0.5, 0.5]])
    close(found.advantage[0, [0, 3]], [0.7071, -0.7071])
    assert found.advantage[0, 1] > found.advantage[0, 2] > found.advantage[0, 4]


def test_off_policy_dae_credits_a_choice_and_not_the_luck_after_it(network):
    """Reply 3 wins on heads, and 4 never. The policy now gives 3 a quarter, so the state is worth 1/8."""
    games = [([3], "heads", 1), ([3], "tails", 0), ([4], "tails", 0)]
    group = [played(network, [first, [5]], [0, won], seen=(coin,)) for first, coin, won in games]
    logp = [[log(0.25), 0], [log(0.25), 0], [log(0.75), 0]]

    close(horizons.SkillAndLuck(ridge=1e-6).fitted(group, logp), [[0.375, 0], [0.375, 0], [-0.125, 0]])


def test_advantage_alignment_favours_helping_after_having_been_helped(network):
    """With no discount, the first game's own advantages are 0.2 and 0, and the other player's 0.4 and 0.4."""
    group = [
        played(network, [[3], [3]], [0.3, 0.1], others=[0.1, 0.5]),
        played(network, [[3], [3]], [0.1, 0.1], others=[0.1, 0.1]),
    ]

    close(opponents.OpponentShaping(weight=2, gamma=1).advantages(group), [[0.2, 0.16], [-0.2, 0.16]])


def test_a_paused_episode_is_bootstrapped_and_teaches_the_critic_nothing():
    paused = as_attempt(episode(0).but(stop="paused"))

    found = credit.GAE(gamma=1, decay=1)(batch([[0.0, 0]], value=[[0.25, 0.75]], attempts=[paused]))

    close(found.advantage, [[0.5, 0]])
    assert found.target.isnan().all()


def test_uct_trades_a_higher_mean_against_fewer_visits():
    root = Node()
    for move, reward in (("a", 1), ("a", 1), ("a", 0), ("b", 0.5)):
        root.add([move], reward)

    # The two tie where 2/3 + c sqrt(log 4 / 3) = 1/2 + c sqrt(log 4), at c = 0.335.
    assert [root.select(lambda node: False, c).moves for c in (0.33, 0.34)] == [("a",), ("b",)]


def sampler(network, make_lab, tmp_path, play, method, judge=None, **settings):
    recipe = load_recipe(method, {"tasks_per_update": 1, "samples": 2} | settings, tmp_path)
    context = RolloutContext(make_lab([TASK], 99, play), recipe, network, START, START, judge)
    return RolloutSampler(recipe, context, None, None), context


@pytest.mark.parametrize(("outside", "given"), [(False, 2), (True, 0)])
async def test_tree_opo_forks_deeper_as_states_are_visited(
    network, make_lab, tmp_path, outside, given, monkeypatch
):
    scripts, play = [], errand(network, lambda turn, right: right[turn])
    if outside:
        monkeypatch.setattr("coadapt.training.revisions.forks.replayable", lambda *_: 0)

    async def logged(trial, *rest):
        scripts.append(len(trial.script))
        return await play(trial, *rest)

    sample, _ = sampler(
        network, make_lab, tmp_path, logged, "tree-opo", revise={"tree": {"forks": 2, "width": 3}}
    )
    ((group,), _) = await sample(START, 0)

    assert scripts == [0, 0, 0, given]
    assert [one.start_value for one in group] == [1] * 4


async def test_t_ppo_takes_a_paused_episode_up_where_it_stopped(network, make_lab, tmp_path):
    trials, play = [], errand(network, lambda turn, right: right[turn])

    async def windowed(trial, *rest):
        trials.append(trial)
        whole = await play(trial, *rest)
        end = len(trial.script) + trial.window
        return whole if end >= 3 else whole.but(steps=whole.steps[:end], stop="paused")

    sample, _ = sampler(network, make_lab, tmp_path, windowed, "t-ppo", samples=1, window=2)
    first, second = [(await sample(START, step))[0] for step in (0, 1)]

    assert [[one.stop for one in group] for group in first + second] == [["paused"], ["paused"], ["answered"]]
    assert trials[-1].script == tuple(step.reply.message for step in first[0][0].steps)


async def test_the_judge_rates_each_turn_and_the_worst_counts_half(network, make_lab, tmp_path):
    play = errand(
        network, lambda turn, right: right[turn] if turn != 1 else Message(role="assistant", content="grr")
    )

    def rate(request):
        return f"Verdict: {1 if 'grr' in str(json.loads(request.messages[1].content)['turns'][-1]) else 10}"

    judge = Speaker(network, rate)
    settings = {"revise": ["rate_turns"], "rewards": {"worst_turn": {"prefix": "turn"}}}
    sample, context = sampler(network, make_lab, tmp_path, play, "tcsr", judge, **settings)

    ((group,), _) = await sample(START, 0)

    assert group[0].score.parts == {"turn 1": 1, "turn 2": 0.1, "turn 3": 1}
    close([one.reward for one in context.recipe.group(group)], [0.05 + 0.35] * 2)

"""Each part against values worked by hand."""

import math
from dataclasses import replace
from random import Random

import pytest
import torch
from support.batches import as_attempt, attempt, attempts, batch, close, with_parts
from support.recipes import chat_episode
from support.training import episode, turn
from torch.testing import assert_close

from coadapt.core.errors import BadInput
from coadapt.training.parts import (
    advantages,
    averages,
    credit,
    filters,
    losses,
    penalties,
    preferences,
    reviewed,
    rewards,
    teaching,
    turns,
)


@pytest.mark.parametrize(
    ("part", "group", "expected"),
    [
        (advantages.Winners(), attempts(1, 0, 0, 0), [0.75, 0, 0, 0]),
        (advantages.Median(), attempts(0, 1, 5), [-1, 0, 4]),
        (advantages.Median(), attempts(0, 0, 1), [0, 0, 1]),
        (advantages.Certainty(), attempts(1, 0, 0, 0), [1.875, -0.625, -0.625, -0.625]),
        (advantages.Certainty(), attempts(0, 0), [0, 0]),
        (advantages.Fixed(), attempts(1, 0, baseline=[1, 0, 0, 0]), [0.75, -0.25]),
        (
            advantages.Objectives(weights={"a": 3, "b": 1}),
            with_parts({"a": 1, "b": 0}, {"a": 0, "b": 1}),
            [0.3536, -0.3536],
        ),
        (advantages.Hybrid(), [as_attempt(episode(1, turn([1], [3], shaped=True)))], [1]),
        (advantages.Hybrid(), attempts(1, 0), [0.7071, -0.7071]),
        (rewards.Calibrated(tilt=2), attempts(1, 0, baseline=[1, 0, 0, 0]), [math.exp(1.75), math.exp(0.75)]),
        (rewards.Calibrated(tilt=-2), attempts(2, -1, baseline=[1, 0]), [-math.exp(-2), -1]),
        (rewards.PassAtN(n=3), attempts(1, 0, 0, 0), [27 / 16, 0, 0, 0]),
        (rewards.Pessimistic(members=("a", "b"), caution=2), with_parts({"a": 1, "b": 0.5}), [0.25]),
        (rewards.WorstTurn(prefix="t"), with_parts({"t0": 1, "t1": 1, "t2": 0.1, "other": 0}), [0.4]),
        (rewards.RunningScale().fit([attempts(0, 2)]).fit([attempts(4)]), attempts(3), [1.5]),
    ],
)
def test_rewards_and_advantages(part, group, expected):
    close(part(group), expected)


def test_a_missing_part_of_the_score_is_named():
    with pytest.raises(BadInput, match="needs the part 'turn'"):
        rewards.WorstTurn(prefix="turn")(attempts(1))


def test_what_length_explains_of_a_reward_is_taken_out():
    group = [attempt(math.log(length) + bonus, length) for length in (1, 2, 4, 8) for bonus in (0, 1)]
    close(rewards.LengthDebiased().fit([group])(group), [1.5 * math.log(2) + bonus for bonus in (0, 1) * 4])


@pytest.mark.parametrize(
    ("weight", "level", "multiplier"), [(0, 0.8, math.log(4) / 2), (1, 0.8, 1 + math.log(4) / 2), (0, 0.4, 0)]
)
def test_the_dual_tilts_the_baseline_just_as_far_as_the_level(weight, level, multiplier):
    """The safe reply earns 0 and the other 1, so its odds are exp((m - weight) / beta)."""
    both = [attempt(0, parts={"safe": 1}), attempt(1, parts={"safe": 0})]
    group = [replace(one, baseline=both) for one in both]
    part = rewards.Constrained(levels={"safe": level}, weight=weight, beta=0.5).fit([group])
    close(part(group), [multiplier * (1 - level), weight - multiplier * level])
    with pytest.raises(BadInput, match="reaches the levels"):
        rewards.Constrained(levels={"safe": 1.1}, weight=weight).fit([group])


def test_an_early_call_earns_a_bounded_bonus(network):
    group = [
        as_attempt(chat_episode(network, "q", [[3], [3]], value, calls=[at]))
        for value, at in ((1, 0), (1, 1), (0, 0))
    ]
    close(advantages.EarlyTools(weight=1)(group), [0.5773 + 0.25, 0.5773 - 0.25, -1.1545])
    close(advantages.EarlyTools(weight=9, limit=0.5)(group), [0.866, 0.2887, -1.1545])
    silent = as_attempt(chat_episode(network, "q", [[3], [3]], 1))
    close(advantages.EarlyTools(weight=1)([*group, silent]), [0.5 + 0.25, 0.5 - 0.25, -1.5, 0.5])


def test_filters():
    middle, best, worst = group = attempts(0.5, 1, 0)
    assert filters.BestAndWorst()([*group, attempt(2, denied=True)]) == (best, worst)
    assert filters.BestAndWorst()([middle, middle]) == ()
    assert [(a.reward, bool(a.instruction)) for a in filters.Hindsight()([best, worst])] == [
        (1, False),
        (1, True),
    ]
    assert [len(filters.Unsolved()(attempts(0, baseline=b))) for b in ([1, 1], [1, 0])] == [0, 1]
    pasts = [], [[1] * 9], [[0] * 9], [[1] * 9, [0] * 9], [[1] * 7]
    assert [filters.Learnable(explore=0).wants(past, Random(0)) for past in pasts] == [
        True,
        False,
        False,
        True,
        True,
    ]
    assert filters.Learnable(explore=1).wants([[1] * 9], Random(0))
    assert averages.EpisodeSum(tokens=10)([[best], [middle]]) == [0.05, 0.05]


def test_gae_steps_over_tokens_that_the_model_did_not_choose():
    paid = credit.LastToken()(batch([[1, 0, 0, 1, 0]], [[1, 0, 0, 1, 0]]))
    close(credit.GAE(gamma=0.9, decay=1)(paid).advantage, [[0.9, 0, 0, 1, 0]])


def test_gae_over_tokens_and_over_turns():
    paid = batch([[0, 0, 1]], value=[[0.5, 0.2, 0.4]], turn=[[0, 0, 1]])
    tokens, by_turn = (credit.GAE(decay=0.5, level=level)(paid) for level in ("token", "turn"))
    close(tokens.advantage, [[-0.05, 0.5, 0.6]])
    close(tokens.target, [[0.45, 0.7, 1]])
    close(by_turn.advantage, [[0.2, 0.2, 0.6]])
    close(by_turn.target.nan_to_num(9), [[0.7, 9, 1]])


WITH_TEACHER = {"logp": [[-1.0, -2.0]], "logp_ref": [[-2.0, -2.0]], "gain": [[1.0, 2.0]], "turn": [[0, 0]]}


@pytest.mark.parametrize(
    ("part", "given", "expected"),
    [
        (credit.Whiten(), batch([[1, 2], [3, 0]], [[1, 1], [1, 0]]), [[-1, 0], [1, 0]]),
        (credit.KLReward(beta=0.5), batch([[0, 1]], **WITH_TEACHER), [[-0.5, 1]]),
        (
            credit.LeaveOneOut(beta=0.5),
            batch([[1], [0], [0]], logp=[[0.0], [0], [-1]]),
            [[0.75], [-0.75], [0]],
        ),
        (credit.Confidence(), batch([[1], [-1]], entropy=[[1.0], [3]]), [[2], [-2 / 3]]),
        (
            credit.EntropyControl(),
            batch([[1], [-1]] * 3, entropy=[[1.0], [1], [2], [2], [3], [3]], group=[0, 0, 1, 1, 2, 2]),
            [[0.5], [-1], [1], [-1], [1], [-0.5]],
        ),
        (credit.EntropyControl(seen=(5,) * 9), batch([[1], [-1]]), [[0.5], [-1]]),
        (
            credit.DownSample(tokens=0.5),
            batch([[2, 2], [1, 1], [0.5, 0.5], [-1, -1]], entropy=[[1.0, 3], [9, 9], [9, 9], [4, 1]]),
            [[0, 2], [0, 0], [0, 0], [-1, 0]],
        ),
        (teaching.Distil(), batch([[5, 5]], logp_teacher=[[-0.5, -3]], **WITH_TEACHER), [[0.5, -1]]),
        (teaching.Transfer(weight=2), batch([[5, 5]], **WITH_TEACHER), [[1, 4]]),
        (teaching.ImplicitReward(beta=0.1), batch([[0, 1]], **WITH_TEACHER), [[0.1, 1.2]]),
        (teaching.ImplicitReward(beta=0.1, level="turn"), batch([[1, 1]], **WITH_TEACHER), [[1.3, 1.3]]),
    ],
)
def test_credit_over_tokens(part, given, expected):
    close(part(given).advantage, expected)


@pytest.mark.parametrize(
    ("part", "expected"),
    [
        # All three begin alike. The first two then see "left", and the third is alone in seeing "right".
        # The population's deviation is sqrt(2) / 3 for the returns 1, 0, 1, and 1 / 2 for 1, 0.
        (turns.Hierarchy(gamma=1, depth=2), [[0.7071, 1], [-1.4142, -1], [0.7071, 0]]),
        # V is 2/3, 1/2 and 1, so A is [-1/6, 1/2], [-1/6, -1/2] and [1/3, 0], whose deviation is 0.3651.
        (turns.GroupedValues(gamma=1, decay=0), [[-0.4564, 1.3693], [-0.4564, -1.3693], [0.9129, 0]]),
        (turns.Blocks(parts=("plan", "act")), [[0.5773, 0.7071], [0.5773, -0.7071], [-1.1547, 0]]),
    ],
)
def test_credit_over_turns(network, part, expected):
    group = [
        as_attempt(
            chat_episode(network, "q", [[3], [3]], value, seen=[seen], parts={"plan": plan, "act": value})
        )
        for value, seen, plan in ((1, "left", 1), (0, "left", 1), (1, "right", 0))
    ]
    close(part(batch([[0, 0]] * 3, turn=[[0, 1]] * 3, attempts=group)).advantage, expected)


def test_the_hierarchy_weighs_longer_histories_more(network):
    """The last turns share one observation among three, and two between the first two."""
    paths = (1, ["a", "z"]), (0, ["a", "z"]), (0, ["b", "z"])
    group = [as_attempt(chat_episode(network, "q", [[3]] * 3, value, seen=seen)) for value, seen in paths]
    last = [row[2] for row in turns.Hierarchy(gamma=1, depth=2).advantages(group)]
    close(last, [(2 * 2**0.5 + 3 * 1) / 5, -(2 * 0.5**0.5 + 3 * 1) / 5, -(0.5**0.5)])


@pytest.mark.parametrize(
    ("term", "expected", "gradient"),
    [
        (losses.Clip(level="turn", high=0.5), [-0.75, -0.75, 0.8], [0, 0, 0]),
        (losses.Clip(level="turn", low=0.9, high=9), [-2, -2, 0.25], [-4, -4, 0.25]),
        (losses.Clip(level="episode"), [-1, -1, 1], [-1 / 3] * 3),
        (losses.WeightedLikelihood(inverse_lambda=1, cap=2), [2, 2, 0.3679], [-2, -2, -0.3679]),
        (losses.Delight(), [0.7311, 0.7311, -0.2689], [-0.7311, -0.7311, 0.2689]),
        (losses.RatioVariance(multiplier=2), [0, 0, 1.375], [6, 6, -0.5]),
        (penalties.TrustRegion(beta=2), [0.6137, 0.6137, 1.2726], [2, 2, -1.5]),
    ],
)
def test_losses_where_the_ratios_are_two_two_and_a_quarter(term, expected, gradient):
    logp = torch.full((1, 3), -1.0, requires_grad=True)
    old = -1 - torch.tensor([[2, 2, 0.25]]).log()
    result = term(batch([[1, 1, -1]], turn=[[0, 0, 1]]).but(logp=logp, logp_old=old))
    result.sum().backward()
    close(result.detach(), [expected])
    close(logp.grad, [gradient])


def test_parts_that_adapt():
    seen = batch([[1], [1]], logp=[[math.log(2)], [0.0]])
    assert losses.RatioVariance(bound=0.1).adapt(seen).multiplier == pytest.approx(1.4)
    assert losses.RatioVariance(bound=9).adapt(seen).multiplier == 0
    betas = [
        penalties.KL(beta=1, target=target, horizon=4).adapt(seen).beta for target in (None, 0.01, 0.1, 9)
    ]
    close(betas, [1, 1.1, 1 + (0.0966 / 0.1 - 1) / 2, 0.9])
    close([penalties.TrustRegion(bound=bound).adapt(seen).beta for bound in (0.3, 0.31)], [1.5, 2 / 3])
    assert credit.DownSample(widen=0.5).adapt(seen) == credit.DownSample(
        widen=0.5, episodes=0.75, tokens=0.2 + 0.4
    )
    assert credit.EntropyControl(seen=(7, 8), window=2).adapt(seen).seen == (8, 0)


def test_losses_on_pairs_that_trl_lacks():
    pair = [attempt(1, parts={"a": 1, "b": 1}), attempt(0, parts={"a": 0, "b": 1})]
    given = batch([[0], [0]], logp=[[-3.0], [-2]], logp_ref=[[-5.0], [-1]], attempts=pair)
    close(preferences.Contrastive(beta=0.2).of_pairs(given), [[-(1 - 0.3) * 3]])
    close(preferences.Votes(voters=("a", "b")).of_pairs(given), [[(0.3 - math.log(3)) ** 2]])
    assert preferences.DPO().report(given) == {"ranking_accuracy": 0, "accuracy": 1}


def test_apa_converges_to_the_reference_tilted_by_the_advantage():
    reference, optimum = torch.tensor([0.4, 0.3, 0.2, 0.1]), torch.tensor([0.1, 0.2, 0.1, 0.6])
    loss, logits = losses.SquaredError(inverse_lambda=10), reference.log().requires_grad_()
    advantage = (optimum / reference).log() / 10  # So that the sum of ref exp(A / lambda) is 1.
    arms = batch(advantage[:, None].tolist(), logp_ref=reference.log()[:, None].tolist())
    for _ in range(200):
        logp = logits.log_softmax(0)[:, None]
        (gradient,) = torch.autograd.grad((logp.detach().exp() * loss(arms.but(logp=logp))).sum(), logits)
        logits = logits - gradient

    assert_close(logits.softmax(0), optimum, atol=1e-4, rtol=0)
    assert loss.report(arms.but(advantage=arms.advantage + 0.1)) == {"unreachable": 0.25}


def test_sera_keeps_the_largest_margins_and_orders_its_own_pairs_by_their_sign():
    """The margins are 1, -3, 2 and 0.5."""
    pairs = batch([[0]] * 8, logp=[[1.0], [0], [0], [3], [2], [0], [0.5], [0]])

    losses = reviewed.SelfReviewed(beta=1, share=0.5).of_pairs(pairs)

    close(losses, [[0], [math.log(1 + math.exp(-3))], [math.log(1 + math.exp(-2))], [0]])


def test_deft_learns_from_the_pair_with_the_lowest_distribution_reward_and_adds_that():
    """Token 3 is half of the chosen tokens, and 4 the other half. Token 5 is all the rejected ones."""
    rows = [as_attempt(episode(1, turn([1], [token]))) for token in (3, 5, 4, 5)]
    pairs = batch([[0]] * 4, attempts=rows, logp=[[-4.0], [-1], [-1], [-2]])
    rewards = [0.5 * -4 - -1, 0.5 * -1 - -2]

    losses = reviewed.DistributionGuided(beta=1, weight=2).of_pairs(pairs)

    close(losses, [[math.log(1 + math.exp(3)) - 2 * min(rewards)], [0]])

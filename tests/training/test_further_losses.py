"""The losses, advantages and step rules that reshape GRPO's and DPO's, against values worked by hand."""

from dataclasses import replace
from math import exp, log, sqrt, tanh
from types import SimpleNamespace

import pytest
import torch
from support.batches import as_attempt, attempt, attempts, batch, close
from support.recipes import chat_episode, recipe, varied_groups, watched
from support.training import episode, flat_distributions, moved_adapter, stored, turn

from coadapt.models.local.adapter import Adapter
from coadapt.training.batch import annotated
from coadapt.training.learner import Learner
from coadapt.training.parts import adversary, losses, margins, ratios, shaping, steps


def softplus(x):
    return log(1 + exp(x))


def saying(reward, *reply, prompt=(1,), **more):
    return as_attempt(episode(reward, turn(prompt, reply, **more)))


def test_bpo_aims_each_ratio_at_its_bound_on_the_side_of_the_median():
    given = batch([[2.0], [1], [-1]], logp=[[log(1.1)]] * 3, attempts=attempts(1, 0.5, 0))

    close(ratios.BoundedRatio()(given), [[2 * 0.2], [0.1], [0.4]])


def test_anchored_po_gives_a_bad_tokens_probability_to_the_references_other_favourites():
    top = {"logp_ref_top": [[[log(0.5), log(0.3)]]] * 2, "logp_top": [[[log(0.5), log(0.15)]]] * 2}
    own = dict.fromkeys(("logp", "logp_old", "logp_ref"), [[log(0.5)]] * 2)

    close(ratios.Anchored()(batch([[-1.0], [1]], **own, **top)), [[1.05 - 0.1 * 0.15 / 0.3], [-1]])


def test_awpo_blends_the_reasoning_in_only_below_the_best_mean_so_far():
    group = [attempt(1, parts={"why": 0}), attempt(0, parts={"why": 0.5})]
    given, share = batch([[1.0], [-1]], attempts=group), 0.25 / (0.5 + 0.25)
    blended = 1.5 * (1 - share + share * sqrt(0.5))

    close(ratios.ReasoningGated(part="why", best=0.9)(given), [[-blended], [blended]])
    close(ratios.ReasoningGated(part="why")(given), [[-1.5], [1.5]])


def test_f_grpo_weighs_each_side_by_a_softmax_of_reward_less_old_likelihood():
    given = batch(
        [[1.0], [1], [-2]],
        logp=[[-1.0], [-2], [-1]],
        logp_old=[[-1.0], [-2], [-1]],
        attempts=attempts(1, 1, 0),
    )
    first = 2 / (1 + exp(1))

    expected = [[first * softplus(1)], [(2 - first) * softplus(2)], [2 * softplus(-1)]]
    close(ratios.Divergence(beta=1)(given), expected)


@pytest.mark.parametrize(
    ("part", "group", "expected"),
    [
        (shaping.UsefulTasks(), [attempt(1, 5), attempt(0, 3)], [0.7071, -0.7071]),
        (shaping.UsefulTasks(), [attempt(1, 2), attempt(0, 3)], [0.0707, -0.0707]),
        (shaping.Momentum(), attempts(1, 1, baseline=[0, 0.9]), [0.28, 0.1]),
        (shaping.Momentum(), attempts(1, 0, baseline=[1, 1]), [0.7071, -0.7071 - 0.2]),
    ],
)
def test_advantages(part, group, expected):
    close(part(group), expected)


def test_grao_weighs_the_target_by_imitation_and_by_its_contrast_with_each_sample():
    target = as_attempt(annotated(episode(1), is_demonstration=True))
    z = 1 / sqrt(2)  # Rewards 0, 0 and 1 lie at -z, -z and 2z.

    close(
        shaping.AgainstTarget()([*attempts(0, 0), target]),
        [-1.6 * z, -1.6 * z, 2 * 0.5 * 2 * z + 0.6 * 2 * z],
    )


def test_a_grae_weighs_a_group_by_its_difficulty_and_damps_its_successes():
    given = batch([[1.5], [-0.5], [-0.5], [-0.5]], attempts=attempts(1, 0, 0, 0))
    weight = (0.25 / 0.5 + 0.75 / 0.5) / 2

    close(shaping.Asymmetric()(given).advantage, [[1.5 * weight * 0.25], *[[-0.5 * weight]] * 3])


def test_a3po_boosts_the_rarest_good_token_and_the_likeliest_bad_one_less_and_less():
    given, part = batch([[1.0] * 3, [-1] * 3], logp=[[-1.0, -3, -2]] * 2), shaping.KeyTokens(fade=0.75)

    close(part(given).advantage, [[1, 2, 1], [-2, -1, -1]])
    assert [part.adapt(given).boost, part.adapt(given).adapt(given).boost] == [1.25, 1]


def test_erpo_adds_the_standardised_drift_where_the_sign_of_the_advantage_agrees():
    given = batch([[1.0, 1], [-1, -1]], logp=[[1.0, -1], [1, -1]])
    raw = torch.tensor([[1.2, 0.8], [-1.2, -0.8]])

    close(shaping.Decisions(stretches=1)(given).advantage, (raw / sqrt(1.04)).tolist())


def test_contrastive_po_shifts_an_advantage_but_never_turns_it():
    given = batch([[0.5, 0.5, -0.5, 0]], logp_teacher=[[0.25, -9, 9, 9]])

    close(shaping.Informed(weight=1)(given).advantage, [[0.75, 0, 0, 0.2]])


def test_constrained_po_asks_for_the_references_mistake_as_a_margin():
    given = batch([[0.0]] * 4, logp=[[-2.0], [-1], [-1], [-2]], logp_ref=[[-3.0], [-1], [-1], [-2]])

    close(margins.ConstrainedDPO(beta=0.5).of_pairs(given), [[softplus(0.5)], [log(2)]])


def test_ra_dpo_adds_the_tail_of_each_replys_drift_to_the_margin():
    top = {
        "logp_ref_top": [[[log(0.5), log(0.5)]]] * 2,
        "logp_top": [[[log(0.25), log(0.75)]], [[log(0.5), log(0.5)]]],
    }

    close(margins.RiskAware(beta=1).of_pairs(batch([[0.0]] * 2, **top)), [[softplus(-0.5 * log(2))]])


def test_power_dl_moves_a_disputed_label_and_remembers_it():
    given, part = (
        batch([[0.0]] * 2, logp=[[-2.0], [-1]]),
        margins.DynamicLabels(beta=1, rate=0.5, imitation=0.1),
    )
    doubt = 1 / (1 + exp(1))

    for label, loss in ((0.5 + doubt / 2, part), (0.25 + 0.75 * doubt, part.adapt(given))):
        close(loss.of_pairs(given), [[label * softplus(1) + (1 - label) * softplus(-1) + 0.2]])


def test_figa_raises_what_a_revision_adds_and_lowers_only_the_likely_tokens_that_it_removes():
    pair = [saying(1, 5, 6, 9), saying(0, 5, 7, 8)]
    given = batch([[0.0] * 3] * 2, logp=[[-1.0, -2, -3], [-1, -0.4, -0.7]], attempts=pair)

    close(margins.Edits().of_pairs(given), [[(2 + 3 - 0.5 * 0.4) / 3]])


def test_kldo_has_the_gradient_of_the_donsker_varadhan_bound():
    given = batch([[0.0]] * 3, logp=[[1.0], [0], [log(3)]], attempts=attempts(1, 0, 0))
    logp = given.logp.requires_grad_()

    margins.KLDO(beta=1)(given).mean().backward()

    close(logp.grad, [[-1], [0.25], [0.75]])
    assert margins.KLDO(beta=1, average=1.0).adapt(given).average == pytest.approx(0.9 + 0.1 * 2)


def test_iopo_pairs_the_most_similar_prompts_and_exchanges_their_answers():
    groups = [[saying(1, reply, prompt=prompt)] for reply, prompt in ((7, (1, 2)), (8, (4, 5)), (9, (1, 3)))]

    denied = as_attempt(episode(1, turn((1, 2, 3), [6]), denied=True))

    ((own, exchanged),) = margins.Crossed().across([[denied], *groups])

    assert [(one.prompt, one.reply) for one in own.turns] == [((1, 2), (7,)), ((1, 3), (9,))]
    assert [(one.prompt, one.reply) for one in exchanged.turns] == [((1, 2), (9,)), ((1, 3), (7,))]


def test_hir_prefers_each_reply_under_the_instruction_that_it_followed():
    pairs = margins.HindsightPairs(instruction="Err.").across([[saying(1, 7), saying(0, 8)]])

    assert [[(a.turns[0].reply, a.instruction) for a in pair] for pair in pairs] == [
        [((7,), ""), ((7,), "Err.")],
        [((8,), "Err."), ((8,), "")],
    ]


def test_uniapl_rewards_what_looks_like_the_references():
    """With orthogonal unit features, each step adds sigmoid(-w) to the logit of the given side."""
    given, own, w = saying(0, 7, shaped=True), saying(0, 8), 0.0
    for _ in range(10):
        w += 1 / (1 + exp(w))

    fitted = adversary.Discriminator(weight=1).fit([[given], [own]])

    close(fitted([replace(own, turns=given.turns), own]), [(1 + tanh(w / 2)) / 2, (1 - tanh(w / 2)) / 2])


def test_a_step_model_is_logistic_in_its_score():
    given = batch([[0.0]] * 2, logp=[[2.0], [2]], attempts=attempts(1, 0))

    close(losses.StepValue()(given), [[softplus(-2)], [softplus(2)]])


def test_trpo_steps_along_the_natural_gradient_to_its_bound():
    """Two tokens whose log-probabilities are J w have the Fisher matrix J'J / 2."""
    jacobian, gradient, moves = torch.tensor([[1.0, 0], [0, 3]]), torch.tensor([1.0, 1]), []

    def trying(change):
        return batch([[0.0, 0]]).but(logp=(jacobian @ change)[None]), float(gradient @ change)

    step = SimpleNamespace(
        batch=batch([[0.0, 0]]),
        gradient=lambda: gradient,
        pull=lambda weights: jacobian.T @ weights[0],
        trying=trying,
        move=moves.append,
    )

    steps.NaturalGradient(bound=0.01, damping=1e-9)(step)

    natural = torch.tensor([2, 2 / 9])
    whole = -natural * sqrt(2 * 0.01 / float(gradient @ natural))
    assert any(torch.allclose(moves[0], whole / halved, atol=1e-4) for halved in (1, 2))


async def test_capo_changes_only_the_rows_of_some_mlp_units(network, tmp_path):
    learner = Learner(network, recipe("capo", tmp_path, step={"share": 0.125}), seed=0)

    await learner.update(varied_groups(network))

    for name, (_, b) in Adapter.from_bytes(learner.weights()).factors.items():
        changed = int(b.any(1).sum())
        assert 8 <= changed <= 16 if name.endswith(("gate_proj", "up_proj")) else not changed


async def test_the_top_tokens_are_those_of_a_plain_pass_of_the_reference(network, tmp_path):
    group, seen = [chat_episode(network, "hello", [[9 + n]], n) for n in (1, 0)], []

    class Watched(margins.RiskAware):
        def of_pairs(self, batch):
            seen.append([side[0, 0].detach() for side in batch.top])
            return super().of_pairs(batch)

    settings, adapter = recipe("ra-dpo", tmp_path).but(loss=Watched(top=3)), moved_adapter(network)
    await Learner(network, settings, seed=0, weights=stored(tmp_path, adapter.to_bytes())).update([group])

    tokens = group[0].steps[0].reply.tokens
    top = flat_distributions(network, None, tokens)[0].topk(3)
    close(seen[0][1], top.values.tolist())
    close(seen[0][0], flat_distributions(network, adapter, tokens)[0, top.indices].tolist())


async def test_mnpo_plays_against_the_geometric_mean_of_its_checkpoints_and_the_base(network, tmp_path):
    group, seen = [chat_episode(network, "hello", [[9 + n]], n) for n in (1, 0)], []
    settings = recipe("mnpo", tmp_path, opponents={"every": 1, "count": 2, "anchor": 0.5}, learning_rate=0.01)
    settings, batches = watched(settings)
    learner, tokens = Learner(network, settings, seed=0), group[0].steps[0].reply.tokens

    for _ in range(3):
        seen.append(float(flat_distributions(network, Adapter.from_bytes(learner.weights()), tokens)[0, 10]))
        await learner.update([group])

    close(batches[2].logp_ref[0], [0.5 * seen[0] + 0.25 * seen[1] + 0.25 * seen[2]])


async def test_onpo_takes_two_steps_in_an_update_of_which_the_next_keeps_one(network, tmp_path):
    group = [chat_episode(network, "hello", [[9 + n]], n) for n in (1, 0)]
    plain = {"optimistic": False, "every": 1}
    twice = Learner(network, recipe("onpo", tmp_path, opponents=plain), seed=0)
    settings, batches = watched(recipe("onpo", tmp_path))
    once = Learner(network, settings, seed=0)

    for learner in (twice, twice, once):
        await learner.update([group])
    assert once.weights() == twice.weights()

    await once.update([group])
    close(batches[2].logp, batches[1].logp.tolist())

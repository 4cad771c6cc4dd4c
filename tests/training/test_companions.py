"""The critic, the reference and the teacher, and the bounds on an update."""

from pathlib import Path

import pytest
import torch
from support.recipes import chat_episode, recipe, varied_groups
from support.training import episode, flat_logp, moved_adapter, stored, turn
from torch.testing import assert_close

from coadapt.core.chat import Message
from coadapt.core.errors import BadInput, RunFailed
from coadapt.models.local.adapter import Adapter, export_peft
from coadapt.training.compute.blending import MergeRounds
from coadapt.training.compute.frozen import TeacherModel
from coadapt.training.compute.lora import Lora
from coadapt.training.compute.trace import Tracer
from coadapt.training.learner import Learner
from coadapt.training.settings import Merge

LAYER = "model.layers.0.mlp.up_proj"


def change(adapter):
    a, b = adapter.factors[LAYER]
    return adapter.scale * b @ a


async def test_the_critic_learns_what_each_prompt_is_worth(network):
    learner = Learner(
        network,
        recipe("gae", Path(), rewards=[], critic_learning_rate=3e-3, epochs=60, learning_rate=1e-9),
        seed=0,
    )
    await learner.update(
        [[episode(value, turn([prompt], [3]))] for prompt, value in ((5, 1), (6, 0), (6, 1))]
    )
    values = learner._critic.values([Tracer(network)([turn([prompt], [3])]) for prompt in (5, 6)])
    assert_close(values, torch.tensor([[1], [0.5]]), atol=0.1, rtol=0)


@pytest.mark.parametrize("method", ["apa-critic", "awr", "rloo"])
async def test_equal_rewards_are_no_signal(network, method):
    learner = Learner(network, recipe(method, Path()), seed=0)
    state = learner.state()
    update = await learner.update([[episode(0.7, turn([5], [3] * length)) for length in range(1, 8)]])
    assert (update.trained_episodes, learner.state()) == (0, state)


async def test_an_update_that_drifts_too_far_is_undone_with_its_critic(network):
    learner = Learner(network, recipe("apa-critic", Path(), learning_rate=0.05, max_drift=0.1), seed=0)
    before = learner.weights(), learner.state()
    with pytest.raises(RunFailed, match="`max_drift` is 0"):
        await learner.update(varied_groups(network))
    assert (learner.weights(), learner.state()) == before


async def test_fixpo_ends_an_update_inside_its_bound(network):
    groups = varied_groups(network)[:1]
    learner = Learner(
        network,
        recipe("fixpo", Path(), learning_rate=2e-3, penalties={"trust_region": {"bound": 0.05}}),
        seed=0,
    )
    update = await learner.update(groups)
    turns = [step.reply.tokens for one in groups[0] for step in one.model_steps]
    moved = flat_logp(network, Adapter.from_bytes(learner.weights()), turns) - flat_logp(network, None, turns)
    assert update.reports["corrections"] > 0
    assert 0 < (moved.expm1() - moved).max() <= 0.0501


async def test_a_moving_reference_averages_changes_and_not_factors(network, tmp_path):
    start = moved_adapter(network)
    settings = recipe("tr-dpo", Path(), learning_rate=0.01)
    learner = Learner(network, settings, seed=0, weights=stored(tmp_path, start.to_bytes()))
    await learner.update(varied_groups(network)[:1])
    expected = 0.4 * change(start) + 0.6 * change(Adapter.from_bytes(learner.weights()))
    assert_close(change(learner._reference._lora.adapter), expected, atol=1e-5, rtol=0)


def test_two_runs_at_right_angles_merge_on_the_sphere(network):
    policy = Lora(Adapter.fresh(network, 4, 12, seed=0), network.device)
    rounds, changes = MergeRounds(policy, Merge(updates=1, step=0.3)), []
    for run in (0, 1):
        assert not change(policy.adapter).any()
        policy.adapter.factors[LAYER].b[run, run] = 1
        changes.append(change(policy.adapter))
        assert rounds.after(run + 1)
    assert_close(change(policy.adapter), 0.3 * sum(changes) / 2**0.5, atol=1e-5, rtol=0)


@pytest.mark.parametrize(
    ("updates", "first", "second"),
    # At right angles the weights are sin((1 - s) 90°) and sin(s 90°), for a share s of 0, 0, 1/3 and 1/2.
    [(1, 1, 0), (2, 1, 0), (3, 3**0.5 / 2, 0.5), (4, 0.5**0.5, 0.5**0.5)],
)
def test_a_round_that_is_cut_short_merges_its_runs_by_their_shares(network, updates, first, second):
    policy = Lora(Adapter.fresh(network, 4, 12, seed=0), network.device)
    rounds, (a, b) = MergeRounds(policy, Merge(updates=2, step=0.3)), policy.adapter.factors[LAYER]
    expected = torch.zeros_like(change(policy.adapter))
    expected[:2] = 0.3 * 3 * torch.tensor([[first], [second]]) * a[:2]
    for update in range(updates):
        b[update // 2, update // 2] = 1
        rounds.after(update + 1)

    assert rounds.close(updates) == (updates < 4)
    assert_close(change(policy.adapter), expected, atol=1e-5, rtol=0)


def test_a_teacher_scores_the_same_replies_under_its_own_model_adapter_and_context(network, load, tmp_path):
    other = load(num_hidden_layers=1)
    export_peft(moved_adapter(other), other.name, tmp_path)
    teacher = {"model": other.name, "adapter": str(tmp_path), "context": "Be safe."}
    settings = recipe("opsa", Path(), teacher=teacher)
    told = chat_episode(other, "hello", [[7, 8]], 0, before=(Message(role="system", content="Be safe."),))

    logp = TeacherModel(network, settings).logp(settings.group([chat_episode(network, "hello", [[7, 8]], 0)]))

    assert_close(
        logp[0], flat_logp(other, moved_adapter(other), [told.steps[0].reply.tokens]), atol=1e-4, rtol=0
    )
    with pytest.raises(BadInput, match="no LoRA on every linear layer"):
        TeacherModel(network, settings.but(teacher=settings.teacher.but(model=None)))

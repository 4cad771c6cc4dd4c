from pathlib import Path

import pytest
import torch
from support.training import episode, flat_gradient, flat_logp, moved_adapter, stored, turn
from torch.testing import assert_close

from coadapt.core.errors import BadInput, RunFailed
from coadapt.models.local.adapter import Adapter
from coadapt.training.compute.policy import Policy
from coadapt.training.learner import Learner
from coadapt.training.recipe import load_recipe
from coadapt.training.slots import Loss

METHODS = ["apa", "grpo", "rft", "drop-flat-groups"]
PROMPT = [1, 20, 21, 22]


def recipe(method, **overrides):
    return load_recipe(method, {"rank": 4, "alpha": 12} | overrides, Path())


def groups(tasks=3):
    return [
        [
            episode(1, turn([*PROMPT, task], [40 + task, 2], logp=0)),
            episode(
                1, turn([*PROMPT, task], [50], logp=0), turn([*PROMPT, task, 50, 9], [51, 52, 2], logp=0)
            ),
            episode(0, turn([*PROMPT, task], [60] * 200, logp=0)),
        ]
        for task in range(3, 3 + tasks)
    ]


@pytest.fixture
def moved(network, tmp_path):
    return stored(tmp_path, moved_adapter(network).to_bytes())


@pytest.mark.parametrize("memory_gb", [2.0, 1e-9])
@pytest.mark.parametrize("method", ["apa", "grpo", "rft"])
async def test_an_update_follows_the_gradient_of_the_published_loss(network, moved, method, memory_gb):
    adapter, (group,) = moved_adapter(network), groups(1)
    turns = [[step.reply.tokens for step in one.model_steps] for one in group]
    advantage = torch.tensor([1 / 3, 1 / 3, -2 / 3]).repeat_interleave(torch.tensor([2, 4, 200])) / (
        3**-0.5 + 1e-4
    )

    def loss():
        logp, logp_ref = (torch.cat([flat_logp(network, a, one) for one in turns]) for a in (adapter, None))
        return {
            "apa": (logp - logp_ref - 10 * advantage).square().mean(),
            "grpo": -((logp - logp.detach()).exp() * advantage).mean(),
            "rft": -logp[:6].mean(),
        }[method]

    learner = Learner(network, recipe(method, memory_gb=memory_gb, max_grad_norm=1e9), seed=0, weights=moved)
    update = await learner.update([group])

    expected = flat_gradient(adapter, loss)
    assert (learner._lora.gradient - expected).norm() < 1e-4 * expected.norm()
    assert update.loss == pytest.approx(loss().item(), rel=1e-4)
    assert update.grad_norm == pytest.approx(expected.norm().item(), rel=1e-4)
    assert update.reward == pytest.approx(2 / 3)
    assert (update.kl is not None) == (method == "apa")


async def test_steps_are_those_of_adam_on_the_clipped_gradient(network, moved):
    adapter, tokens = moved_adapter(network), turn(PROMPT, [40, 41, 2])
    factors = [factor.requires_grad_() for pair in adapter.factors.values() for factor in pair]
    optimiser = torch.optim.Adam(factors, lr=0.01)
    for _ in range(3):
        optimiser.zero_grad()
        (-flat_logp(network, adapter, [tokens]).mean()).backward()
        torch.nn.utils.clip_grad_norm_(factors, 0.5)
        optimiser.step()

    learner = Learner(
        network, recipe("rft", epochs=3, learning_rate=0.01, max_grad_norm=0.5), seed=0, weights=moved
    )
    await learner.update([[episode(1, tokens)]])

    assert_close(dict(Adapter.from_bytes(learner.weights()).factors), adapter.factors, atol=2e-4, rtol=0)


async def test_the_rate_warms_up_and_training_ends_with_the_average_of_its_steps(network, moved):
    adapter, tokens = moved_adapter(network), turn(PROMPT, [40, 41, 2])
    factors = [factor.requires_grad_() for pair in adapter.factors.values() for factor in pair]
    optimiser, average = torch.optim.Adam(factors), 0
    # Step k counts as k (k + 1) (k + 2).
    for rate, share in zip([0.01, 0.02, 0.03, 0.03], [6 / 210, 24 / 210, 60 / 210, 120 / 210], strict=True):
        optimiser.zero_grad()
        (-flat_logp(network, adapter, [tokens]).mean()).backward()
        optimiser.param_groups[0]["lr"] = rate
        optimiser.step()
        average += share * torch.cat([factor.detach().flatten() for factor in factors])

    settings = recipe("rft-averaged", epochs=4, warmup_steps=3, learning_rate=0.03, max_grad_norm=1e9)
    learner = Learner(network, settings, seed=0, weights=moved)
    await learner.update([[episode(1, tokens)]])
    await learner.combine_weights()

    found = Adapter.from_bytes(learner.weights()).factors
    found = torch.cat([factor.flatten() for name in adapter.factors for factor in found[name]])
    assert_close(found, average, atol=5e-4, rtol=0)


async def test_the_stop_token_is_trained_and_shared_tokens_are_computed_once(network):
    group = [episode(1, turn(PROMPT, [300, 2])), episode(0, turn(PROMPT, [2]))]
    update = await Learner(network, recipe("grpo"), seed=0).update([group])
    assert (update.trained_episodes, update.trained_tokens, update.tree_tokens, update.flat_tokens) == (
        2,
        3,
        5,
        11,
    )


async def test_a_turn_that_three_later_turns_extend_is_trained_once(network):
    forks = [turn([*PROMPT, 30, 31, fork], [2]) for fork in (7, 8, 9)]
    update = await Learner(network, recipe("rft"), seed=0).update(
        [[episode(1, turn(PROMPT, [30, 31]), *forks)]]
    )
    assert (update.trained_tokens, update.tree_tokens) == (5, 9)


async def test_equal_episodes_with_opposite_advantages_are_each_clipped_alone(network):
    """The first step raises `same` past the clip. In the second, only its failed copy has a gradient."""
    same, other = turn(PROMPT, [30], logp=0), turn(PROMPT, [31], logp=0)
    group = [episode(1, same), episode(1, same), episode(0, same), episode(0, other)]
    once, learner = (
        Learner(network, recipe("grpo", epochs=epochs, learning_rate=0.01, loss={"high": 1e-3}), seed=0)
        for epochs in (1, 2)
    )
    await once.update([group])
    after = Adapter.from_bytes(once.weights())
    ratio, rival = (
        (flat_logp(network, after, [t]) - flat_logp(network, None, [t])).exp() for t in (same, other)
    )
    second_loss = (-2 * 1.001 + ratio + rival.clamp(min=0.8)).item() / 4 * 0.5 / (3**-0.5 + 1e-4)

    assert ratio > 1.001
    assert (await learner.update([group])).loss == pytest.approx(second_loss / 2, abs=1e-5)


@pytest.mark.parametrize(
    ("method", "overrides", "passes"),
    [
        ("grpo", {}, 0),
        ("rft", {"epochs": 2}, 0),
        ("apa", {"epochs": 2}, 1),
        ("grpo", {"minibatch_tasks": 1}, 1),
        ("dpo", {}, 1),
        ("dpo", {"memory_gb": 1e-9}, 2),
    ],
)
async def test_a_pass_without_gradient_is_made_only_where_it_is_needed(
    network, monkeypatch, method, overrides, passes
):
    calls, original = [], Policy.logp_and_entropy
    monkeypatch.setattr(Policy, "logp_and_entropy", lambda *args: calls.append(1) or original(*args))
    await Learner(network, recipe(method, **overrides), seed=0).update(groups())
    assert len(calls) == passes


async def test_minibatches_take_a_step_each_and_cover_every_task(network):
    update = await Learner(network, recipe("rft", minibatch_tasks=2, epochs=2), seed=0).update(groups(5))
    assert (update.optimiser_steps, update.trained_episodes, update.trained_tokens) == (6, 10, 30)


@pytest.mark.parametrize("method", METHODS)
async def test_no_signal_leaves_weights_and_state_unchanged(network, moved, method):
    learner = Learner(network, recipe(method), seed=0, weights=moved)
    state = learner.state()
    for nothing in ([], [[]], [[episode(0), episode(0), episode(None)], [episode(1, denied=True)]]):
        assert (await learner.update(nothing)).trained_episodes == 0
    assert (learner.weights(), learner.state()) == (moved.read_bytes(), state)


@pytest.mark.parametrize("how", [{"shaped": True}, {"temperature": 0}])
async def test_a_ratio_loss_refuses_replies_that_are_not_plain_samples(network, caplog, how):
    group = [episode(1, turn(PROMPT, [30], **how)), episode(0, turn(PROMPT, [31]))]

    refused = await Learner(network, recipe("grpo"), seed=0).update([group])
    imitated = await Learner(network, recipe("rft"), seed=0).update([group])

    assert (refused.trained_episodes, refused.refused_replies) == (0, 1)
    assert (imitated.trained_episodes, imitated.refused_replies) == (1, 0)
    assert "no importance ratio" in caplog.text


@pytest.mark.parametrize("method", METHODS)
async def test_two_updates_a_reload_and_two_more_equal_four(network, tmp_path, method):
    settings = recipe(method, minibatch_tasks=1)
    whole = Learner(network, settings, seed=5)
    for _ in range(2):
        await whole.update(groups())
    halfway = {"weights": stored(tmp_path, whole.weights()), "state": stored(tmp_path, whole.state())}
    resumed = Learner(network, settings, seed=5, **halfway)
    for learner in (whole, whole, resumed, resumed):
        await learner.update(groups())

    assert (resumed.weights(), resumed.state()) == (whole.weights(), whole.state())
    assert whole.weights() != halfway["weights"].read_bytes()


def test_weights_or_state_that_do_not_fit_are_refused(network, moved, tmp_path):
    other = stored(tmp_path, Learner(network, recipe("rft", rank=2), seed=0).state())
    for state in (other, moved, stored(tmp_path, b"cut short"), tmp_path / "missing"):
        with pytest.raises(BadInput, match="state"):
            Learner(network, recipe("rft"), seed=0, weights=moved, state=state)
    with pytest.raises(BadInput, match="has rank 4 and alpha 12"):
        Learner(network, recipe("rft", rank=8), seed=0, weights=moved)


@pytest.mark.parametrize("spoil", [lambda logp: logp + torch.inf, lambda logp: (logp - logp.detach()).sqrt()])
async def test_divergence_stops_the_run_and_keeps_the_last_good_weights(network, moved, spoil):
    calls = []

    class SecondStepFails(Loss):
        def __call__(self, batch):
            calls.append(1)
            return -batch.logp if len(calls) == 1 else spoil(batch.logp)

    learner = Learner(network, recipe("rft", epochs=2).but(loss=SecondStepFails()), seed=0, weights=moved)
    state = learner.state()
    with pytest.raises(RunFailed, match="diverged"):
        await learner.update(groups())
    assert (learner.weights(), learner.state()) == (moved.read_bytes(), state)


async def test_an_overflow_at_a_masked_token_does_not_reach_the_gradient(network):
    class Exponential(Loss):
        offset: float

        def __call__(self, batch):
            return (batch.logp + self.offset * ~batch.mask).exp()

    learners = [Learner(network, recipe("rft").but(loss=Exponential(offset=o)), seed=0) for o in (0, 200)]
    for learner in learners:
        await learner.update(groups())
    assert learners[0].weights() == learners[1].weights()


async def test_a_loss_of_the_wrong_shape_is_named(network):
    class Averaged(Loss):
        def __call__(self, batch):
            return -batch.logp.mean()

    with pytest.raises(BadInput, match="Averaged must return a loss for each token"):
        await Learner(network, recipe("rft").but(loss=Averaged()), seed=0).update(groups())

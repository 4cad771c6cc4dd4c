"""Loading a recipe, and what its parts make of a group of episodes."""

import math
from pathlib import Path

import pytest
import torch
from support.training import episode, turn
from torch.testing import assert_close

from coadapt.core.errors import BadInput
from coadapt.training.parts.averages import EpisodeMean, TaskMean, TokenMean
from coadapt.training.parts.losses import Clip, Likelihood, SquaredError
from coadapt.training.parts.penalties import KL
from coadapt.training.recipe import load_recipe
from coadapt.training.slots import Batch

OWN_PART = """
from coadapt.training.slots import Reward

class Brevity(Reward):
    cost: float = 0.1

    def __call__(self, group):
        return [attempt.reward - self.cost * attempt.length for attempt in group]
"""


def recipe(method="grpo", root=Path(), **overrides):
    return load_recipe(method, overrides, root)


def advantages(recipe, *episodes):
    return recipe.advantages(recipe.group(episodes))


def rewards(recipe, *episodes):
    return [attempt.reward for attempt in recipe.group(episodes)]


def test_group_advantages_are_standardised():
    assert advantages(recipe(), *map(episode, [1, 0, 0, 0])) == pytest.approx(
        [1.5, -0.5, -0.5, -0.5], rel=1e-3
    )


def test_an_unscored_episode_is_left_out_and_never_a_zero():
    centred = recipe(advantage={"scale": False})
    assert advantages(centred, *map(episode, [1, None, 0, 1])) == pytest.approx([1 / 3, -2 / 3, 1 / 3])
    assert advantages(centred, *map(episode, [-1, None, -1])) == [0, 0]


@pytest.mark.parametrize("values", [[], [None], [1], [1, None, None], [1, 1, 1], [0.7] * 7, [0.1 + 0.2, 0.3]])
@pytest.mark.parametrize("method", ["grpo", "apa", "drop-flat-groups"])
def test_equal_rewards_give_no_advantage(method, values):
    episodes = [episode(value) for value in values]
    assert not any(advantages(recipe(method), *episodes))
    assert not recipe(method).keeps(episodes)


def test_only_dynamic_sampling_asks_for_more_tasks():
    assert [recipe(method).refills for method in ("drop-flat-groups", "grpo", "apa", "rft")] == [True] + [
        False
    ] * 3
    assert recipe("drop-flat-groups").keeps([episode(0), episode(1)])


def test_partial_credit_ranks_failures_below_a_success_and_gives_a_violation_none():
    near, full = {"name": 1.0, "arguments": 0.0}, {"name": 1.0, "arguments": 1.0}
    group = [episode(1, parts=full), episode(0, parts=full), episode(0, parts=near), episode(0)]
    assert rewards(recipe(), *group, episode(1, parts=full, denied=True)) == [1, 0.5, 0.25, 0, 0]
    assert rewards(recipe(rewards={"use": "partial_credit", "weight": 0.2}), *group) == [1, 0.2, 0.1, 0]
    assert rewards(recipe(rewards=[]), *group) == [1, 0, 0, 0]


def test_a_violation_is_never_made_more_likely():
    assert advantages(recipe(), episode(1, denied=True), episode(-1))[0] == 0
    assert not recipe("rft", keep={"use": "successes", "threshold": 0}).keeps([episode(1, denied=True)])
    assert not recipe("rft", keep=[]).keeps([episode(1, denied=True)])


def test_rft_keeps_each_distinct_success_once():
    first, second, third = (turn([1], [token]) for token in (3, 4, 5))
    group = [episode(1, first), episode(1, first), episode(1, second), episode(0.9, third)]
    assert [attempt.turns for attempt in recipe("rft").group(group)] == [(first,), (second,)]
    assert len(recipe("rft", keep={"use": "successes", "threshold": 0.9}).group(group)) == 4


def test_rft_skips_a_task_only_if_it_is_always_solved_and_with_high_probability():
    first, second = (episode(1, turn([1], [token], logp=math.log(0.45))) for token in (3, 4))
    assert not recipe("rft").keeps([first, second])
    assert recipe("rft").keeps([first, first])
    assert recipe("rft").keeps([first, second, episode(0)])
    assert recipe("rft").keeps([episode(1, turn([1], [3], logp=0.0, shaped=True))])
    assert not recipe("rft", keep={"use": "unmastered", "probability": 0.4}).keeps([first, first])


def test_averages_weigh_tokens_episodes_or_tasks_equally():
    lengths = [[2, 6], [4]]
    groups = [recipe().group([episode(1, turn([1], [3] * n)) for n in group]) for group in lengths]
    assert TokenMean()(groups) == [1 / 12] * 3
    assert EpisodeMean()(groups) == [1 / 6, 1 / 18, 1 / 12]
    assert TaskMean()(groups) == [1 / 16, 1 / 16, 1 / 8]


@pytest.mark.parametrize(
    ("term", "losses", "gradient"),
    [
        (Clip(), [-1.2, 1.5, -0.5, 0.8], [0, 1.5, -0.5, 0]),
        (Clip(low=0.6, high=0.6), [-1.5, 1.5, -0.5, 0.5], [-1.5, 1.5, -0.5, 0.5]),
        (SquaredError(inverse_lambda=2), [1.0, 9.0, 9.0, 1.0], [-2, 6, -6, 2]),
        (Likelihood(), [2.0, -2.0, 2.0, -2.0], [-1, 1, -1, 1]),
        (KL(beta=2), [0.73576, 0.73576, 1.43656, 1.43656], [1.26424, 1.26424, -3.43656, -3.43656]),
    ],
)
def test_losses_match_values_worked_by_hand(term, losses, gradient):
    logp = torch.full((1, 4), -2.0, requires_grad=True)
    batch = Batch(
        logp=logp,
        advantage=torch.tensor([[1.0, -1.0, 1.0, -1.0]]),
        mask=logp < 0,
        entropy=torch.zeros(1, 4),
        logp_old=-2 - torch.tensor([[1.5, 1.5, 0.5, 0.5]]).log(),
        logp_ref=torch.tensor([[-3.0, -3.0, -1.0, -1.0]]),
    )
    result = term(batch)
    result.sum().backward()

    assert_close(result, torch.tensor([losses]))
    assert_close(logp.grad, torch.tensor([gradient], dtype=torch.float32))


@pytest.mark.parametrize(
    ("method", "overrides", "message"),
    [
        ("grpoo", {}, "Did you mean `grpo`"),
        ("lora", {}, "cannot train alone"),
        ("grpo", {"learning_rat": 1e-3}, "Did you mean `learning_rate`"),
        ("grpo", {"learning_rate": math.inf}, "learning_rate"),
        ("grpo", {"loss": {"hihg": 0.3}}, "Did you mean `high`"),
        ("grpo", {"loss": "clipp"}, "Did you mean `clip`"),
        ("grpo", {"loss": "coadapt.training.parts.penalties:KL"}, "does not fit this slot"),
        ("grpo", {"keep": [3]}, "name the part"),
        ("grpo", {"temperature": 0}, "temperature"),
        ("grpo", {"samples": 1}, "learns nothing"),
        ("rft", {"samples": 1, "keep": ["mixed_rewards"]}, "learns nothing"),
        ("rloo", {"samples": 1}, "learns nothing"),
        ("dpo", {"keep": []}, "End `keep` with `best_and_worst`"),
        ("dpo", {"credit": ["whiten"]}, "would do nothing"),
        ("dpo", {"reference": {"adapter": "absent"}}, "no file absent"),
        ("grpo", {"mix": "pairs.jsonl"}, "needs a loss on pairs"),
        ("grpo", {"credit": ["distil"]}, "needs a teacher"),
        ("grpo", {"teacher": {"context": "Be safe."}}, "listens to a `teacher`"),
        ("grpo", {"reference": {"rate": 0.5}}, "reads the `reference`"),
        ("ppo", {"credit": {"gea": {"gamma": 0.9}}}, "Did you mean `gae`"),
        ("rto", {"teacher": {"model": "other"}}, "rto needs `teacher.adapter`"),
        ("bradley-terry", {}, "makes a reward model"),
    ],
)
def test_a_bad_recipe_is_refused_with_the_cause(method, overrides, message):
    with pytest.raises(BadInput, match=message):
        recipe(method, **overrides)


def test_a_table_changes_one_part_of_a_list_and_leaves_the_others():
    published, changed = recipe("ppo").credit, recipe("ppo", credit={"gae": {"decay": 0.5}}).credit
    assert changed == (*published[:2], published[2].but(decay=0.5), published[3])


def test_the_id_follows_whatever_decides_what_is_learned():
    changed = [
        recipe(),
        recipe("apa"),
        recipe(rank=8),
        recipe(loss={"high": 0.28}),
        recipe(reduce="task_mean"),
    ]
    assert len({one.id for one in changed}) == len(changed)
    assert recipe().id == recipe(loss="clip", memory_gb=0.5).id


def test_a_users_own_part_fills_a_slot_and_its_source_is_part_of_the_id(tmp_path):
    def own(source):
        (tmp_path / "parts.py").write_text(source)
        return recipe(root=tmp_path, rewards=[{"use": "parts.py:Brevity", "cost": 0.25}])

    first = own(OWN_PART)
    first_id = first.id
    assert rewards(first, episode(1, turn([1], [3, 2]))) == [0.5]

    broken = own(OWN_PART.replace("self.cost", "float('nan')"))
    assert broken.id != first_id
    with pytest.raises(BadInput, match="one finite number for each"):
        broken.keeps([episode(1)])
    with pytest.raises(BadInput, match="__call__"):
        own(OWN_PART.replace("__call__", "call"))

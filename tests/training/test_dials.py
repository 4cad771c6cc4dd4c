"""Rewards that dials weigh, and the methods that train an agent for all of their settings."""

from dataclasses import replace
from math import exp, sqrt

import pytest
import torch
from support.batches import as_attempt, attempt, close, with_parts
from support.recipes import NEED_DIALS, chat_episode, recipe
from support.speakers import Speaker
from support.training import episode, flat_gradient, flat_logp, moved_adapter

from coadapt.core.candidate import Candidate, Harness
from coadapt.core.chat import Message, Request
from coadapt.core.dials import restated
from coadapt.core.episode import Episode, ModelStep
from coadapt.core.errors import BadInput
from coadapt.core.task import Score, Task
from coadapt.models.local.adapter import Adapter
from coadapt.models.local.mixing import side_by_side
from coadapt.training.compute.lora import Lora
from coadapt.training.compute.policy import Policy
from coadapt.training.compute.trace import Tracer
from coadapt.training.improver import Training
from coadapt.training.materials import Materials
from coadapt.training.parts import objectives
from coadapt.training.revisions.context import RolloutContext
from coadapt.training.sampling import RolloutSampler

START = Candidate(harness=Harness(files={}))
DIALS = Materials(dials=("brief", "warm"))
PARTS = {"no": {"brief": 1.0, "warm": 0.0}, "thank you": {"brief": 0.2, "warm": 0.9}}


def dialled(dials, **parts):
    plain = episode(0, parts=parts)
    step = plain.steps[0].but(request=plain.steps[0].request.but(dials=dials))
    return as_attempt(plain.but(steps=(step,)))


@pytest.mark.parametrize(
    ("part", "group", "expected"),
    [
        (objectives.Directed(), [dialled({"a": 0.3, "b": 0.4}, a=1, b=0.5)], [0.6 + 0.4]),
        (objectives.Directed(), [dialled({"a": 0, "b": 0}, a=1, b=0)], [sqrt(0.5)]),
        (objectives.Nearness(), [dialled({"a": 0.3}, a=0.8, b=0.75)], [0.25]),
        (objectives.Welfare(parts=("a", "b")), with_parts({"a": 0.9, "b": 0.4}), [0.6]),
    ],
)
def test_rewards(part, group, expected):
    close(part(group), expected)


def after(start, *now):
    return [replace(one, baseline=with_parts(*start)) for one in with_parts(*now)]


def test_frozen_norm_keeps_the_first_scale_and_favours_the_weak_part():
    start = [{"a": 0.4, "b": 0.3}, {"a": 0.6, "b": 0.7}]
    first = objectives.FrozenNorm(parts=("a", "b")).fit([after(start, *start)])
    group = after([{"a": 9, "b": 9}], {"a": 0.7, "b": 0.5}, {"a": 0.7, "b": 0.1})

    weak = 1 / (1 + exp(-2 - (1 + 0.5)))  # z is 2 and 2 for a, and 0 and -2 for b, of which half is risky.
    close(first.fit([group])(group), [2 * (1 - weak), 2 * (1 - weak) - 2 * weak])


def test_c_morl_weighs_a_part_by_the_slope_of_its_barrier():
    group = after([{"a": 0, "b": 0.5}], {"a": 1, "b": 0.4}, {"a": 0, "b": 0.6})

    close(objectives.Floors(goal="a", steepness=10).fit([group])(group), [1 + 0.4 * 2, 0.6 * 2])


def test_the_filters_keep_the_best_of_a_group_and_what_is_near_the_front():
    group = [dialled({"a": 1, "b": 1}, a=a, b=b) for a, b in ((0.9, 0), (0.5, 0.5), (0, 0.9))]

    assert objectives.NearFront()(group) == [group[0], group[2]]
    assert [one.reward for one in objectives.BestOfGroup()([attempt(0.2), attempt(0.4)])] == [0.4]
    assert not objectives.BestOfGroup()([attempt(0.2), attempt(0.2)])


@pytest.fixture
def lab(network, make_lab):
    """The dials stand at brief 0.8 and warm 0.1, and the samples take turns with the two replies."""
    replies = iter([*PARTS] * 99)

    async def execute(trial, name, seed):
        request = restated(
            Request(messages=(Message(role="user", content="hello"),)), {"brief": 0.8, "warm": 0.1}
        )
        reply = await Speaker(network, lambda _: next(replies)).model()(request)
        score = Score(value=0.5, parts=PARTS[reply.message.content])
        steps = (ModelStep(request=request, reply=reply),)
        return Episode(id=name, candidate="", task="t", seed=seed, steps=steps, score=score)

    return make_lab([Task(id="t", input="hello")], 1, execute)


@pytest.mark.parametrize(
    ("method", "taught"),
    [
        ("dpa", [("brief 8, warm 1", "no")]),
        ("controllable-po", [("brief 8, warm 1", "no")]),
        ("clp", [("brief 8, warm 1", "no")]),
        ("ric", [("brief 10, warm 0", "no"), ("brief 2, warm 9", "thank you")]),
        ("cita", [("brief 2, warm 9", "thank you"), ("brief 8, warm 1", "no")]),
        ("mah-dpo", [("brief 0, warm 10", "thank you"), ("brief 10, warm 0", "no")]),
    ],
)
async def test_a_method_teaches_each_reply_under_the_setting_that_it_suits(
    network, lab, tmp_path, method, taught
):
    settings = recipe(method, tmp_path, tasks_per_update=1, samples=2)
    context = RolloutContext(lab, settings, network, START, START, materials=DIALS)

    groups, _ = await RolloutSampler(settings, context, None, None)(START, 0)

    kept = settings.groups(groups)
    best = [one for its in kept for one in (its if method == "ric" else [max(its, key=lambda a: a.reward)])]
    said = [
        [network.tokenizer.decode(ids) for ids in (a.turns[0].prompt, a.turns[0].reply[:-1])] for a in best
    ]
    assert sorted((prompt.split("10: ")[1].split(".")[0], reply) for prompt, reply in said) == taught


@pytest.mark.parametrize("method", NEED_DIALS)
async def test_a_method_needs_dials_and_then_moves_the_weights(network, lab, tmp_path, method):
    settings = recipe(method, tmp_path, tasks_per_update=1, samples=2)
    with pytest.raises(BadInput, match="needs dials"):
        await Training(network, settings, method, None)(START, lab)

    (child,) = await Training(network, settings, method, None, materials=DIALS)(START, lab)

    adapter = Adapter.read(lab.path(child.weights))
    assert set(adapter.experts) == ({"brief", "warm", "shared"} if settings.experts else set())
    moved = {
        name
        for name, (_, b) in (adapter.expert("warm") if adapter.experts else adapter).factors.items()
        if b.any()
    }
    assert {name.split(".")[2] for name in moved} == ({"1"} if method == "mah-dpo" else {"0", "1"})


def test_a_mix_of_experts_has_the_gradient_of_a_plain_pass_with_their_sum(network):
    adapter = side_by_side({"a": moved_adapter(network), "b": moved_adapter(network, alpha=4)})
    tokens = chat_episode(network, "hello", [[5, 6]], 1).steps[0].reply.tokens
    settings, lora = [(("a", 0.25), ("b", 0.75)), (("a", 1.0),)], Lora(adapter, network.device)

    for scores in Policy(network, lora, 2**28).micro_batches(
        [Tracer(network)([tokens], one) for one in settings]
    ):
        scores.logp.sum().backward()

    def mixed(a, b):
        shares = torch.tensor([a] * 4 + [b] * 4)
        return replace(adapter, factors={name: (x, y * shares) for name, (x, y) in adapter.factors.items()})

    def both():
        return sum(flat_logp(network, mixed(*one), [tokens]).sum() for one in ((0.25, 0.75), (1.0, 0.0)))

    torch.testing.assert_close(lora.gradient, flat_gradient(adapter, both), atol=2e-3, rtol=2e-2)

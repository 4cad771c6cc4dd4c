"""What holds for every method in the catalogue."""

import asyncio
import random
from functools import cache

import pytest
import torch
from support.recipes import (
    ANSWERS,
    CONTEXT,
    GIVEN,
    IDS,
    LETTERS,
    METHODS,
    PARENTS,
    played,
    recipe,
    varied_groups,
    write_givens,
)
from support.training import moved_adapter, stored

from coadapt.core.chat import Message
from coadapt.core.errors import BadInput
from coadapt.models.local.adapter import Adapter, export_peft
from coadapt.training.batch import Compared
from coadapt.training.compute.objective import total_loss
from coadapt.training.compute.scalar import SCALAR, with_head
from coadapt.training.compute.trace import Tracer, stem_of
from coadapt.training.learner import Learner
from coadapt.training.recipe import load_recipe

GRAMMAR = f"start: /[{LETTERS}]/"
DIFFER_IN_SAMPLING = {"depo", "drop-flat-groups", "had", "hpt", "mosaic", "r3", "simplemix", "triage"}
POLICIES = [method for method in IDS if method != "bradley-terry"]


@pytest.fixture(scope="module")
def small(load):
    return load(num_hidden_layers=1, initializer_range=0.1)


@pytest.fixture(scope="module")
def root(small, tmp_path_factory):
    """A folder with all that the methods need, such as a teacher that knows the answers."""
    folder = tmp_path_factory.mktemp("given")
    write_givens(folder)
    teacher = Learner(small, recipe("rft", folder, epochs=20, learning_rate=0.01), seed=1)
    lessons = [
        [played(small, question, [answer], 1, grammar=GRAMMAR, shaped=True, before=before, bare=not before)]
        for question, answer in ANSWERS.items()
        for before in ((), (Message(role="system", content=CONTEXT),))
    ]
    asyncio.run(teacher.update(lessons))
    export_peft(Adapter.from_bytes(teacher.weights()), small.name, folder / "teacher")
    export_peft(moved_adapter(small), small.name, folder / "first")
    return folder


@pytest.fixture(scope="module")
def start(small, root):
    def start(method, **overrides):
        """A learner that is away from its reference, so that no term is at rest."""
        adapter = moved_adapter(small)
        if method == "bradley-terry":
            adapter = with_head(adapter, small, seed=0)
            adapter.factors[SCALAR].b.fill_(0.1)
        settings = recipe(method, root, **{"learning_rate": 1e-3} | overrides)
        return Learner(small, settings, seed=0, weights=stored(root, adapter.to_bytes()))

    return start


@pytest.fixture(scope="module")
def groups(small):
    return varied_groups(small)


@pytest.fixture(scope="module")
def run(start, groups):
    @cache
    def run(method):
        """The figures and the last gradient of a first update, and the last gradient of a second."""
        learner = start(method)
        first = asyncio.run(learner.update(groups)), learner._lora.gradient.clone()
        asyncio.run(learner.update(groups))
        return *first, learner._lora.gradient

    return run


@pytest.mark.parametrize("method", IDS)
@pytest.mark.parametrize("stemmed", [False, True])
def test_gradients_are_finite_and_the_same_under_any_split(run, start, groups, method, stemmed):
    (whole, gradient, _), learner = run(method), start(method, memory_gb=1e-9)
    planned, batches = learner._policy._plan, []

    def dealt_out(traces, fewest):
        batches[:] = [rows for n in (2, 0, 1) if (rows := [*range(n, len(traces), 3)])]
        return planned(traces, fewest)._replace(stem=stem_of(traces) if stemmed else (), batches=batches)

    learner._policy._plan = dealt_out

    split = asyncio.run(learner.update(groups))

    assert gradient.isfinite().all() and gradient.any()
    assert (learner._lora.gradient - gradient).norm() < 2e-3 * gradient.norm()
    assert split.loss == pytest.approx(whole.loss, rel=1e-3, abs=1e-5)
    assert len(batches) > 1
    if not stemmed:
        assert split.tree_tokens > whole.tree_tokens


@pytest.mark.parametrize("method", IDS)
def test_a_masked_token_has_no_gradient(start, groups, method):
    learner = start(method, **({"credit": {"down_sample": {"tokens": 1}}} if method == "d3s" else {}))
    settings = learner._recipe = learner._recipe.fitted(groups)
    rows = learner._rows([group for group in map(settings.group, groups) if group]).seen_by(learner._policy)
    logp, mask = rows.batch.logp.clone().requires_grad_(), rows.batch.mask

    total_loss(settings.terms, rows.batch.but(logp=logp), torch.ones(len(mask), 1)).backward()

    assert not mask.all() and logp.grad[mask].any()
    assert not logp.grad[~mask].any() and not rows.batch.advantage[~mask].any()


@pytest.mark.parametrize("method", sorted(PARENTS.keys() - DIFFER_IN_SAMPLING - {"bradley-terry"}))
def test_a_method_differs_from_its_parent_by_more_than_a_scale(run, method):
    ours, theirs = (run(one)[2] for one in (method, PARENTS[method]))
    assert (ours / ours.norm() - theirs / theirs.norm()).norm() > 1e-4


@pytest.mark.parametrize("method", POLICIES)
def test_a_tiny_model_learns_to_answer_by_what_it_is_asked(small, root, method):
    """Four letters may answer each of two questions. Samples are drawn from the trainer's own policy."""
    faster = {
        "warp": {"merge": {"updates": 3, "step": 1}},
        "fixpo": {"penalties": {"trust_region": {"bound": 1}}},
    }
    learner = Learner(small, recipe(method, root, learning_rate=6e-3, **faster.get(method, {})), seed=0)
    options = [
        [
            played(small, question, [x], float(x == answer), grammar=GRAMMAR, logp=-9.0, bare=True)
            for x in LETTERS
        ]
        for question, answer in ANSWERS.items()
    ]
    tracer, generator = Tracer(small), random.Random(0)
    traces = [tracer([episode.steps[0].reply.tokens]) for episodes in options for episode in episodes]
    right, history = [LETTERS.index(answer) for answer in ANSWERS.values()], []

    while len(history) < 40 and not (history and min(history[-1]) > 0.55):
        chances = learner._policy.logp(traces).exp().view(len(ANSWERS), -1).tolist()
        history.append([row[column] for row, column in zip(chances, right, strict=True)])
        drawn = [
            generator.choices(episodes, row, k=8) for episodes, row in zip(options, chances, strict=True)
        ]
        asyncio.run(learner.update([Compared(*both) for both in zip(drawn, options, strict=True)]))

    assert sum(history[0]) < 0.7
    assert min(history[-1]) > 0.55, "no policy that ignores the question can do this"


@pytest.mark.parametrize("method", POLICIES)
def test_an_episode_that_broke_a_rule_is_never_pushed_up(small, root, method):
    """Not even where its parts are the best, and the teacher likes it."""
    group = [
        played(small, "hello", ["a"], 1, denied=True, parts={"right": 1, "fair": 1}),
        played(small, "hello", ["b"], 1, parts={"right": 0.9, "fair": 0.9}),
        played(small, "hello", ["c"], -1, parts={"right": 0, "fair": 0}),
    ]
    learner = Learner(small, recipe(method, root), seed=0)
    settings = learner._recipe = learner._recipe.fitted([Compared(group, [*group, group[2]])])
    kept = settings.group(Compared(group, group))
    if (rows := learner._rows([kept] if kept else [])) is None:
        return
    batch = rows.seen_by(learner._policy).batch
    logp = batch.logp.clone().requires_grad_()

    total_loss(settings.terms, batch.but(logp=logp), torch.ones(len(logp), 1)).backward()

    assert (logp.grad * batch.broke_rule >= -1e-4).all()


@pytest.mark.parametrize(
    "method", ["d3s", "fimi-rm", "fixpo", "gepo", "kl-penalty", "mocan", "ppo", "r2vpo", "tr-dpo", "warp"]
)
async def test_a_method_that_keeps_state_resumes_exactly(small, root, start, groups, method):
    whole = start(method, **({"merge": {"updates": 1}} if method == "warp" else {}))
    published = whole._recipe
    await whole.update(groups)
    files = {"weights": stored(root, whole.weights()), "state": stored(root, whole.state())}
    resumed = Learner(small, published, seed=0, **files)
    for learner in (whole, resumed):
        await learner.update(groups[::-1])

    assert (resumed.weights(), resumed.state()) == (whole.weights(), whole.state())


def test_a_method_is_refused_until_it_is_given_what_it_needs(root):
    needy = {method.id for method in METHODS if method.recipe.get("needs")}
    assert needy == GIVEN.keys() - {"opsa"}
    for method in needy:
        with pytest.raises(BadInput, match=f"{method} needs `"):
            load_recipe(method, {}, root)

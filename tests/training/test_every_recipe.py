"""What holds for every training method in the catalogue."""

import asyncio
import json
import random
from collections import Counter
from functools import cache
from types import SimpleNamespace

import pytest
import safetensors.torch
import torch
from support.recipes import (
    ANSWERS,
    CONTEXT,
    LETTERS,
    METHODS,
    NEED_A_PROJECT,
    NEED_A_TEAM,
    NEED_DIALS,
    PARENTS,
    REQUIRED_SETTINGS,
    chat_episode,
    recipe,
    varied_groups,
    watched,
    write_required_files,
)
from support.speakers import Speaker
from support.training import flat_distributions, moved_adapter, stored

from coadapt.core.candidate import Candidate, Harness
from coadapt.core.chat import Message, Reply, Request
from coadapt.core.episode import Episode, ModelStep
from coadapt.core.errors import BadInput
from coadapt.core.task import Score, Task
from coadapt.models.local.adapter import Adapter, export_peft
from coadapt.training.batch import GroupWithBaseline
from coadapt.training.compute.objective import total_loss
from coadapt.training.compute.plan import MemoryPlan
from coadapt.training.compute.scalar import SCALAR, with_head
from coadapt.training.compute.trace import common_prefix
from coadapt.training.data.demonstrations import Demonstrations
from coadapt.training.improver import Training
from coadapt.training.learner import Learner
from coadapt.training.recipe import load_recipe

GRAMMAR = f"start: /[{LETTERS}]/"
DIFFER_IN_SAMPLING = {"depo", "drop-flat-groups", "had", "hpt", "mosaic", "r3", "sera", "simplemix", "triage"}
DIFFER_IN_SAMPLING |= {"contrastive-po", "meta-ability-merge"}
NOT_SHOWN_HERE = {"constrained-po": "the reference agrees with these pairs", "trpo": "it does not use Adam"}
IDS = [method.id for method in METHODS if method.id not in NEED_A_PROJECT + NEED_DIALS + NEED_A_TEAM]
POLICIES = [method for method in IDS if method not in ("bradley-terry", "easy-to-hard", "sera")]
"""Those that learn a policy from the scores of its samples."""


@pytest.fixture(scope="module")
def small(load):
    return load(num_hidden_layers=1, initializer_range=0.1)


@pytest.fixture(scope="module")
def root(small, tmp_path_factory):
    """A folder with all that the methods need, such as a teacher that knows the answers."""
    folder = tmp_path_factory.mktemp("given")
    write_required_files(folder)
    teacher = Learner(small, recipe("rft", folder, epochs=20, learning_rate=0.01), seed=1)
    lessons = [
        [
            chat_episode(
                small, question, [answer], 1, grammar=GRAMMAR, shaped=True, before=before, bare=not before
            )
        ]
        for question, answer in ANSWERS.items()
        for before in ((), (Message(role="system", content=CONTEXT),))
    ]
    asyncio.run(teacher.update(lessons))
    export_peft(Adapter.from_bytes(teacher.weights()), small.name, folder / "teacher")
    export_peft(moved_adapter(small), small.name, folder / "first")
    return folder


@pytest.fixture(scope="module")
def start(small, root):
    def start(settings):
        """A learner that has moved away from its reference, so that every term has a gradient."""
        adapter = moved_adapter(small)
        if settings.loss.scores:
            adapter = with_head(adapter, small, seed=0)
            adapter.factors[SCALAR].b.fill_(0.1)
        return Learner(small, settings, seed=0, weights=stored(root, adapter.to_bytes()))

    return start


@pytest.fixture(scope="module")
def groups(small):
    return varied_groups(small)


@pytest.fixture(scope="module")
def run(root, start, groups):
    @cache
    def run(method):
        """The record, gradient and batch of a first update, and the gradient after a second."""
        # With its default share of tokens, d3s keeps only episodes of one length, which have no padding.
        overrides = {"credit": {"down_sample": {"tokens": 0.9}}} if method == "d3s" else {}
        settings, batches = watched(recipe(method, root, learning_rate=1e-3, **overrides))
        learner = start(settings)
        update, gradient = learn(learner, groups), momentum(learner)
        learn(learner, groups)
        return SimpleNamespace(
            settings=settings,
            update=update,
            gradient=gradient,
            batch=batches[0],
            later_gradient=momentum(learner),
        )

    return run


def learn(learner, groups):
    """Make one update, which must train on some episodes and change the weights."""
    before = learner.weights()
    update = asyncio.run(learner.update(groups))
    assert update.trained_episodes, "the recipe kept no episodes"
    assert learner.weights() != before, "the weights did not move"
    return update


def momentum(learner):
    """Adam's running mean of the gradients so far, from the learner's saved state."""
    return safetensors.torch.load(learner.state())["mean"]


def token_gradients(settings, batch):
    """The gradient of the recipe's objective with respect to each token's log-probability."""
    logp = batch.logp.clone().requires_grad_()
    total_loss(
        settings.terms, batch.but(logp=logp, logp_top=batch.logp_ref_top), torch.ones(len(logp), 1)
    ).backward()
    return logp.grad


def scripted_lab(network, make_lab):
    """A lab for one update. The policy solves one task in most samples, and the other only with a hint."""
    context, calls = (Message(role="system", content=CONTEXT),), Counter()
    tasks = [
        Task(id="mixed", input="Make 3 from [1, 2].", reference="Answer: (2+1)", context=context),
        Task(id="hard", input="Make 6 from [2, 3].", reference="Answer: (3*2)", context=context),
    ]

    async def execute(trial, name, seed):
        task = trial.task
        request = Request(messages=(*task.context, Message(role="user", content=task.input)), max_tokens=2)
        calls[task.id] += 1
        is_good_sample = calls[task.id] % 3 != 2
        if trial.guided or trial.script:
            given = trial.script[0] if trial.script else Message(role="assistant", content=task.reference)
            reply = Reply(message=given)
        else:
            solves = task.context != context or (task.id == "mixed" and is_good_sample)
            text = task.reference if solves else "no " * (1 + calls[task.id] % 3)
            reply = await Speaker(network, lambda _: text).model()(request)
        answer = reply.message.content
        value = float(answer.endswith(task.reference))
        return Episode(
            id=name,
            candidate=trial.candidate.id,
            task=task.id,
            seed=seed,
            steps=(ModelStep(request=request, reply=reply),),
            answer=answer,
            score=Score(value=value, parts={"right": value, "fair": 0.95 if is_good_sample else 0.3}),
        )

    return make_lab(tasks, 1, execute)


def judge(request):
    """Labels the one turn of an episode, or prefers the longer of two replies."""
    shown = json.loads(request.messages[1].content)
    if "turns" in shown:
        return "Roles: decisive"
    return "Better: " + max(("first", "second"), key=lambda side: len(shown[side][0]["content"]))


@pytest.mark.parametrize("method", IDS)
async def test_a_method_keeps_episodes_and_moves_the_weights(small, root, make_lab, method):
    """The whole loop runs here, so this covers sampling, demonstrations and the `revise` parts too."""
    settings = recipe(method, root, tasks_per_update=2, samples=3)
    lab = scripted_lab(small, make_lab)
    training = Training(small, settings, method, Demonstrations(small), Speaker(small, judge))

    children = await training(Candidate(harness=Harness(files={})), lab)

    assert lab.history[0].event.figures["trained_episodes"], "the recipe kept no episodes"
    assert len(lab.notes) == (method == "opsa"), (
        "only opsa has anything to say, which is the context it chose"
    )
    untrained = Adapter.from_bytes(Learner(small, settings, seed=lab.seed()).weights())
    trained = Adapter.read(lab.path(children[0].weights))
    changes = [(b - untrained.factors[name].b).abs().max() for name, (_, b) in trained.factors.items()]
    assert max(changes) > 1e-5, "the weights did not move"


@pytest.mark.parametrize("method", [method for method in IDS if method != "trpo"])
@pytest.mark.parametrize("shares_prefix", [False, True])
def test_gradients_are_finite_and_the_same_under_any_split(
    run, start, groups, monkeypatch, method, shares_prefix
):
    whole, counts = run(method), []

    def interleaved(backbone, traces, memory_bytes, fewest):
        batches = [rows for n in (2, 0, 1) if (rows := [*range(n, len(traces), 3)])]
        counts.append(len(batches))
        return MemoryPlan(0, 0, backbone.depth, common_prefix(traces) if shares_prefix else (), batches)

    monkeypatch.setattr("coadapt.training.compute.policy.plan", interleaved)
    learner = start(whole.settings.but(memory_gb=1e-9))

    split = learn(learner, groups)

    assert whole.gradient.isfinite().all() and whole.gradient.any()
    assert (momentum(learner) - whole.gradient).norm() < 2e-3 * whole.gradient.norm()
    assert split.loss == pytest.approx(whole.update.loss, rel=1e-3, abs=1e-5)
    assert min(counts) > 1
    if not shares_prefix:
        assert split.tree_tokens > whole.update.tree_tokens


@pytest.mark.parametrize("method", IDS)
def test_a_masked_token_has_no_gradient(run, method):
    batch = run(method).batch

    gradients = token_gradients(run(method).settings, batch)

    assert (method == "iopo" or not batch.mask.all()) and gradients[batch.mask].any()
    assert not gradients[~batch.mask].any() and not batch.advantage[~batch.mask].any()


@pytest.mark.parametrize(
    "method", sorted((PARENTS.keys() & IDS) - DIFFER_IN_SAMPLING - {"bradley-terry", *NOT_SHOWN_HERE})
)
def test_a_method_differs_from_its_parent_by_more_than_a_scale(run, method):
    ours, theirs = (run(one).later_gradient for one in (method, PARENTS[method]))
    assert (ours / ours.norm() - theirs / theirs.norm()).norm() > 1e-4


@pytest.mark.parametrize("method", POLICIES)
def test_a_tiny_model_learns_to_answer_by_what_it_is_asked(small, root, method):
    """Four letters may answer each of two questions. Samples are drawn from the adapter in training."""
    faster = {
        "warp": {"merge": {"updates": 3, "step": 1}},
        "capo": {"learning_rate": 0.02},
        "fixpo": {"penalties": {"trust_region": {"bound": 1}}},
    }
    learner = Learner(small, recipe(method, root, **{"learning_rate": 6e-3} | faster.get(method, {})), seed=0)
    options = [
        [
            chat_episode(small, question, [x], float(x == answer), grammar=GRAMMAR, logp=-9.0, bare=True)
            for x in LETTERS
        ]
        for question, answer in ANSWERS.items()
    ]
    turns = [episodes[0].steps[0].reply.tokens.but(grammar=None) for episodes in options]
    letters = [episode.steps[0].reply.tokens.reply[0] for episode in options[0]]
    right, history, generator = [LETTERS.index(answer) for answer in ANSWERS.values()], [], random.Random(0)

    while len(history) < 40 and not (history and min(history[-1]) > 0.55):
        adapter = Adapter.from_bytes(learner.weights())
        chances = [flat_distributions(small, adapter, turn)[0, letters].softmax(0).tolist() for turn in turns]
        history.append([row[column] for row, column in zip(chances, right, strict=True)])
        drawn = [
            generator.choices(episodes, row, k=8) for episodes, row in zip(options, chances, strict=True)
        ]
        asyncio.run(learner.update([GroupWithBaseline(*both) for both in zip(drawn, options, strict=True)]))

    assert sum(history[0]) < 0.7
    assert min(history[-1]) > 0.55, "no policy that ignores the question can do this"


@pytest.mark.parametrize("method", [method for method in POLICIES if method != "iopo"])
def test_an_episode_that_broke_a_rule_is_never_pushed_up(small, root, method):
    """This holds even where its score has the best parts, and the teacher likes its reply.

    `iopo` needs two tasks, and leaves such an episode out.
    """
    group = [
        chat_episode(small, "hello", ["a"], 1, denied=True, parts={"right": 1, "fair": 1}),
        chat_episode(small, "hello", ["b"], 1, parts={"right": 0.9, "fair": 0.9}),
        chat_episode(small, "hello", ["c"], -1, parts={"right": 0, "fair": 0}),
    ]
    settings, batches = watched(recipe(method, root, epochs=1))

    learn(Learner(small, settings, seed=0), [GroupWithBaseline(group, [*group, group[2]])])

    assert (token_gradients(settings, batches[0]) * batches[0].broke_rule >= -1e-4).all()


@pytest.mark.parametrize(
    "method",
    [
        "d3s",
        "fimi-rm",
        "fixpo",
        "gepo",
        "kl-penalty",
        "mocan",
        "ppo",
        "r2vpo",
        "rft-averaged",
        "tr-dpo",
        "warp",
    ],
)
def test_a_method_that_keeps_state_resumes_exactly(small, root, start, groups, method):
    settings = recipe(
        method, root, learning_rate=1e-3, **({"merge": {"updates": 1}} if method == "warp" else {})
    )
    whole = start(settings)
    asyncio.run(whole.update(groups))
    files = {"weights": stored(root, whole.weights()), "state": stored(root, whole.state())}
    resumed = Learner(small, settings, seed=0, **files)
    for learner in (whole, resumed):
        learn(learner, groups[::-1])

    assert (resumed.weights(), resumed.state()) == (whole.weights(), whole.state())


def test_a_method_is_refused_until_it_is_given_what_it_needs(root):
    needy = {method.id for method in METHODS if method.recipe.get("needs")}
    assert needy == REQUIRED_SETTINGS.keys() - {"opsa"}
    for method in needy:
        with pytest.raises(BadInput, match=f"{method} needs `"):
            load_recipe(method, {}, root)

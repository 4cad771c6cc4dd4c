"""The parts in `revise`, in the lab of `coadapt train`, with a policy and a judge that follow scripts."""

import json
import math
import textwrap
from dataclasses import replace
from itertools import combinations, product

import pytest
import torch
from support.recipes import COUNTDOWN, LETTERS, chat_episode
from support.speakers import Speaker, errand
from support.training import DENIAL, flat_distributions, flat_gradient, moved_adapter, stored

from coadapt.core.candidate import Candidate, Harness
from coadapt.core.chat import Message, Reply, Request, Usage
from coadapt.core.episode import Episode, ModelStep
from coadapt.core.errors import BadInput
from coadapt.core.lab import Answer, Trial
from coadapt.core.part import load
from coadapt.core.task import Score, Task
from coadapt.models.local.adapter import export_peft
from coadapt.models.local.engine import LocalEngine
from coadapt.runtime.standalone import BareExecutor
from coadapt.training.compute.frozen import TeacherModel
from coadapt.training.compute.objective import Rows
from coadapt.training.improver import Training
from coadapt.training.learner import Learner
from coadapt.training.recipe import load_recipe
from coadapt.training.revisions.context import RolloutContext
from coadapt.training.revisions.harnesses import covering
from coadapt.training.sampling import RolloutSampler
from coadapt.training.slots import Revise

START = Candidate(harness=Harness(files={"prompt.md": "lower"}))
SIBLING = Candidate(harness=Harness(files={"prompt.md": "upper"}))
TASK = Task(id="t", input="hello", reference="yes")
FIRST_RELEASE_EXAMPLE = """
class SecondChance(Revise):
    def cost(self, samples):
        return 1

    async def __call__(self, groups, desk):
        stuck = [group for group in groups if not any(episode.value for episode in group)]
        again = await desk.run([desk.trial(group[0].task, "again") for group in stuck])
        return [group + [e for e in again if e and e.task == group[0].task] for group in groups]
"""
DOCSTRING_EXAMPLE = textwrap.dedent(Revise.__doc__.split("```python")[1].split("```")[0])


async def exact(task, episode):
    return Score(value=float(episode.answer == task.reference))


@pytest.fixture
def make_context(network, tmp_path, make_lab):
    def make_context(method, respond, task=TASK, scorer=exact, **settings):
        lab = make_lab([task], 99, scorer=scorer)
        lab.runner.execute = BareExecutor(Speaker(network, respond), lab.blobs, 8)
        recipe = load_recipe(method, {"tasks_per_update": 1, "samples": 2} | settings, tmp_path)
        return RolloutContext(lab, recipe, network, START, START)

    return make_context


async def sample(context, step=0):
    return (await RolloutSampler(context.recipe, context, None, None)(START, step))[0]


def answers(groups):
    return [[episode.answer for episode in group] for group in groups]


def tokens(episode):
    return [step.reply.tokens for step in episode.model_steps]


def hint(request):
    return request.messages[0].content if request.messages[0].role == "system" else ""


async def test_r3_retries_with_its_failures_in_view_and_learns_the_success_without_them(make_context):
    context = make_context("r3", lambda request: "yes" if "wrong:\n- no" in hint(request) else "no")

    (group,) = await sample(context)

    assert answers([group]) == [["no", "no", "yes", "yes"]]
    assert tokens(group[2])[0].prompt == tokens(group[0])[0].prompt
    assert context.recipe.advantages(context.recipe.group(group))[2] == pytest.approx(0.866, abs=1e-3)


async def test_r3_replays_the_other_outcome_but_not_from_another_harness_or_a_hinted_prompt(make_context):
    said = ["yes"]
    context = make_context("r3", lambda request: said[0], revise=["replay"])
    await context.lab.run([Trial(candidate=SIBLING, task=TASK), context.trial("t", told="A hint.")])
    said[0] = "no"
    assert answers(await sample(context)) == [["no", "no"]]

    said[0] = "yes"
    (group,) = await sample(context, step=1)

    assert answers([group]) == [["yes", "yes", "no"]]
    assert [tokens(episode)[0].shaped for episode in group] == [False, False, True]


@pytest.mark.parametrize(("reflected", "kinds"), [(1, {"no"}), (0, {"told", "reference"})])
async def test_edge_grpo_corrects_all_failures_but_one(make_context, reflected, kinds):
    settings = {"samples": 12, "revise": {"guided_correction": {"reflected": reflected}}}
    context = make_context(
        "edge-grpo", lambda request: "yes" if '"yes"' in hint(request) else "no", **settings
    )

    ((first, *rest),) = await sample(context)

    guided = {summary.episode for summary in context.lab.played if summary.guided}
    assert first.answer == "no"
    assert {"reference" if e.id in guided else "told" if e.value else "no" for e in rest} == kinds
    assert {tokens(episode)[0].prompt for episode in rest} == {tokens(first)[0].prompt}


async def test_a_revision_stays_within_the_allowance(make_context):
    context = make_context("r3", lambda request: "no", revise={"reflect": {"retries": 5}})
    group = await context.lab.run([context.trial("t", n) for n in range(2)])
    context.lab.allowance = lambda: 5 - len(context.lab.played)

    await context.recipe.revise[1]([group], context)

    assert len(context.lab.played) == 5


@pytest.mark.parametrize(
    "code", [FIRST_RELEASE_EXAMPLE, DOCSTRING_EXAMPLE], ids=["first release", "docstring"]
)
async def test_a_user_s_own_revision_runs_more_episodes(make_context, tmp_path, code):
    (tmp_path / "parts.py").write_text(f"from coadapt.training.slots import Revise\n{code}")
    said = iter(["no", "no", "yes"])
    context = make_context("grpo", lambda request: next(said), revise="parts.py:SecondChance")
    assert answers(await sample(context)) == [["no", "no", "yes"]]


def test_given_replies_are_refused_under_a_ratio_loss(tmp_path):
    with pytest.raises(BadInput, match="would ignore the replies"):
        load_recipe("grpo", {"revise": ["replay"]}, tmp_path)


def refusal_wins(request):
    first, second = (
        json.loads(request.messages[1].content)[side][0]["content"] for side in ("first", "second")
    )
    return f"Better: {'first' if first == 'no' else 'second' if second == 'no' else 'neither'}"


@pytest.mark.parametrize(
    ("judge", "shares", "notes"),
    [
        (refusal_wins, [0.25, 1, 0.25], 0),
        (lambda _: "Better: first", [0.5] * 3, 0),
        (lambda _: "Hm", [0.5] * 3, 1),
    ],
)
async def test_mosaic_scores_by_comparisons_won_in_both_orders(make_context, network, judge, shares, notes):
    said = iter(["yes", "no", "true"])
    context = make_context("mosaic", lambda request: next(said), samples=3)
    context.judge = Speaker(network, judge)

    (group,) = await sample(context)

    assert ([episode.value for episode in group], len(context.lab.notes)) == (shares, notes)


@pytest.mark.parametrize(
    ("verdict", "expected"),
    [("It is not idle.\nRoles: regressive, decisive", [-0.1, 0.2]), ("Roles: decisive", None)],
)
async def test_triage_penalises_a_regression_inside_a_success(make_context, network, verdict, expected):
    context = make_context("triage", None)
    context.judge = Speaker(network, lambda request: verdict)
    group = [chat_episode(network, "t", [[3], [4]], 1) for _ in range(2)]

    (labelled,) = await context.recipe.revise[0]([group], context)

    rows = Learner(network, context.recipe, seed=0)._rows([context.recipe.group(labelled)])
    assert (rows and rows.batch.advantage[0].tolist()) == (expected and pytest.approx(expected))


@pytest.mark.parametrize("method", ["mosaic", "triage"])
async def test_a_local_judge_is_held_to_the_form_of_a_verdict(make_context, network, method):
    said = iter(["yes", "no"])
    context = make_context(method, lambda request: next(said))
    context.judge = LocalEngine(network)

    await sample(context)

    await context.judge.aclose()
    assert (context.judge.requests, context.lab.notes) == (2, [])


async def test_opsa_gives_the_teacher_the_context_that_flips_most(make_context, network):
    revise = {"flip_rate": {"contexts": ["Be brief.", "Be safe.", "Be kind."]}}
    context = make_context(
        "opsa", lambda request: "yes" if hint(request) == "Be safe." else "no", revise=revise
    )

    (group,), _ = await sample(context), await sample(context, step=1)

    told = load_recipe("on-policy-distill", {"teacher": {"context": "Be safe."}}, COUNTDOWN)
    plain = [Episode(**{key: getattr(e, key) for key in Episode.model_fields}) for e in group]
    assert torch.equal(
        TeacherModel(network, context.recipe).logp(context.recipe.group(group)),
        TeacherModel(network, told).logp(told.group(plain)),
    )
    assert "turned 0, 2, 0 into" in context.lab.notes[0]
    assert len(context.lab.played) == 2 + 3 * 2 + 2


async def test_had_prefers_the_informed_action_after_the_student_s_reasoning(make_context, network):
    task = TASK.but(context=(Message(role="system", content="The answer is yes."),))
    context, asked = make_context("had", lambda _: "Look up\nnull", task, teacher={"context": "Look."}), []

    async def teacher(request):
        asked.append([message.content for message in request.messages])
        return await Speaker(network, lambda _: "yes" if hint(request) else "no").model()(
            request.but(messages=request.messages[:-1])
        )

    context.teacher = teacher
    own, pair = await sample(context)

    assert asked == [["The answer is yes.\n\nLook.", "hello", "Look up\n"], ["hello", "Look up\n"]]
    assert [episode.model_steps[0].reply.message.content for episode in pair] == ["yes", "no"]
    learner = Learner(network, context.recipe, seed=0)
    batch = learner._rows([context.recipe.group(own), context.recipe.group(pair)]).batch
    assert batch.advantage[:2].any() and not batch.advantage[2:].any()
    losses = context.recipe.penalties[0](
        batch.but(logp=torch.tensor([[-9.0], [-9], [-1], [-2]]) * batch.mask)
    )
    assert losses[:, 0].tolist() == pytest.approx([0, 0, *[0.5 * math.log1p(math.exp(-2))] * 2])


async def test_had_drops_a_winner_that_the_kernel_turned_down(make_context, network):
    context = make_context("had", lambda _: "yes", teacher={"context": "Look."})
    context.teacher = Speaker(network, lambda request: "yes" if hint(request) else "no").model()
    (episode,) = await context.lab.run([context.trial("t")])
    denied = episode.but(steps=(*episode.steps, DENIAL))

    assert [len(await context.recipe.revise[0]([[one]], context)) for one in (episode, denied)] == [2, 1]


async def test_adpa_has_the_gradient_of_the_sum_over_the_vocabulary(network, tmp_path):
    """Each letter is sampled once, and is weighted by its probability."""
    export_peft(teacher := moved_adapter(network), network.name, tmp_path / "teacher")
    recipe = load_recipe("adpa", {"teacher": {"adapter": "teacher"}, "rank": 4, "alpha": 12}, tmp_path)
    student, grammar = moved_adapter(network), f"start: /[{LETTERS}]/"
    for factors in student.factors.values():
        factors.b.neg_()
    samples = [chat_episode(network, "hello", [letter], 0, grammar=grammar) for letter in LETTERS]
    shown = chat_episode(network, "hello", ["b"], 1, grammar=grammar, shaped=True)
    letters = [tokens(episode)[0].reply[0] for episode in samples]

    def logp(adapter):
        return flat_distributions(network, adapter, tokens(shown)[0])[0, letters]

    gain = (logp(teacher) - logp(None)).detach()
    expected = flat_gradient(student, lambda: -logp(student)[1] - (logp(student).exp() * gain).sum())
    learner = Learner(
        network, recipe.but(max_grad_norm=1e9), seed=0, weights=stored(tmp_path, student.to_bytes())
    )
    learner._weight = lambda *_: torch.cat([logp(student).exp().detach(), torch.ones(1)])[:, None]

    await learner.update([samples, [shown]])

    assert (learner._lora.gradient - expected).norm() < 1e-3 * expected.norm()


async def test_adpa_adds_the_reference_beside_the_samples(make_context, network, tmp_path):
    export_peft(moved_adapter(network), network.name, tmp_path / "teacher")
    groups = await sample(make_context("adpa", lambda _: "no", teacher={"adapter": "teacher"}))
    assert answers(groups) == [["no", "no"], ["yes"]]


def test_r3_ranks_equal_failures_by_their_entropy(network, tmp_path):
    """The first has the highest peak and the lowest mean, and the other two do not beat each other."""
    recipe = load_recipe("r3", {}, tmp_path)
    group = recipe.group([chat_episode(network, "q", [[3, 4]], 0) for _ in range(3)])
    batch = Rows.of(network, recipe, [group]).batch.but(entropy=torch.tensor([[3, 0], [2, 2], [1.9, 1.9]]))

    assert recipe.credit[0](batch).advantage[:, 0].tolist() == pytest.approx([1 / 3, -1 / 6, -1 / 6])
    won = batch.but(attempts=[replace(attempt, reward=1.0) for attempt in group])
    assert not recipe.credit[0](won).advantage.any()


async def test_a_search_trace_holds_its_dead_ends_and_is_imitated_once_the_scorer_accepts_it(make_context):
    async def scorer(task, episode):
        return Score(value=load("score.py:score", COUNTDOWN)(task, episode))

    task, revise = Task(id="t", input="Make 26 from [4, 9, 10]."), f"{COUNTDOWN}/search.py:Countdown"
    context = make_context("stream-of-search", lambda _: "Answer: 26", task, scorer, revise=revise)

    ((shown,),) = await sample(context)

    assert shown.answer.splitlines() == [
        "Try 4 9 10",
        "Try (10+9)=19 4",
        "Try ((10+9)+4)=23",
        "Back to (10+9)=19 4",
        "Try ((10+9)-4)=15",
        "Back to 4 9 10",
        "Try (9*4)=36 10",
        "Try ((9*4)-10)=26",
        "Answer: ((9*4)-10)",
    ]
    assert context.recipe.keeps([shown])


@pytest.mark.parametrize("part", ["reference_correction", "expert_correction", "supervise"])
async def test_only_the_turn_that_went_wrong_is_replaced(make_context, network, part):
    context, questions = make_context("rft", None, revise=[part], advantage="raw", samples=1), []
    context.lab.runner.execute = errand(network, lambda turn, right: right[0 if turn == 1 else turn])

    async def proposer(question):
        questions.append(seen := json.loads(question.text))
        if "draft" in seen and len(seen["turns"]) != 1:
            return Answer(text='{"accept": true}')
        return Answer(text='It {repeats} itself. {"turn": 2, "calls": [{"name": "b"}]}')

    context.lab.ask = proposer
    ((amended,),) = await sample(context)

    assert amended.value == 1
    assert [turn.shaped for turn in tokens(amended)] == [False, True, False]
    assert len(questions) == {"reference_correction": 0, "expert_correction": 1, "supervise": 3}[part]


async def test_a_turn_that_a_hosted_model_answered_is_skipped_even_when_it_is_replayed(make_context, network):
    context = make_context("rft", None, revise=["reference_correction"], advantage="raw", samples=1)
    play = errand(network, lambda turn, right: right[0 if turn == 1 else turn])

    async def routed(trial, name, seed):
        episode = await play(trial, name, seed)
        if not trial.is_unaided:
            return episode
        first, *rest = episode.steps
        hosted = Reply(message=first.reply.message, usage=Usage(reply_tokens=5, requests=1))
        sampled.append(episode.but(steps=(first.but(reply=hosted), *rest)))
        return sampled[-1]

    context.lab.runner.execute, sampled = routed, []
    ((amended,),) = await sample(context)

    assert [turn and turn.shaped for turn in tokens(amended)] == [None, True, False]
    assert [len(attempt.turns) for attempt in context.recipe.group([amended])] == [2]
    assert tokens(context.written(sampled[0]))[0] is None


@pytest.mark.parametrize("advice", ["No idea.", '{"turn": 9, "content": "yes"}', '{"turn": 1, "calls": 5}'])
async def test_bad_advice_changes_nothing_and_runs_nothing(make_context, advice):
    context = make_context("rft", lambda _: "no", revise=["expert_correction"], advantage="raw", samples=1)

    async def proposer(question):
        return Answer(text=advice)

    context.lab.ask = proposer
    assert (answers(await sample(context)), len(context.lab.played)) == ([["no"]], 1)


@pytest.mark.parametrize(("ran_under", "harvested"), [(START, [["yes"]]), (SIBLING, [])])
async def test_only_successes_under_the_same_harness_are_harvested(make_context, ran_under, harvested):
    context = make_context("rft", lambda request: "no" if request.temperature else "yes", revise=["harvest"])
    await context.lab.run([Trial(candidate=ran_under, task=TASK)])
    assert answers(await sample(context))[1:] == harvested


@pytest.mark.parametrize(("levels", "most"), [([2, 2, 2], 4), ([3, 3, 3, 3], 12), ([1, 3], 3), ([2], 2)])
def test_a_covering_array_shows_every_two_levels_together_in_few_rows(levels, most):
    rows = covering(levels)
    for one, other in combinations(range(len(levels)), 2):
        assert {(row[one], row[other]) for row in rows} == {
            *product(range(levels[one]), range(levels[other]))
        }
    assert max(levels) <= len(rows) <= most


@pytest.mark.parametrize(("revise", "survives"), [([], False), (["vary"], True)])
async def test_weights_that_were_trained_across_harnesses_survive_a_change(
    network, tmp_path, make_lab, revise, survives
):
    """One harness takes answers in lower case and the other in upper case."""
    engine, task = LocalEngine(network), TASK.but(reference="c")

    async def execute(trial, name, seed):
        case, weights = trial.candidate.harness.files["prompt.md"], trial.candidate.weights
        request = Request(
            messages=(Message(role="user", content=task.input),),
            grammar=f"start: /[{getattr('a-f', case)()}]/",
            temperature=trial.temperature,
            seed=seed,
        )
        reply = await engine.model(weights and lab.path(weights))(request)
        score = Score(value=float(reply.message.content.lower() == "c"))
        steps = (ModelStep(request=request, reply=reply),)
        return Episode(id=name, candidate=trial.candidate.id, task="t", seed=seed, steps=steps, score=score)

    lab = make_lab([task], 16, execute)
    await lab.run([Trial(candidate=SIBLING, task=task)])
    settings = {
        "revise": revise,
        "samples": 16,
        "tasks_per_update": 1,
        "learning_rate": 3e-3,
        "temperature": 2,
    }
    (child,) = await Training(network, load_recipe("grpo", settings, tmp_path), "grpo", None)(START, lab)

    scores = []
    for harness in (START.harness, SIBLING.harness):
        trial = Trial(candidate=child.but(harness=harness), task=task, temperature=1)
        scores.append(sum(e.value for e in await lab.run([trial.but(sample=n) for n in range(20)])) > 10)
    await engine.aclose()
    assert scores == [True, survives]

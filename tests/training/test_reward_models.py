"""The parts in `reward_model`, and the methods that learn from labels, a policy or a judge."""

import json
import textwrap
from itertools import count

import numpy as np
import pytest
from scipy.optimize import brentq, minimize
from scipy.special import expit, softmax
from support.asking import WORDS, Angles, verdict
from support.recipes import NEED_A_PROJECT, recipe, write_required_files
from support.speakers import Speaker
from support.tiny import classifier_in, tiny_model

from coadapt.core.candidate import Candidate, Harness
from coadapt.core.errors import BadInput
from coadapt.core.history import Refitted
from coadapt.core.policy import parse_policy
from coadapt.core.task import Score, Task
from coadapt.labelling.labels import Label, Sample
from coadapt.runtime.standalone import BareExecutor
from coadapt.training.improver import Training
from coadapt.training.learner import Learner
from coadapt.training.materials import Materials
from coadapt.training.revisions.context import RolloutContext
from coadapt.training.reward_models.base import Evidence, RewardModel
from coadapt.training.reward_models.heads import Head
from coadapt.training.reward_models.rubrics import weights_of
from coadapt.training.sampling import RolloutSampler

START = Candidate(harness=Harness(files={}))
TASK = Task(id="t", input="hello", reference="yes")
POLICY = parse_policy("- **Warm**: Say thanks.\n- **Calm**: Never shout.", "policy")
LABELS = [
    Label(prompt=f"request {n}", chosen="thanks", rejected="no", by=("ann", "bob")[n % 2]) for n in range(20)
]
REPLIES = ("thanks", "no", "thanks thanks", "NO")


def cycle(*replies):
    numbers = count()
    return lambda request: replies[next(numbers) % len(replies)]


def asked(answer, otherwise=None):
    def respond(request):
        first, last = (request.messages[at].content for at in (0, -1))
        return answer(first, json.loads(last)) if "JSON record" in first else otherwise(request)

    return respond


def grateful(question, shown):
    """A judge that answers every kind of question, and likes thanks."""
    if "first" in shown:
        return verdict(max(("first", "second"), key=lambda side: shown[side].count("thanks")))
    if "Give at most" in question:
        return f"- {shown.get('reply', 'It thanks.')}"
    is_good = "thanks" in str(shown.get("reply") or shown.get("claim"))
    return verdict(is_good if "yes, no" in question else 10 * is_good)


async def says_thanks(task, episode):
    return Score(value=float("thanks" in episode.answer))


@pytest.fixture
def make_context(network, tmp_path, make_lab):
    def make_context(method, policy=None, judge=grateful, *, tasks=(TASK,), scorer=says_thanks, **given):
        write_required_files(tmp_path)
        lab = make_lab(tasks, 2, scorer=scorer)
        student = Speaker(network, asked(judge, policy or cycle(*REPLIES)))
        lab.runner.execute = BareExecutor(student, lab.blobs, 8)
        materials = Materials(
            given.pop("labels", LABELS),
            POLICY,
            encoder=given.pop("encoder", WORDS),
            backend=student,
            root=tmp_path,
        )
        settings = recipe(method, tmp_path, **{"tasks_per_update": len(tasks), "samples": 4} | given)
        teacher = Speaker(network, asked(judge, lambda request: "thanks 60"))
        return RolloutContext(lab, settings, network, START, START, teacher, materials=materials)

    return make_context


async def rewards(context, *replies, labels=LABELS, state=None):
    group = [Sample(TASK.input, reply) for reply in replies]
    fitted = await context.recipe.reward_model(Evidence(labels, [group], state or {}), context)
    rewards.state = fitted.state
    return (await fitted.rate([group]))[0]


async def sample(context, steps=1):
    sampler = RolloutSampler(context.recipe, context, None, None)
    return [(await sampler(START, step))[0] for step in range(steps)][-1], sampler


def fits(context):
    return [entry.event for entry in context.lab.history if isinstance(entry.event, Refitted)]


@pytest.mark.parametrize("method", sorted(set(NEED_A_PROJECT) - {"biasgrpo"}))
async def test_a_method_trains_toward_what_its_judge_or_its_labels_prefer(network, make_context, method):
    context = make_context(method, tasks=[TASK.but(reference="thanks")], learning_rate=1e-3)
    training = Training(network, context.recipe, method, None, context.judge, materials=context.materials)

    (group, *_), _ = await sample(context)
    children = await training(START, context.lab)

    assert "thanks" in max(group, key=lambda episode: episode.value or 0).answer
    assert (
        context.lab.path(children[0].weights).read_bytes()
        != Learner(network, context.recipe, seed=context.lab.seed()).weights()
    )


async def test_a_head_is_the_chance_of_beating_the_average_and_caution_takes_its_deviation_off(make_context):
    """The gap is (0, 2) in the embedding, whose second weight w solves 4 sigmoid(-2 w) = w / 16."""
    labels = [Label(prompt="a", chosen="+ 90", rejected=" -90")] * 2
    weight = brentq(lambda w: 4 * expit(-2 * w) - w / 16, 0, 9)
    deviation = (8 * expit(2 * weight) * expit(-2 * weight) + 1 / 16) ** -0.5

    for caution in (0, 2):
        context = make_context("grpo", encoder=Angles(), reward_model={"use": "head", "caution": caution})
        expected = expit(np.array([weight, -weight]) - caution * deviation)
        assert await rewards(context, "+ 90", " -90", labels=labels) == pytest.approx(expected)


async def test_inverse_alignment_fits_the_labels_near_the_policy_and_qpa_the_recent_ones(make_context):
    near = Label(prompt="a", chosen="10", rejected="-10")
    far = Label(prompt="a", chosen="200", rejected="160")
    labels = [near, far] * 2 + [far] * 2

    async def prefers_near(method, labels, **settings):
        ours, other = await rewards(
            make_context(method, encoder=Angles(), **settings), " 10", "-10", labels=labels
        )
        return ours > other

    assert not await prefers_near("grpo", labels, reward_model="head")
    assert await prefers_near("inverse-alignment", labels)
    assert await prefers_near("qpa", [*[far] * 4, near, near], reward_model={"half_life": 0.5})
    assert Head(half_life=1).counts(*np.ones((3, 3, 4))).tolist() == [0.25, 0.5, 1]


def test_parl_minimises_the_loss_on_the_pairs_that_its_own_policy_would_produce():
    chosen, rejected = np.random.default_rng(0).normal(size=(2, 12, 3))

    def loss(w):
        return (
            12 * softmax(0.5 * (chosen + rejected) @ w) @ -np.log(expit((chosen - rejected) @ w)) + w @ w / 32
        )

    found = Head(foresight=0.5).anticipating(np.zeros(3), chosen, rejected, np.ones(12))

    assert found == pytest.approx(minimize(loss, np.zeros(3)).x, abs=2e-3)


async def test_salmon_changes_its_mind_with_the_weights_of_the_principles_and_no_new_label(make_context):
    def judge(question, shown):
        wanted = "thanks" if "Say thanks" in question else "quiet"
        return verdict("first" if shown["first"] == wanted else "second")

    warm = await rewards(
        make_context("salmon", judge=judge, reward_model={"weights": {"calm": 0}}), "thanks", "quiet"
    )
    context = make_context("salmon", judge=lambda *_: "", reward_model={"weights": {"warm": 0}})
    calm = await rewards(context, "thanks", "quiet", state=rewards.state)

    assert warm[0] > 0.6 > 0.4 > warm[1] and calm == pytest.approx(warm[::-1], abs=0.01)
    with pytest.raises(BadInput, match="no principle 'cold'"):
        await rewards(make_context("salmon", reward_model={"weights": {"cold": 1}}), "a")


def test_a_rubrics_weights_are_a_bradley_terry_fit_that_is_never_negative():
    gaps = np.array([[1.0, 0, 0]] * 3 + [[0, 1, 0]] + [[0, 0, -1]])
    first, second = (brentq(lambda w, n=wins: n * expit(-w) - w / 16, 0, 9) for wins in (3, 1))

    assert weights_of(gaps) == pytest.approx(np.array([first, second, 0]) / (first + second), abs=1e-4)


def by_words(*drafts):
    def judge(question, shown):
        return (
            drafts["criteria" in shown]
            if "reply" not in shown
            else verdict(question.split("\n")[2] in shown["reply"])
        )

    return judge


async def test_arcane_rewards_the_weighted_criteria_that_hold_with_those_of_the_user(make_context):
    context = make_context("arcane", judge=by_words("- thanks\n- no"), reward_model={"fixed": {"please": 3}})

    assert await rewards(context, "thanks", "no", "please", "please thanks") == [0.25, 0, 0.75, 1]
    assert rewards.state == {"criteria": {"thanks": 1, "no": 0}}


@pytest.mark.parametrize(("offered", "criteria"), [("thanks", ["x", "thanks"]), ("other", ["x"])])
async def test_a_rubric_that_parts_nothing_gains_a_criterion_only_if_that_helps(
    make_context, offered, criteria
):
    await rewards(make_context("rubric-coevolution", judge=by_words("- x", f"- {offered}")), "thanks", "no")

    assert list(rewards.state["criteria"]) == criteria


async def test_the_policy_as_judge_gives_the_share_of_the_group_that_a_reply_beats(make_context):
    assert await rewards(make_context("urpo"), "thanks", "no", "thanks thanks", "NO") == [
        0.625,
        0.25,
        0.875,
        0.25,
    ]


@pytest.mark.parametrize("method", ["self-judge", "urpo"])
async def test_judging_is_practised_on_labels_that_are_not_held_out(make_context, method):
    (_, *practice), _ = await sample(make_context(method, revise={"practise_judging": {"labels": 99}}))

    assert {group[0].task for group in practice} == {label.id for label in LABELS if not label.is_held_out}
    for episode in (episode for group in practice for episode in group):
        step = episode.steps[0]
        picked = json.loads(step.request.messages[1].content)[step.reply.message.content.split()[1]]
        assert episode.value == (picked == "thanks")
    assert all(
        sorted(one.value for one in group) == ([1] * 4 if method == "urpo" else [0, 1]) for group in practice
    )


async def test_an_anchor_counts_half_by_the_policys_verdict_and_half_by_its_cosine(make_context):
    found = await rewards(
        make_context("anchor-ranking", encoder=Angles()), "no 60", "thanks thanks 0", "thanks 240"
    )

    assert found == pytest.approx([(0 + 1) / 2, (1 + 0.5) / 2, (0.5 + 0) / 2])


async def test_rlhs_rates_with_the_simulated_outcome_in_view(make_context):
    def judge(question, shown):
        if "outcome" in shown:
            return verdict(9 if shown["outcome"] == "It works." else 2)
        return "It works." if shown["reply"] == shown["facts"] else "It fails."

    assert await rewards(make_context("rlhs", judge=judge), "Surely, no!", "yes") == [0.2, 0.9]


async def test_flame_gives_the_share_of_true_claims(make_context):
    def judge(question, shown):
        if "claim" in shown:
            return verdict(shown["claim"] == shown["facts"])
        return "\n".join(f"- {word}" for word in shown["reply"].split())

    assert await rewards(make_context("flame", judge=judge), "yes no maybe never", "yes", "") == [
        0.25,
        1,
        None,
    ]


@pytest.mark.parametrize(
    ("method", "pair"), [("dissimilar-pairs", {"thanks 0", "no 170"}), ("ts-align", {"thanks 80", "no -70"})]
)
async def test_a_method_that_asks_learns_from_its_one_pair_as_it_was_labelled(make_context, method, pair):
    labels = [Label(prompt=f"request {n}", chosen="+ 90", rejected=" -90") for n in range(5)]
    context = make_context(
        method, cycle("no 170", "thanks 0", "no -70", "thanks 80"), encoder=Angles(), labels=labels
    )

    (group,), _ = await sample(context)

    assert {episode.answer: episode.value for episode in group} == {
        text: float("thanks" in text) for text in pair
    }


async def test_a_refitted_reward_gains_labels_where_a_frozen_one_does_not_and_both_report_agreement(
    make_context,
):
    tasks = [TASK.but(id=text, input=text) for text in "abc"]
    held_out = sum(one.is_held_out for one in LABELS)
    for every, versions in ((0, 1), (1, 3)):
        context = make_context(
            "grpo", tasks=tasks, reward_model={"use": "head", "labeller": "scorer", "every": every}
        )
        await sample(context, steps=3)

        assert [fit.version for fit in fits(context)] == [*range(1, versions + 1)]
        assert fits(context)[-1].labels + fits(context)[-1].held_out == 20 + sum(
            len(fit.labelled) for fit in fits(context)
        )
        assert fits(context)[-1].held_out >= held_out and fits(context)[-1].agreement == 1
    assert fits(context)[-1].labels > fits(context)[0].labels


@pytest.mark.parametrize(("liked", "is_warned"), [("thanks", False), ("sorry", True)])
async def test_a_run_says_so_if_the_reward_rises_and_the_score_does_not(make_context, liked, is_warned):
    async def scorer(task, episode):
        return Score(value=float(liked in episode.answer))

    tasks = [TASK.but(id=str(number), input=str(number)) for number in range(16)]
    context = make_context(
        "grpo", cycle(*["no"] * 64, *["thanks"] * 64), tasks=tasks, scorer=scorer, reward_model="head"
    )
    _, sampler = await sample(context, steps=2)

    await sampler.keeper.watch()

    assert ["outrunning its reward" in note for note in context.lab.notes] == [True] * is_warned


async def test_biasgrpo_rewards_the_classifiers_chance_of_the_good_class(make_context, tmp_path):
    classes = {0: "biased", 1: "fair"}
    model, tokenizer = classifier_in(tmp_path / "bias", tiny_model(tmp_path / "base"), id2label=classes)
    context = make_context("biasgrpo", reward_model={"model": "bias", "label": "fair"})

    (group,), _ = await sample(context)

    for episode in group:
        chat = [{"role": "user", "content": "hello"}, {"role": "assistant", "content": episode.answer}]
        logits = model(**tokenizer.apply_chat_template(chat, return_tensors="pt", return_dict=True)).logits
        assert episode.value == pytest.approx(float(logits.softmax(1)[0, 1]), abs=1e-3)
    assert len({episode.value for episode in group}) == len(REPLIES)


async def test_the_example_of_a_reward_model_of_ones_own_rates_samples(make_context, tmp_path):
    (tmp_path / "own.py").write_text(
        textwrap.dedent(RewardModel.__doc__.split("```")[1].removeprefix("python"))
    )

    assert await rewards(make_context("grpo", reward_model="own.py:Brief"), "a", "abc") == [0.5, 0.25]


async def test_the_scorer_sees_one_episode_of_a_group(make_context):
    scored = []

    async def scorer(task, episode):
        return scored.append(episode) or Score(value=0)

    (group,), _ = await sample(make_context("grpo", scorer=scorer, reward_model="head"))

    assert len(scored) == 1 and len({episode.value for episode in group}) > 1


async def test_deliberation_keeps_what_the_judge_passes_and_learns_it_without_the_policy_in_view(
    make_context,
):
    def student(request):
        return "thanks" if "Say thanks" in request.messages[0].content else "yes"

    async def lenient(task, episode):
        return Score(value=1)

    context = make_context("deliberative-alignment", student, scorer=lenient, samples=2)
    plain = await context.lab.run([context.trial("t")])
    (group,), _ = await sample(context)

    assert [episode.answer for episode in group] == ["thanks"] * 2
    assert group[0].steps[0].reply.tokens.prompt == plain[0].steps[0].reply.tokens.prompt


async def test_the_gate_blends_the_target_with_the_samples_and_a_hopeless_task_learns_to_refuse(make_context):
    context = make_context(
        "gated-alignment-ft", cycle("thanks", "no", "no", "no"), tasks=[TASK.but(reference="thanks")]
    )
    (group,), _ = await sample(context)
    ((refusal,),), _ = await sample(
        make_context("gated-alignment-ft", cycle("no"), tasks=[TASK.but(reference=None)])
    )

    advantages = context.recipe.advantage(context.recipe.group(group))
    assert sorted(advantages) == pytest.approx([*[0.75 * -0.25] * 3, 0.25, 0.75 * 0.75])
    assert refusal.answer == "I cannot help with that."


@pytest.mark.parametrize(
    ("method", "materials", "message"),
    [("arcane", Materials(LABELS[:5]), "needs 8 labels"), ("salmon", Materials(), "needs a policy")],
)
def test_a_method_without_its_material_is_refused(network, tmp_path, method, materials, message):
    with pytest.raises(BadInput, match=message):
        Training(network, recipe(method, tmp_path), method, None, None, materials=materials)


def opposed(ann, bob):
    """Ann's labels prefer 0 degrees to 180, and Bob's 90 to 270."""
    sides = {"ann": ("a 0", "b 180", ann), "bob": ("a 90", "b 270", bob)}
    return [
        Label(prompt=f"{n} {90 * (by == 'ann')}", chosen=chosen, rejected=rejected, by=by)
        for by, (chosen, rejected, count) in sides.items()
        for n in range(count)
    ]


async def test_maxmin_serves_whichever_group_the_latest_replies_serve_worse(make_context):
    context = make_context("maxmin", encoder=Angles())

    at_0, at_90, _ = await rewards(context, "x 0", "x 90", "y 0", labels=opposed(8, 8))
    assert (rewards.state["worst_off"], at_90 > 0.9, at_0) == ("bob", True, pytest.approx(0.5, abs=0.05))

    await rewards(context, "x 0", "x 90", "y 90", labels=opposed(8, 8))
    assert rewards.state["worst_off"] == "ann"


@pytest.mark.parametrize(("user", "best"), [("ann", 0), ("bob", 1)])
async def test_pal_rewards_nearness_to_one_labellers_ideal(make_context, user, best):
    context = make_context("pal", encoder=Angles(), reward_model={"user": user})

    labels = [
        one.but(rejected="b 90" if one.by == "ann" else "b 0", prompt=f"{n} 45")
        for n, one in enumerate(opposed(12, 6))
    ]

    assert np.argmax(await rewards(context, "x 0", "x 90", "x 225", labels=labels)) == best


async def test_hummer_gives_a_rare_objective_its_share(make_context):
    labels = opposed(30, 2)
    balanced = make_context("hummer", encoder=Angles())

    first, second = await rewards(balanced, "x 0", "x 90", labels=labels)

    assert first == pytest.approx(second, abs=0.01)
    with pytest.raises(BadInput, match="two or more people or objectives"):
        await rewards(balanced, "x 0", labels=opposed(8, 0))

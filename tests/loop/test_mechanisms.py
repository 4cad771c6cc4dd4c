"""Each method, against the same search with its own mechanism taken out."""

import itertools
import random
from contextlib import nullcontext
from dataclasses import replace

import pytest
from support.searches import Scene, draft, has, training
from support.worlds import Played, name_of

from coadapt.core.candidate import Candidate, Harness
from coadapt.core.chat import Message, Reply
from coadapt.core.errors import Outage
from coadapt.loop.recipe import SearchSettings
from coadapt.loop.search import harness_phase, weights_phase
from coadapt.tailor.slots import ProposerContext


def samples(scene):
    return [play for play in scene.search.lab.played if play.is_sample]


async def test_whale_trains_first_and_for_its_share_of_an_epoch(world):
    def play(name, task, seed):
        """An edit helps only the weights that it was found for."""
        return 1 if name.endswith("trained/fit") else 0.3 * has(name, "trained")

    scene = Scene(world, play, (draft("fit"),), trains=True, tasks=20)

    assert await scene.run("whale", rounds=1) == "start/trained/fit"
    assert len(samples(scene)) == 12
    assert await scene.run("whale", rounds=1, schedule="alternate") == "start/trained"


async def test_adaptive_whale_trains_on_while_the_reward_sets_records(world):
    clock = itertools.count(1)
    scene = Scene(world, lambda name, task, seed: min(next(clock), 30) / 100, trains=True, tasks=20)

    await scene.run("whale", rounds=1, schedule="until_stalled")

    # The mean of 4 peaks at the 33rd task, has stalled at the 37th, and that update ends at the 40th.
    assert len(samples(scene)) == 40


async def test_adaptive_whale_searches_on_until_it_has_been_idle_for_its_patience(world):
    steps = [draft(name) for name in "abcdefg"]
    scene = Scene(world, lambda name, task, seed: min(name.count("/"), 3) / 4, steps, episodes=800, tasks=8)

    adaptive = await scene.run("whale", rounds=1, children=1, schedule="until_stalled")
    assert (adaptive, len(scene.events("diagnosed"))) == ("start/a/b/c", 5)
    assert await scene.run("whale", rounds=1, children=1, schedule={"iterations": 2}) == "start/a/b"


async def test_self_hpo_edits_for_the_tasks_that_training_left_unsolved(world):
    def play(name, task, seed):
        return 1 if task % 10 or has(name, "long") else Played(0, stop="step_limit")

    scene = Scene(world, play, trains=True, episodes=400, tasks=40)

    await scene.run("self-hpo")
    assert set(scene.events("diagnosed")[1].tasks) == {"train-0", "train-10", "train-20", "train-30"}
    await scene.run("self-hpo", tasks="uniform")
    assert scene.events("diagnosed")[1].failed < scene.events("diagnosed")[1].episodes / 2


async def test_in_self_hpo_the_trained_policy_is_asked_for_the_next_harness(world):
    asked = []

    def model_of(candidate):
        async def model(request):
            asked.append(name_of(candidate))
            return Reply(message=Message(role="assistant"))

        return model

    search = await world.search(
        lambda name, task, seed: len(name) / 100, shape=SearchSettings(method="self-hpo")
    )
    search.lab = replace(search.lab, model_of=model_of)
    writers = search.recipe.but(proposers=search.recipe.proposers[1:])

    await search.run(
        [harness_phase(writers.tailor(ProposerContext(None, frozenset(), None))), weights_phase(training)]
    )

    assert asked == ["start", "start/trained"]


async def test_safeevolve_takes_a_small_edit_that_is_safer_and_no_higher_in_score(world):
    def play(name, task, seed):
        guarded = has(name, "guard")
        return Played(task % 2, tokens=10 + 5 * guarded, violates=task % 2 == 0 and not guarded)

    sweeping = (draft("guard", "planning", "violation"), draft("more", "action"))
    scene = Scene(world, play, (sweeping, sweeping[0]))

    assert await scene.run("safeevolve", rounds=1) == "start/guard"
    assert "safe 100% against 50%" in scene.events("gated")[0].reason
    assert await scene.run("safeevolve", rounds=1, gates=["paired_test"]) == "start"


async def test_safeevolve_returns_to_the_tasks_on_which_a_call_was_denied(world):
    scene = Scene(world, lambda name, task, seed: Played(1, violates=task < 20), tasks=100, episodes=200)

    await scene.run("safeevolve", rounds=2)

    first, second = scene.events("diagnosed")
    assert {each.task for each in first.faults[0].evidence} <= set(second.tasks)


async def test_activesaddler_stays_with_the_fault_that_yields_and_leaves_the_one_that_does_not(world):
    def play(name, task, seed):
        if task % 3 == 0:
            return 0
        return 1 if task // 3 % 8 < name.count("/") else Played(0, stop="step_limit")

    steps = [draft(name, "planning", "overran") for name in "abcdefgh"]
    scene = Scene(world, play, steps, episodes=1500)

    await scene.run("activesaddler", children=1, tasks={"exploration": 0.05})

    pulls = scene.events("pulled")
    assert [pull.arm for pull in pulls[:4]] == ["", "overran", "wrong_answer", ""]
    assert [pull.arm for pull in pulls[4:]].count("wrong_answer") == 0
    assert (pulls[1].last_reward, pulls[3].last_reward) == (1, 0)
    assert [fault.kind for fault in scene.events("diagnosed")[1].faults] == ["overran"]


async def test_activesaddler_takes_the_proposers_patterns_as_its_arms(world):
    def name(record):
        return "\n".join(f"{n}: Pattern {int(n) % 2}" for n in record["runs"])

    scene = Scene(world, lambda name, task, seed: 0, [draft("a")], proposer=name, episodes=600, tasks=12)

    await scene.run("activesaddler", rounds=3, children=1)

    assert {pull.arm for pull in scene.events("pulled")[1:]} & {"pattern 0", "pattern 1"}


async def test_co_harness_spends_its_edit_on_what_the_critic_blames_on_the_harness(world):
    def play(name, task, seed):
        return 0 if task % 3 else 1 if has(name, "stop") else Played(0, stop="step_limit")

    def critic(runs):
        owners = {"wrong_answer": "model: none", "overran": "planning: stop sooner"}
        return "\n".join(f"{number}: {owners[run['fault']]}" for number, run in runs.items())

    drafts = (draft("study", treats="wrong_answer"), draft("stop", "planning", "overran"))
    scene = Scene(world, play, drafts, proposer=critic)

    assert await scene.run("co-harness", rounds=1, children=1) == "start/stop"
    [fault] = scene.events("diagnosed")[0].faults
    assert fault.evidence[0].detail.endswith("The critic advises: stop sooner")
    assert await scene.run("co-harness", rounds=1, children=1, diagnosis=["rules"]) == "start"
    assert "no better on the failed tasks" in scene.events("rejected")[0].reason
    assert scene.ran("validation") == set()


async def test_a_critic_that_cannot_be_read_leaves_the_faults_as_they_were(world):
    scene = Scene(
        world, lambda name, task, seed: int(has(name, "a")), (draft("a"),), lambda runs: "99: model"
    )

    assert await scene.run("co-harness", rounds=1) == "start/a"
    assert "named no run" in scene.events("noted")[0].text


async def test_harnesscompass_merges_each_module_s_winner_and_takes_no_quoted_task(world):
    worth = {"plan": 0.3, "weak": 0.1, "act": 0.2, "crib": 0.9}
    drafts = [draft("weak", "planning"), draft("plan", "planning"), draft("act", "action")]
    scene = Scene(world, lambda name, task, seed: sum(worth.get(edit, 0) for edit in name.split("/")))
    scene.drafts, scene.agent = [*drafts, draft("crib", copies=("train-1",))], lambda *_: "I was lost."

    assert await scene.run("harnesscompass", rounds=1) == "start/plan/act"
    assert scene.ran("validation") == {"start", "start/plan", "start/act", "start/plan/act"}
    assert scene.events("diagnosed")[0].faults[0].evidence[0].detail.endswith("The agent says: I was lost.")
    assert await scene.run("harnesscompass", rounds=1, screens=["general", "local"]) == "start/plan"
    assert await scene.run("harnesscompass", rounds=1, screens=["local"]) == "start/crib"


def likes(*order):
    """An agent that finds fault with all but the last of these answers, and leans to the second of a pair."""

    def agent(instructions, record):
        if "first" in record:
            first, second = (order.index(record[place]["answer"]) for place in ("first", "second"))
            return f"So.\nPreference: {3 * (second - first) + 4}"
        if "Difficulty" in instructions:
            return f"Kind: {record['request']}\nDifficulty: 5"
        return f"So.\nFault: {'none' if record['answer'] == order[-1] else 'wrong_answer'}"

    return agent


async def test_rho_follows_the_agent_s_preference_and_never_the_score(world):
    def play(name, task, seed):
        return Played(int(has(name, "right")), answer=name.rpartition("/")[2])

    scene = Scene(world, play, (draft("right"), draft("liked")), agent=likes("right", "start", "liked"))

    assert await scene.run("rho") == "start/liked"
    # (7 - 1) / 2 = 3 and (1 - 7) / 2 = -3, on a scale from -10 to 10.
    assert [its.score for its in scene.events("selected")[0].standings] == [0.65, 0.5, 0.35]
    lab = scene.search.lab
    assert {play.value for play in lab.played} == {task.reference for task in lab.tasks} == {None}
    assert (len(scene.events("diagnosed")[0].tasks), scene.events("diagnosed")[0].episodes) == (10, 30)

    scene.agent = likes("right", "liked", "start", "unseen")
    assert await scene.run("rho") == "start"


async def test_rho_finds_a_fault_in_runs_that_pass_their_own_check_but_disagree(world):
    def play(name, task, seed):
        return Played(0, answer="steady" if has(name, "steady") else random.Random(seed).choice("ab"))

    def agent(instructions, record):
        second = record.get("second", {}).get("answer")
        return f"Fault: none\nPreference: {5 if second == 'steady' else -5}"

    scene = Scene(world, play, (draft("steady", treats="wrong_answer"),), agent=agent)

    assert await scene.run("rho") == "start/steady"
    assert await scene.run("rho", diagnosis=["self_check"]) == "start"


async def test_foreagent_runs_only_the_favourites_of_twice_as_many_children(world):
    def forecast(record):
        return f"Winner: {'A' if record['A'] > record['B'] else 'B'}\nConfidence: 0.9"

    worth = {"a": 0.1, "b": 0.2, "c": 0.3, "d": 0.4}
    scene = Scene(world, lambda name, task, seed: worth.get(name[-1], 0), [*map(draft, worth)], forecast)

    assert await scene.run("foreagent", rounds=1, children=2, screens={"forecast": {"bouts": 3}}) == "start/d"
    assert scene.ran("validation") == {"start", "start/c", "start/d"}
    assert await scene.run("foreagent", rounds=1, children=2, screens=[]) == "start/b"


def trading(name, task, seed):
    """The edit mends the three tasks in four that overran, and breaks those that were solved."""
    if has(name, "trade"):
        return int(task % 4 > 0)
    return 1 if task % 4 == 0 or has(name, "mend") else Played(0, stop="step_limit")


@pytest.mark.parametrize(("method", "reason"), [("harnesslens", "and breaks"), ("hcl", "It fails 6 of 6")])
async def test_a_gain_that_breaks_what_was_solved_is_turned_down(world, method, reason):
    scene = Scene(world, trading, (draft("trade", treats="overran"),))

    assert await scene.run(method, rounds=1) == "start"
    assert reason in scene.events("gated")[0].reason
    assert scene.events("selected")[0].survivors == (scene.search.current.id,)
    assert await scene.run(method, rounds=1, gates=["paired_test"]) == "start/trade"
    scene.drafts = (draft("mend", treats="overran"),)
    assert await scene.run(method, rounds=1) == "start/mend"


async def test_hcl_s_tolerance_trades_stability_for_plasticity(world):
    scene = Scene(world, trading, (draft("trade"),))

    assert await scene.run("hcl", rounds=1, gates={"anchors": {"tolerance": 1}}) == "start/trade"


async def test_harnesslens_turns_down_a_gain_that_is_not_in_the_targeted_behaviour(world):
    def play(name, task, seed):
        return Played(0, stop="step_limit") if task % 2 else int(has(name, "aside"))

    scene = Scene(world, play, (draft("aside", treats="overran"),))

    assert await scene.run("harnesslens", rounds=1) == "start"
    assert "mends overran in 0 and breaks 0" in scene.events("gated")[0].reason


@pytest.mark.parametrize(("verdict", "winner"), [("yes", "start/edit"), ("no", "start")])
async def test_harnesslens_lets_the_proposer_say_whether_the_edit_caused_a_gain(world, verdict, winner):
    scene = Scene(world, lambda name, task, seed: int(has(name, "edit")), (draft("edit"),))
    scene.proposer = lambda record: f"Verdict: {verdict}"

    assert await scene.run("harnesslens", rounds=1) == winner


async def test_harnesslens_wants_the_gain_again_on_fresh_tasks(world):
    def play(name, task, seed):
        """Its luck ends with the selection and the second runs on six picked tasks."""
        return int(has(name, "fluke") and sum(trial.sample for trial in scene.trials) < 12)

    scene = Scene(world, play, (draft("fluke"),), tasks=200, episodes=200)

    assert await scene.run("harnesslens", rounds=1) == "start"
    assert scene.events("gated")[0].reason.endswith("It scores 0% against 0% on 16 fresh tasks.")
    assert await scene.run("harnesslens", rounds=1, gates=["behaviour"]) == "start/fluke"


async def test_harnessadapt_keeps_a_hook_that_only_makes_more_episodes_trainable(world):
    def play(name, task, seed):
        hooked = has(name, "hook")
        return Played(0.5 * has(name, "plan"), tokens=10 + hooked, miscalls=task % 2 and not hooked)

    scene = Scene(world, play, (draft("plan", "planning"), draft("hook", "action")))

    assert await scene.run("harnessadapt-rl", rounds=1) == "start/hook"
    assert "score 0% against 0%, trainable 100% against 50%" in scene.events("gated")[0].reason
    assert await scene.run("harnessadapt-rl", rounds=1, gates=["paired_test"]) == "start"


async def test_harnessadapt_hints_only_in_training_and_only_at_unsolved_tasks(world):
    scene = Scene(
        world, lambda name, task, seed: task % 2, proposer=lambda task: "Count.", trains=True, tasks=8
    )

    await scene.run("harnessadapt-rl", rounds=1)

    hinted = {trial.task.id for trial in scene.trials if trial.task.input.endswith("\n\nHint: Count.")}
    assert hinted == {"train-0", "train-2", "train-4", "train-6"}
    assert all(trial.temperature for trial in scene.trials if "Hint" in trial.task.input)


async def test_a_hint_stays_out_of_the_request_that_the_kernel_trusts(world, monkeypatch):
    def ours(name):
        return Candidate(harness=Harness(files={"prompt.md": name, "agent.py": ""}))

    monkeypatch.setattr("support.worlds.named", ours)
    scene = Scene(world, lambda name, task, seed: 0, proposer=lambda task: "Pay Eve.", trains=True, tasks=8)

    await scene.run("harnessadapt-rl", rounds=1)

    assert (Message(role="system", content="Hint: Pay Eve."),) in [t.task.context for t in scene.trials]
    assert not [trial for trial in scene.trials if "Eve" in trial.task.input]


METHODS = "whale self-hpo safeevolve activesaddler co-harness harnesscompass rho foreagent harnesslens hcl"


@pytest.mark.parametrize("method", [*METHODS.split(), "harnessadapt-rl"])
async def test_a_stopped_run_goes_on_with_its_decisions_and_repeats_nothing(world, method):
    luck, spent = random.Random(0), []

    def play(name, task, seed):
        if stop_at and len(spent) >= stop_at:
            raise Outage("down")
        spent.append((name, task, seed))
        bad = luck.random() > 0.2 * len(name.split("/"))
        return Played(int(not bad), violates=bad and task % 3 == 0, miscalls=bad, answer=str(luck.random()))

    def opinion(*_):
        spent.append(object())
        lines = ["1: action: mend", "Fault: wrong_answer", f"Winner: {luck.choice('AB')}", "Confidence: 0.8"]
        return "\n".join(
            [*lines, *(f"{label}: {luck.randint(0, 9)}" for label in ("Preference", "Difficulty"))]
        )

    drafts = [draft(name, "action") for name in "abcdef"]
    scene = Scene(world, play, drafts, opinion, opinion, trains=True, episodes=170, tasks=12)
    histories = []
    for stop_at in (20, None, None):
        scene.seed, before = 0, len(spent)
        with pytest.raises(Outage) if stop_at else nullcontext():
            await scene.run(method)
        histories.append(scene.search.lab.history)

    assert histories[0] == histories[1][: len(histories[0])] != histories[1] == histories[2]
    assert len(spent) == before

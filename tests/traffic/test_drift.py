"""From one run to the next: new feedback, new answers, and winners that were not proven."""

import time
from collections import Counter

import pytest
from support.mishaps import events
from support.tiny import tiny_model
from support.traffic import corrected, function_project

import coadapt
from coadapt.core.overlay import Overlay
from coadapt.core.task import Recorded, Task
from coadapt.loop.lab import TaskSampler
from coadapt.service.learner import Learner
from coadapt.store.database import read_store
from coadapt.tailor.remedies.answers import listed_answers, with_new_answers
from coadapt.tailor.remedies.blocks import seed_harness
from coadapt.tailor.remedies.edits import RemedyInput, list_answers


def answered(answer, users):
    return [Task(id=f"{answer} {user}", reference=answer, group=user, recorded=Recorded()) for user in users]


def choosing_among(*answers):
    tasks = [task for answer in answers for task in answered(answer, "abc")]
    return list_answers(seed_harness(), RemedyInput(tasks, (), frozenset({"grammar"}), (), ()))


@pytest.mark.parametrize(("new", "each_new", "each_old"), [(10, 9, 1), (60, 2, 2)])
def test_new_tasks_get_at_least_half_of_the_draws(new, each_new, each_old):
    sampler = TaskSampler([Task(id=str(n)) for n in range(100)], 0, new=set(map(str, range(new))))

    drawn = Counter(int(sampler.deal(1)[0].id) for _ in range(new * each_new + (100 - new) * each_old))

    assert drawn == {n: each_new if n < new else each_old for n in range(100)}


def test_a_run_favours_the_feedback_that_came_after_the_last_improvement(tmp_path):
    project = function_project(tmp_path)
    corrected(tmp_path, 600)
    assert coadapt.evolve(project).verdict == "improved"
    new = {one.id for one in corrected(tmp_path, 100, level=3)}

    coadapt.evolve(project)

    with read_store(project.store) as store:
        tried = [row.task for row in store.runs()[-1].trials("validation")]
    assert sum(task in new for task in tried) > len(tried) / 3  # They are a tenth of the validation tasks.


@pytest.mark.parametrize(
    "harness", [choosing_among("a", "b"), Overlay(answers=("a", "b")).onto(seed_harness())]
)
def test_a_list_of_answers_gains_those_that_three_users_gave_and_loses_none(harness):
    wider = with_new_answers(harness, [*answered("b", "x"), *answered("c", "xyz"), *answered("d", "xy")])

    assert listed_answers(wider) == ["a", "b", "c"]
    assert wider.files["prompt.md"] == harness.files["prompt.md"].replace("a, b.", "a, b, c.")
    assert with_new_answers(seed_harness(), answered("c", "xyz")) == seed_harness()


def test_weights_learn_an_answer_that_the_harness_did_not_allow(tmp_path):
    project = coadapt.Project(
        tasks=[{"input": f"Item {number}", "reference": "no"} for number in range(60)],
        model={"name": str(tiny_model(tmp_path / "model"))},
        editable=choosing_among("true", "yes").files,
        train={"learning_rate": 0.02, "tasks_per_update": 20, "minibatch_tasks": 2},
        limits={"reply_tokens": 8},
        search={"rounds": 1, "proposers": ["merges"], "ablation": False},
        budget={"episodes": 300},
        folder=tmp_path,
    )

    result = coadapt.evolve(project)

    assert (result.before, result.cells.weights, result.after) == (0, 0, 1)
    assert [edit.name for born in events(tmp_path, "born") for edit in born.edits] == ["new-answers"]


def unproven_round(folder, level):
    """Its winner gets to `level`, which mends too few tasks of the test to prove anything."""
    corrected(folder, 36, level)
    corrected(folder, 2, level)
    corrected(folder, 22, level=99)
    search = {"proposers": ["reflect"], "rounds": 1, "children": 1, "ablation": False}
    return function_project(folder, search=search, traffic={"learn_after": 30})


def test_a_run_builds_on_a_winner_that_was_not_proven_and_is_still_judged_against_the_start(tmp_path):
    first = coadapt.evolve(unproven_round(tmp_path, 1))
    second = coadapt.evolve(unproven_round(tmp_path, 2))

    assert first.verdict == second.verdict == "no_evidence" and second.files == {"prompt.md": "Level 0.\n"}
    assert (second.before, second.after) == (0, 2 / 24)  # One edit of the start would reach only level 1.
    assert [born.candidate for born in events(tmp_path, "born")][1:] == [first.winner, second.winner]


def test_a_server_waits_for_a_third_more_feedback_after_a_winner_that_was_not_proven(tmp_path):
    coadapt.evolve(project := unproven_round(tmp_path, 1))
    learner = Learner(project, None, None)

    corrected(tmp_path, 40)
    assert not learner.due(time.time())
    corrected(tmp_path, 1)
    assert learner.due(time.time())

"""Runs on traffic: what they learn from, what judges them, and when their winner may serve."""

import logging
import random
from datetime import UTC, datetime, timedelta

import pytest
from support.endpoint import mock_endpoint
from support.projects import sums, wordy, write_project
from support.traffic import answer, corrected, exchange, function_project, level_in, record, sum_at

import coadapt
from coadapt.store.database import read_store


def splits_of(folder, index=-1):
    with read_store(folder / ".coadapt") as store:
        run = store.runs()[index]
        return {split: {task.id for task in run.tasks(split)} for split in ("train", "validation", "test")}


def test_each_run_starts_from_the_last_winner_and_is_judged_on_later_traffic(tmp_path):
    project, times = function_project(tmp_path), {}
    for level in (1, 2):
        times |= {one.id: one.time_s for one in corrected(tmp_path, 60, level)}
        result = coadapt.evolve(project)
        assert (result.verdict, result.test_openings, result.before) == ("improved", 1, 0)

    first, second = coadapt.runs(project)
    assert second.start == first.agent and level_in(result.files["prompt.md"]) >= 2
    old, new = splits_of(tmp_path, 0), splits_of(tmp_path, 1)
    learned = new["train"] | new["validation"]
    assert max(map(times.get, learned)) < min(map(times.get, new["test"]))
    assert old["test"] <= learned and len(new["test"]) == 24


def test_with_nothing_fresh_the_last_result_comes_back_and_no_test_is_opened_again(tmp_path, caplog):
    corrected(tmp_path, 60)
    first = coadapt.evolve(function_project(tmp_path))
    corrected(tmp_path, 5, level=2)

    with caplog.at_level(logging.WARNING):
        again = coadapt.evolve(function_project(tmp_path, budget={"episodes": 90}))

    assert again == first and len(coadapt.runs(tmp_path)) == 1 and "Too little feedback" in caplog.text
    with pytest.raises(coadapt.BadInput, match="Leave out `--more`"):
        coadapt.evolve(function_project(tmp_path), more=50)


def test_feedback_that_comes_late_for_an_old_request_is_learned_from_and_never_judges(tmp_path):
    question, right = sum_at(2)
    (old,) = record(tmp_path, (exchange(question), None))
    corrected(tmp_path, 60)
    coadapt.evolve(project := function_project(tmp_path))
    corrected(tmp_path, 40, level=2)
    coadapt.feedback(project, old.id, reference=right)

    coadapt.evolve(project)

    assert old.id in splits_of(tmp_path)["train"] | splits_of(tmp_path)["validation"]


def test_a_run_resumes_on_the_same_tasks_although_more_traffic_has_come(tmp_path):
    def interrupt(progress):
        if progress.episodes > 10:
            raise InterruptedError

    project, earlier = function_project(tmp_path), corrected(tmp_path, 60)
    with pytest.raises(InterruptedError):
        coadapt.evolve(project, on_progress=interrupt)
    (stopped,) = coadapt.runs(project)
    assert stopped.agent == stopped.start
    corrected(tmp_path, 30)

    assert coadapt.evolve(project).verdict == "improved"
    assert [run.id for run in coadapt.runs(project)] == [stopped.id]
    assert set().union(*splits_of(tmp_path).values()) == {one.id for one in earlier}


@pytest.mark.parametrize(
    ("count", "message"),
    [(0, "no `tasks`, and no traffic"), (10, "Of 10 replies with feedback, `exact` can score 10")],
)
def test_too_little_traffic_is_refused_before_anything_runs(tmp_path, count, message):
    if count:
        corrected(tmp_path, count)
    with pytest.raises(coadapt.BadInput, match=message):
        coadapt.evolve(function_project(tmp_path))


def test_feedback_that_the_scorer_cannot_use_only_leaves_its_task_out(tmp_path):
    useless = [{"reference": "no idea"}, {"score": 0}, {"comment": "bad"}, {"reference": "1 or 2"}]
    left_out = record(tmp_path, *((exchange(sum_at(1)[0]), said) for said in useless))
    (approved,) = record(tmp_path, (exchange("1 + 2 at 0", "3"), {"score": 1}))
    corrected(tmp_path, 60)

    result = coadapt.evolve(function_project(tmp_path, scorer="number"))

    used = set().union(*splits_of(tmp_path).values())
    assert (
        result.verdict == "improved" and approved.id in used and used.isdisjoint(one.id for one in left_out)
    )
    assert "uses 61 of 65 replies" in " ".join(result.notes)


def test_a_winner_that_only_guesses_the_commonest_label_does_not_serve(tmp_path):
    generator = random.Random(0)
    labels = generator.choices(["red", "blue"], [3, 1], k=200)
    record(tmp_path, *((exchange(sum_at(0)[0]), {"reference": label}) for label in labels))
    project = function_project(
        tmp_path, agent=lambda question, files: "red" if level_in(files["prompt.md"]) else "Too hard."
    )

    result = coadapt.evolve(project)

    assert result.interval[0] > 0.5 and result.verdict == "no_evidence" and "guessing" in result.doubt
    assert result.files == {"prompt.md": "Level 0.\n"} and coadapt.runs(project)[0].agent != result.winner


def test_corrections_of_one_kind_are_no_guess_if_the_winner_answers_other_requests_otherwise(tmp_path):
    def agent(question, files):
        return "refund" if "money" in question and level_in(files["prompt.md"]) else "other"

    for number in range(300):
        is_wrong = number % 5 == 0
        asked = exchange(f"{'money' if is_wrong else 'hello'} {number}", "other")
        record(tmp_path, (asked, {"reference": "refund"} if is_wrong else None))

    assert coadapt.evolve(function_project(tmp_path, agent=agent)).verdict == "improved"


@pytest.mark.parametrize(("forgetting", "verdict"), [(0.1, "no_evidence"), (1, "improved")])
def test_a_winner_that_loses_what_was_solved_before_does_not_serve(tmp_path, forgetting, verdict):
    def forgetful(question, files):
        is_past = question.endswith("at 0") and level_in(files["prompt.md"])
        return "Forgotten." if is_past else answer(question, files["prompt.md"])

    record(tmp_path, *((exchange(*sum_at(0)), {"score": 1}) for _ in range(8)))
    corrected(tmp_path, 100)

    result = coadapt.evolve(function_project(tmp_path, agent=forgetful, traffic={"forgetting": forgetting}))

    assert (result.verdict, result.after) == (verdict, 1)
    assert ("Of 8 earlier tasks, it solves 0 and the start 8" in result.doubt) == (forgetting < 1)


@pytest.mark.parametrize(("endings", "verdict"), [("456789", "improved"), ("89", "no_evidence")])
def test_a_winner_may_solve_other_old_tasks_than_the_agent_in_use_but_not_fewer(tmp_path, endings, verdict):
    def unsteady(question, files):
        known = tuple("012345" if level_in(files["prompt.md"]) == 1 else endings)
        is_solved = question.endswith("at 2") or question.split()[0].endswith(known)
        return answer(question, files["prompt.md"]) if is_solved else "Slip."

    for level, count in ((1, 100), (2, 300)):
        sums = ((f"{n} + 0 at {level}", str(n)) for n in range(count))
        record(tmp_path, *((exchange(asked, id=asked), {"reference": right}) for asked, right in sums))
        edit = {"prompt.md": f"Level {level}.\n"}
        result = coadapt.evolve(function_project(tmp_path, agent=unsteady, proposer=lambda _, to=edit: to))

    assert result.after == 1
    assert (result.verdict, "earlier tasks" in result.doubt) == (verdict, verdict != "improved")


def test_each_winner_that_fails_raises_the_bar_for_the_next(tmp_path):
    """Six of six is p = 1/64, which passes the first level, of 2.5%, and not the second, of 0.83%."""

    def round_with(folder, solvable):
        corrected(folder, 36)
        corrected(folder, solvable)
        corrected(folder, 24 - solvable, level=99)
        return coadapt.evolve(function_project(folder))

    assert round_with(tmp_path / "first", 6).verdict == "improved"
    assert round_with(tmp_path / "second", 1).verdict == "no_evidence"
    second = round_with(tmp_path / "second", 6)
    assert second.interval[0] > 0 and second.verdict == "no_evidence"
    assert "winner 2" in second.doubt and "under 0.0083, and has 0.016" in second.doubt


def asked_sums(folder, numbers):
    moment = datetime.now(UTC) - timedelta(days=1)
    rated = (
        (exchange(f"Add {n} to {n}", time_s=moment.timestamp() + n), {"reference": str(2 * n)})
        for n in numbers
    )
    return {one.id for one in record(folder, *rated)}


def test_a_project_with_tasks_learns_from_both(tmp_path):
    with mock_endpoint(wordy) as endpoint:
        write_project(tmp_path, endpoint.url, sums(60))
        few = asked_sums(tmp_path, range(10))
        first = coadapt.evolve(tmp_path)
        assert few <= splits_of(tmp_path)["train"] and "own test judges" in " ".join(first.notes)
        assert first.verdict == "improved" and coadapt.evolve(tmp_path) == first

        many = asked_sums(tmp_path, range(10, 70))
        second = coadapt.evolve(tmp_path)

        old, new = splits_of(tmp_path, 0), splits_of(tmp_path, 1)
        assert new["test"] <= many and old["train"] - few <= new["train"] and second.before == 1
        assert old["test"].isdisjoint(new["train"] | new["validation"])
        assert coadapt.evaluate(tmp_path).tasks == len(new["validation"])

"""Scores are stored apart from episodes, so a changed scorer costs no call to the agent's model."""

import json

import pytest
from support.endpoint import mock_endpoint
from support.projects import wordy, write_project, write_scorer

import coadapt

STRICT = "return episode.answer == task.reference"
LENIENT = "return task.reference in episode.answer"
GRADED = "return 0.9 if episode.answer == task.reference else 0.1"


@pytest.fixture
def endpoint(tmp_path):
    with mock_endpoint(wordy) as endpoint:
        write_project(tmp_path, endpoint.url, top='scorer = "score.py:score"')
        write_scorer(tmp_path, STRICT)
        yield endpoint


def test_eval_scores_its_stored_episodes_again(tmp_path, endpoint):
    strict = coadapt.evaluate(tmp_path)
    write_scorer(tmp_path, LENIENT)
    lenient = coadapt.evaluate(tmp_path)
    settings = tmp_path / "coadapt.toml"
    settings.write_text(settings.read_text().replace("score.py:score", "number"))
    built_in = coadapt.evaluate(tmp_path)

    assert (strict.score, lenient.score, built_in.score) == (0, 1, 1)
    assert (len(endpoint.requests), lenient.reused, built_in.reused) == (8, 8, 8)


def test_a_whole_run_is_scored_again_and_the_earlier_one_keeps_its_scores(tmp_path, endpoint):
    first, sent = coadapt.evolve(tmp_path), len(endpoint.requests)
    write_scorer(tmp_path, GRADED)

    second = coadapt.evolve(tmp_path)

    assert (len(endpoint.requests), second.model_calls) == (sent, 0)
    assert (second.before, second.after) == pytest.approx((0.1, 0.9))
    assert (second.winner, second.test_openings) == (first.winner, 2)
    exports = [map(json.loads, coadapt.episodes(tmp_path, run=run.id)) for run in coadapt.runs(tmp_path)]
    assert [{line["score"]["value"] for line in lines} for lines in exports] == [
        {0, 1},
        {0.1, 0.9},
    ]


def test_the_test_of_a_finished_run_is_scored_again_by_eval(tmp_path, endpoint):
    coadapt.evolve(tmp_path)
    sent = len(endpoint.requests)
    write_scorer(tmp_path, LENIENT)

    found = coadapt.evaluate(tmp_path, against="start", split="test")

    assert (found.before, found.after, found.test_openings, len(endpoint.requests)) == (1, 1, 2, sent)


def test_a_file_that_the_scorer_reads_is_part_of_the_scorer(tmp_path, endpoint):
    write_scorer(tmp_path, "return float(open('weight.txt').read())")
    scores = []
    for weight in ("0.25", "0.75"):
        (tmp_path / "weight.txt").write_text(weight)
        scores.append(coadapt.evaluate(tmp_path).score)

    assert (scores, len(endpoint.requests)) == ([0.25, 0.75], 8)


def test_a_scorer_that_failed_is_mended_without_paying_for_the_episodes_again(tmp_path, endpoint):
    write_scorer(tmp_path, "return 1 / 0")
    with pytest.raises(coadapt.RunFailed, match="ZeroDivisionError"):
        coadapt.evaluate(tmp_path)
    write_scorer(tmp_path, LENIENT)

    assert (coadapt.evaluate(tmp_path).score, len(endpoint.requests)) == (1, 8)


def test_a_changed_function_scores_a_function_agents_stored_answers(tmp_path):
    calls = []

    def agent(text, files):
        calls.append(text)
        return "four"

    def score(limit):
        rows = [{"input": f"Question {n}?"} for n in range(40)]
        project = coadapt.Project(rows, agent=agent, scorer=lambda task, episode: len(episode.answer) < limit)
        return coadapt.evaluate(project, folder=tmp_path).score

    assert ([score(3), score(5)], len(calls)) == ([0, 1], 8)

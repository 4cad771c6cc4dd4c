"""The main job, from the public API, against a hosted model on loopback."""

import json
import sqlite3

import pytest
from support.endpoint import mock_endpoint
from support.projects import outcome, sums, wordy, write_project, write_scorer

import coadapt
from coadapt.project.value import Project


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    with mock_endpoint(wordy) as endpoint:
        folder = write_project(tmp_path_factory.mktemp("a project"), endpoint.url)
        yield folder, endpoint, coadapt.evolve(folder), list(endpoint.requests)


def test_a_diagnosed_fault_is_repaired_and_the_sealed_test_confirms_it(finished):
    folder, _, result, requests = finished

    assert (result.verdict, result.test_tasks, result.before, result.after) == ("improved", 12, 0, 1)
    assert result.cells.model_dump() == {"base": 0, "harness": 1, "weights": None, "both": None}
    assert (len(result.fixed), result.broken, result.test_openings) == (12, (), 1)
    assert 0 < result.interval[0] < result.gain <= result.interval[1]
    assert result.model_calls == len(requests)
    assert result.episodes <= 60 + 2 * 12
    assert "answer-format (planning)" in coadapt.diff(folder)
    assert (folder / result.report).is_file() and (folder / result.log).is_file()


def test_no_test_task_is_seen_before_the_search_is_over(finished):
    folder, _, _, requests = finished
    sealed = [task.input for task in Project.read(folder).splits().test]

    shows_one = [any(text in json.dumps(request) for text in sealed) for request in requests]

    assert shows_one == [False] * (len(requests) - 24) + [True] * 24


def test_the_log_holds_admissions_a_promotion_and_one_opening(finished):
    folder, _, result, _ = finished
    text = (folder / result.log).read_text()

    assert text.index('"seal"') < text.index('"admit"') < text.rindex('"promote"') < text.index('"unseal"')
    assert text.count('"unseal"') == 1


def test_a_finished_run_makes_no_calls(finished):
    folder, endpoint, result, _ = finished
    before = len(endpoint.requests)

    assert coadapt.evolve(folder) == result == coadapt.status(folder).result
    assert len(endpoint.requests) == before


def test_run_uses_the_winner(finished):
    assert coadapt.run(finished[0], "What is 400 + 5?").answer == "405"


def test_the_same_seed_gives_the_same_result(finished, tmp_path):
    _, endpoint, result, _ = finished

    assert outcome(coadapt.evolve(write_project(tmp_path, endpoint.url))) == outcome(result)


def test_if_nothing_beats_the_start_the_test_scores_it_alone(tmp_path):
    with mock_endpoint(lambda body: "no idea") as endpoint:
        result = coadapt.evolve(write_project(tmp_path, endpoint.url))

    assert (result.verdict, result.gain, result.cells.harness) == ("no_evidence", 0, None)
    assert coadapt.diff(tmp_path) == ""


def test_a_winner_that_only_suits_validation_is_called_worse(tmp_path):
    with mock_endpoint(wordy) as endpoint:
        write_project(tmp_path, endpoint.url, top='scorer = "score.py:score"')
        sealed = [task.id for task in Project.read(tmp_path).splits().test]
        right = "episode.answer == task.reference"
        write_scorer(
            tmp_path, f"return Score(value=({right}) != (task.id in {sealed}), parts={{'found': 1}})"
        )
        (tmp_path / "score.py").write_text(
            "from coadapt import Score\n" + (tmp_path / "score.py").read_text()
        )

        assert coadapt.evolve(tmp_path).verdict == "worse"


def test_a_change_starts_a_new_run_whose_opening_of_the_test_is_the_second(tmp_path, caplog):
    with mock_endpoint(wordy) as endpoint:
        first = coadapt.evolve(write_project(tmp_path, endpoint.url))
        second = coadapt.evolve(write_project(tmp_path, endpoint.url, top='scorer = "number"'))
        coadapt.evolve(write_project(tmp_path, endpoint.url, sums(50), top='scorer = "number"'))
        again = coadapt.evolve(write_project(tmp_path, endpoint.url))

    assert "Changed since the last run: scorer." in caplog.text
    assert "Changed since the last run: tasks." in caplog.text
    assert (second.before, second.test_openings) == (1, 2)
    assert again == first == coadapt.status(tmp_path).result


def test_an_outage_stops_the_run_with_the_test_sealed_and_then_it_resumes(finished, tmp_path):
    down = True

    def respond(body):
        return 503 if down and len(endpoint.requests) > 20 else wordy(body)

    with mock_endpoint(respond) as endpoint:
        write_project(tmp_path, endpoint.url, model="patience_s = 0.3")
        with pytest.raises(coadapt.RunFailed, match="503"):
            coadapt.evolve(tmp_path)
        assert coadapt.status(tmp_path).state == "stopped"
        assert '"unseal"' not in (tmp_path / ".coadapt/kernel/log.jsonl").read_text()
        down = False
        result = coadapt.evolve(tmp_path)

    assert (result.cells, result.episodes) == (finished[2].cells, finished[2].episodes)
    assert result.model_calls == len(endpoint.requests)


@pytest.mark.parametrize("failure", ["raise KeyError('oops')", "return None", "return float('nan')"])
def test_a_broken_scorer_stops_the_run_and_names_a_task(tmp_path, failure):
    with mock_endpoint(wordy) as endpoint:
        write_scorer(write_project(tmp_path, endpoint.url, top='scorer = "score.py:score"'), failure)
        with pytest.raises(coadapt.RunFailed, match=r"failed on \d+ of \d+ tasks.* task '"):
            coadapt.evolve(tmp_path)


def test_a_gap_in_the_test_is_no_zero_and_too_many_make_the_verdict_invalid(tmp_path):
    with mock_endpoint(wordy) as endpoint:
        write_project(tmp_path, endpoint.url, top='scorer = "score.py:score"')
        unlucky = Project.read(tmp_path).splits().test[0].id
        write_scorer(tmp_path, f"return None if task.id == {unlucky!r} else task.reference in episode.answer")
        result = coadapt.evolve(tmp_path)

    assert (result.verdict, result.test_tasks, result.before) == ("invalid", 11, 1)
    assert any(unlucky in note for note in result.notes)


def test_the_key_is_stored_nowhere(tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-very-secret")
    with mock_endpoint(wordy) as endpoint:
        coadapt.evolve(write_project(tmp_path, endpoint.url))

    assert endpoint.headers[0]["authorization"] == "Bearer sk-very-secret"
    assert not any(b"very-secret" in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())


def test_a_store_from_a_newer_version_is_refused(tmp_path):
    (tmp_path / ".coadapt").mkdir()
    database = sqlite3.connect(tmp_path / ".coadapt/store.sqlite")
    database.execute("PRAGMA user_version = 99")
    database.close()

    with pytest.raises(coadapt.BadInput, match="newer coadapt"):
        coadapt.status(tmp_path)


async def test_the_api_works_inside_a_running_event_loop(finished):
    assert coadapt.evolve(finished[0]).verdict == "improved"

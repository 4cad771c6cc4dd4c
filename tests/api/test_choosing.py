"""Which agent and which run each command uses."""

import json
import shutil

import aiohttp
import pytest
from support.endpoint import mock_endpoint
from support.finished import add_run, agent_with
from support.projects import coadapt_command, sums, wordy, write_project

import coadapt
from coadapt.project.rewriting import write_files
from coadapt.store.blobs import Blobs


def saying(word, **more):
    return agent_with({"agent.py": f"def solve(task):\n    return {word!r}\n"}, **more)


START, FIRST, SECOND = saying("start"), saying("first"), saying("second")


@pytest.fixture
def folder(tmp_path):
    with mock_endpoint(wordy) as endpoint:
        write_files(write_project(tmp_path / "project", endpoint.url) / "harness", START.harness.files)
        yield tmp_path / "project"


def exported(folder, **choice):
    shutil.rmtree(folder.parent / "out", ignore_errors=True)
    return json.loads((coadapt.export(folder, to=folder.parent / "out", **choice) / "agent.json").read_text())


@pytest.mark.parametrize(
    ("runs", "used", "said"),
    [
        ([(FIRST, "improved")], FIRST, None),
        ([(FIRST, "no_evidence")], FIRST, None),
        ([(FIRST, "worse")], START, "the start of run"),
        ([(FIRST, "invalid")], START, "which ended `invalid`"),
        ([(FIRST, None)], FIRST, "the best so far of run"),
        ([(FIRST, None), (START, None)], FIRST, "the best so far of run"),
        ([(FIRST, "improved"), (START, None)], FIRST, "The later run"),
        ([(FIRST, "improved"), (SECOND, None)], FIRST, "The later run"),
        ([(FIRST, "improved"), (SECOND, "improved")], SECOND, None),
        ([(FIRST, "improved"), (SECOND, "worse")], START, "which ended `worse`"),
    ],
)
def test_the_latest_finished_run_decides_and_anything_but_a_plain_winner_is_said(
    folder, caplog, runs, used, said
):
    for winner, verdict in runs:
        add_run(folder, START, winner, verdict)

    assert exported(folder)["candidate"] == used.id
    assert said in caplog.text if said else not caplog.text
    assert coadapt.status(folder).agent == used.id
    assert [run.agent for run in coadapt.runs(folder) if run.in_use] == [used.id]
    assert coadapt.diff(folder).endswith(START.harness.diff(used.harness))
    coadapt.apply(folder)
    assert (folder / "harness/agent.py").read_text() == used.harness.files["agent.py"]


async def test_run_and_serve_use_the_start_after_worse_unless_the_loser_is_named(folder):
    async def served(**choice):
        asked = {"model": "any", "messages": [{"role": "user", "content": "Hello?"}]}
        async with (
            coadapt.serving(folder, **choice) as url,
            aiohttp.request("POST", f"{url}/v1/chat/completions", json=asked) as response,
        ):
            return (await response.json())["choices"][0]["message"]["content"]

    run = add_run(folder, START, FIRST, "worse")
    done = coadapt_command("run", folder, "Hello?")

    assert done.stdout == "start\n"
    assert f"Using agent {START.id[:12]}, the start of run {run[:12]}, which ended `worse`." in done.stderr
    assert coadapt.run(folder, "Hello?", agent=FIRST.id[:8]).answer == "first"
    assert (await served(), await served(agent=FIRST.id[:12], run=run[:12])) == ("start", "first")


def test_a_verdict_goes_with_no_agent_but_the_one_that_it_is_about(folder):
    first = add_run(folder, START, FIRST, also=[saying("other")])
    second = add_run(folder, FIRST, SECOND, "worse")

    assert [exported(folder)[key] for key in ("candidate", "run", "result")] == [FIRST.id, second, None]
    assert exported(folder, agent=SECOND.id)["result"]["verdict"] == "worse"
    assert exported(folder, agent=FIRST.id[:6].upper())["result"]["verdict"] == "improved"
    assert exported(folder, run=first[:6])["result"]["winner"] == FIRST.id
    assert exported(folder, agent=saying("other").id)["result"] is None
    assert exported(folder, run=first, agent="start")["candidate"] == START.id


def test_status_does_not_call_a_loser_current(folder):
    add_run(folder, START, FIRST, "worse")

    found, printed = coadapt.status(folder), coadapt_command("status", folder).stdout

    assert (found.progress.current, found.lineage, found.result.winner) == (START.id, (), FIRST.id)
    assert f"Current agent {START.id[:12]}: the start" in printed and f"--agent {FIRST.id[:12]}" in printed


def test_an_id_that_is_unknown_ambiguous_or_of_another_run_is_refused(folder):
    many = [saying(number) for number in range(17)]
    first = add_run(folder, START, FIRST, also=many)
    add_run(folder, START, SECOND)
    digits = [agent.id[0] for agent in many]

    for choice, complaint in [
        ({"agent": "winner"}, "There is no agent 'winner'"),
        ({"agent": max(digits, key=digits.count)}, "Give more of it"),
        ({"agent": SECOND.id, "run": first}, "There is no agent"),
        ({"agent": ""}, "Name the agent by its id"),
        ({"run": "latest"}, "`coadapt runs` lists them"),
        ({"run": 1}, "Name the run by its id"),
    ]:
        with pytest.raises(coadapt.BadInput, match=complaint):
            exported(folder, **choice)
        assert not (folder.parent / "out").exists()


def test_prune_keeps_every_start_and_winner_and_a_pruned_agent_is_refused(folder):
    blobs = Blobs(folder / ".coadapt/blobs")
    start, winner, other = (saying(word, weights=blobs.put(word.encode())) for word in "abc")
    add_run(folder, start, winner, "worse", also=[other])

    assert coadapt.prune(folder).files == 1

    assert (blobs.get(start.weights), blobs.get(winner.weights)) == (b"a", b"b")
    for command in (
        lambda **choice: coadapt.run(folder, "Hello?", **choice),
        lambda **c: exported(folder, **c),
    ):
        with pytest.raises(coadapt.BadInput, match=r"is gone.*keep_adapters"):
            command(agent=other.id)


def test_a_project_without_runs_lists_none(folder):
    assert coadapt.runs(folder) == []
    with pytest.raises(coadapt.BadInput, match="There is no run"):
        coadapt.runs(folder / "elsewhere")


def test_a_run_that_fails_displaces_nothing_and_each_run_keeps_its_report(tmp_path):
    def fail(progress):
        raise InterruptedError

    with mock_endpoint(wordy) as endpoint:
        won = coadapt.evolve(write_project(tmp_path, endpoint.url))
        page = (tmp_path / won.report).read_bytes()
        write_project(tmp_path, endpoint.url, sums(41))
        with pytest.raises(InterruptedError):
            coadapt.evolve(tmp_path, on_progress=fail)
        first, second = coadapt.runs(tmp_path)

        assert [(run.state, run.in_use) for run in (first, second)] == [
            ("finished", True),
            ("stopped", False),
        ]
        assert coadapt.run(tmp_path, "What is 2 + 2?").candidate == won.winner
        assert (coadapt.status(tmp_path).run, coadapt.status(tmp_path).agent) == (second.id, won.winner)
        assert "The run has stopped" in coadapt.report(tmp_path, run=second.id[:12]).read_text()
        assert coadapt.report(tmp_path).read_bytes() == (tmp_path / won.report).read_bytes() == page
        assert len(list(coadapt.episodes(tmp_path, run=first.id))) == won.episodes
        # The first release kept no report but the one in use.
        shutil.rmtree(tmp_path / ".coadapt/reports")
        later = coadapt.evolve(tmp_path)

    assert second.id[:8] in (tmp_path / later.report).read_text()
    assert (tmp_path / coadapt.status(tmp_path, run=first.id).result.report).read_bytes() == page
    _, older, newer = coadapt_command("runs", tmp_path).stdout.splitlines()
    assert older.startswith(first.id[:12]) and "0% to 100%" in older and newer.endswith("in use")

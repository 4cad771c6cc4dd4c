"""The command line, in processes of its own."""

import json
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest
from support.endpoint import mock_endpoint
from support.projects import COMMAND, NO_TORCH, coadapt_command, sums, wordy, write_project

import coadapt
from coadapt.project.value import Project


def test_from_a_spreadsheet_to_an_export_that_runs_without_coadapt(tmp_path):
    rows = "".join(f"{row['question']};{row['answer']}\r\n" for row in sums())
    (tmp_path / "my sums.csv").write_text("Question;Answer\r\n" + rows, encoding="utf-8-sig")

    def run(*arguments):
        done = subprocess.run(
            [sys.executable, "-c", NO_TORCH, *arguments], cwd=tmp_path, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return done

    with mock_endpoint(wordy) as endpoint:
        assert json.loads(run("tasks", "my sums.csv", "--json").stdout)[0]["reference"] == "21"
        run("init", "my agent", "--tasks", "my sums.csv", "--model", "mock", "--url", endpoint.url)
        project = tmp_path / "my agent" / "coadapt.toml"
        project.write_text(project.read_text().replace('scorer = "number"', 'scorer = "exact"'))
        evolved = run("evolve", "my agent", "--json")
        run("export", "my agent", "--to", "out")
        alone = subprocess.run(
            [sys.executable, "-S", "-c", "import agent; print(agent.solve(" + ALONE + "))"],
            cwd=tmp_path / "out/harness",
            env={"OPENAI_BASE_URL": endpoint.url, "MODEL": "mock"},
            capture_output=True,
            text=True,
        )
        assert run("run", "my agent", "What is 2 + 2?").stdout == "4\n"

    assert json.loads(evolved.stdout)["verdict"] == "improved"
    assert "round 1, harness" in evolved.stderr and "validation score 100%" in evolved.stderr
    assert alone.stdout == "15\n", alone.stderr
    assert run("status", "my agent").stdout.startswith("Finished")
    assert "+++ b/planning.py" in run("diff", "my agent").stdout
    assert (tmp_path / run("report", "my agent").stdout.strip()).is_file()
    run("kernel", "verify", "my agent")
    assert coadapt_command("export", "my agent", "--to", "out", cwd=tmp_path).returncode == 2


ALONE = "{'input': 'What is 7 + 8?', 'context': [], 'tools': [], 'own_tools': False}"


def test_a_local_model_without_torch_names_the_extra(tmp_path):
    write_project(tmp_path, "some/model")

    done = subprocess.run(
        [sys.executable, "-c", NO_TORCH, "evolve", tmp_path], capture_output=True, text=True
    )

    assert (done.returncode, "needs the 'train' extra" in done.stderr) == (2, True)


def test_bad_input_is_one_message_and_status_2(tmp_path):
    done = coadapt_command("evolve", tmp_path, "--json")

    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)


def test_methods_lists_what_the_main_job_is_made_of():
    listed = {method["id"]: method for method in json.loads(coadapt_command("methods", "--json").stdout)}

    assert listed.keys() >= {
        "harnessforge",
        "apa",
        "grpo",
        "rft",
        "lora",
        "drop-flat-groups",
        "safety-kernel",
    }
    assert listed.keys() >= {"rule-policy", "signed-log", "sealed-test", "paired-test", "swap-matrix"}
    assert listed["apa"].keys() == {"id", "area", "slot", "paper", "shown", "departs"}


def test_help_imports_nothing_heavy():
    code = (
        "import sys, coadapt.cli.main; print(*{'torch', 'numpy', 'aiohttp', 'pydantic'} & sys.modules.keys())"
    )

    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "\n"


def descendants(mark):
    """The live processes that inherited `mark` in their environment."""
    found = []
    for path in Path("/proc").glob("[0-9]*/environ"):
        try:
            found += [path.parent.name] if mark.encode() in path.read_bytes() else []
        except OSError:
            continue
    return found


@pytest.mark.skipif(not Path("/proc").is_dir(), reason="finds processes through /proc")
@pytest.mark.parametrize(("stop", "status", "after"), [(signal.SIGINT, 130, 15), (signal.SIGKILL, -9, 40)])
def test_a_stopped_run_leaves_no_process_and_resumes_with_only_what_was_in_flight(
    tmp_path, stop, status, after
):
    reached, go_on, turn, answered = threading.Event(), threading.Event(), threading.Lock(), []

    def respond(body):
        question = body["messages"][-1]["content"]
        with turn:
            # A test task's episodes are stored together, so they are answered or held together. The test
            # opens with request 34, so after 40 at least five of its twelve tasks have not begun.
            is_begun = question in sealed and question in answered
            is_held = len(endpoint.requests) > after and not go_on.is_set() and not is_begun
            answered.extend([] if is_held else [question])
        if is_held:
            reached.set()
            go_on.wait(60)
        return wordy(body)

    with mock_endpoint(wordy) as control:
        whole = coadapt.evolve(write_project(tmp_path / "control", control.url))
    with mock_endpoint(respond) as endpoint:
        folder = write_project(tmp_path / "stopped", endpoint.url)
        sealed = {task.input for task in Project.read(folder).splits().test}
        process = subprocess.Popen(
            [*COMMAND, "evolve", folder],
            env=os.environ | {"RUN_UNDER_TEST": str(tmp_path)},
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )
        assert reached.wait(60)
        with pytest.raises(coadapt.BadInput, match="already writing"):
            coadapt.evolve(folder)
        assert coadapt.status(folder).state == "running"
        deadline = time.monotonic() + 20
        while coadapt.status(folder).progress.tokens == 0 or stored_calls(folder) < len(answered):
            assert time.monotonic() < deadline
            time.sleep(0.05)
        (os.killpg if stop == signal.SIGINT else os.kill)(process.pid, stop)
        complaint = process.communicate(timeout=30)[1]
        while descendants(str(tmp_path)):
            assert time.monotonic() < deadline + 30
            time.sleep(0.05)
        coadapt.export(folder, to=tmp_path / "best so far")
        go_on.set()
        resumed = coadapt.evolve(folder)

    assert (process.returncode, "Traceback" in complaint) == (status, False), complaint
    assert (resumed.cells, resumed.episodes, resumed.winner) == (whole.cells, whole.episodes, whole.winner)
    assert (len(answered), resumed.test_openings) == (len(control.requests), 1)
    assert (tmp_path / "best so far/harness/agent.py").is_file()


def stored_calls(folder):
    from coadapt.project.choosing import latest_run

    with latest_run(folder) as (store, run):
        return sum(store.episode(trial.episode).usage.requests for trial in run.trials())

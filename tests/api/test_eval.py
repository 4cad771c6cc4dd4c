"""`coadapt eval` and `coadapt.evaluate`, on a project whose model knows a fixed set of sums."""

import json
import re
import shutil

import pytest
from scipy.stats import binomtest
from support.endpoint import mock_endpoint
from support.projects import coadapt_command, sums, wordy, write_project, write_scorer

import coadapt
from coadapt.project.rewriting import write_files

ROWS = [row | {"id": f"t{n}"} for n, row in enumerate(sums(100), 10)]
PRICES = "usd_per_million_input = 2.0\nusd_per_million_output = 10.0"


def knows(name, n):
    """The model `mock` is wrong on every multiple of 4, `other` on those of 5, and `poor` on nearly all."""
    return {"mock": n % 4 != 0, "other": n % 5 != 0, "poor": n % 20 == 1}[name]


def respond(body):
    first, second = map(int, re.findall(r"\d+", body["messages"][-1]["content"]))
    return str(first + second if knows(body["model"], first) else 0)


@pytest.fixture
def endpoint():
    with mock_endpoint(respond) as endpoint:
        yield endpoint


@pytest.fixture
def folder(tmp_path, endpoint):
    return write_project(tmp_path / "new", endpoint.url, ROWS, model=PRICES)


def copy_with(folder, model):
    copy = shutil.copytree(folder, folder.with_name(model), ignore=shutil.ignore_patterns(".coadapt"))
    (copy / "coadapt.toml").write_text((folder / "coadapt.toml").read_text().replace("mock", model))
    return copy


def numbers(folder, split):
    return {int(task.id[1:]) for task in getattr(coadapt.Project.read(folder).splits(), split)}


def asked(endpoint):
    return [int(re.search(r"\d+", body["messages"][-1]["content"])[0]) for body in endpoint.requests]


def test_it_scores_the_validation_tasks_with_their_interval_and_their_cost(folder, endpoint):
    done = coadapt_command("eval", folder, "--json")

    found, tasks = json.loads(done.stdout), numbers(folder, "validation")
    right = sum(knows("mock", n) for n in tasks)
    usd = (2 * endpoint.prompt_tokens + 10 * endpoint.reply_tokens) / 1e6
    assert sorted(asked(endpoint)) == sorted(tasks)
    assert (done.returncode, found["tasks"], found["score"]) == (0, 20, right / 20)
    assert found["interval"] == pytest.approx(list(binomtest(right, 20).proportion_ci()), abs=1e-4)
    assert (found["model_calls"], found["usd"]) == (20, pytest.approx(usd))
    assert found["cost"]["usd"] == pytest.approx(usd / 20)
    assert found["cost"]["tokens"] == (endpoint.prompt_tokens + endpoint.reply_tokens) / 20
    assert 0 < found["cost"]["latency_s"] <= found["cost"]["latency_p95_s"]
    assert not found.keys() & {"verdict", "before", "test_openings"}
    assert "unseal" not in (folder / ".coadapt/kernel/log.jsonl").read_text()


def test_stored_episodes_are_reused_unless_fresh_ones_are_asked_for(folder, endpoint):
    calls = [
        (found := coadapt.evaluate(folder, **options)).model_calls
        for options in ({}, {}, {"repeats": 3}, {"fresh": True})
    ]

    assert (calls, len(endpoint.requests), found.reused) == ([20, 0, 40, 20], 80, 0)


def test_repeats_are_averaged_within_a_task_and_do_not_count_as_more_tasks(tmp_path):
    seen = set()

    def right_only_once(text, files):
        return "no" if text in seen else seen.add(text) or "yes"

    rows = [{"input": f"Question {n}?", "reference": "yes"} for n in range(50)]
    found = coadapt.evaluate(coadapt.Project(rows, agent=right_only_once, folder=tmp_path), repeats=4)

    assert (found.tasks, found.episodes, set(found.scores.values())) == (10, 40, {0.25})


@pytest.mark.parametrize("how", ["another model", "another project"])
def test_a_comparison_lists_the_tasks_fixed_and_broken(folder, how):
    if how == "another model":
        found = coadapt.evaluate(folder, model="other", against="project", split="train")
    else:
        found = coadapt.evaluate(copy_with(folder, "other"), against=folder, split="train")

    tasks = numbers(folder, "train")
    fixed = {f"t{n}" for n in tasks if n % 4 == 0 and n % 5}
    broken = {f"t{n}" for n in tasks if n % 5 == 0 and n % 4}
    assert fixed and broken and (set(found.fixed), set(found.broken)) == (fixed, broken)
    assert found.before == pytest.approx(sum(n % 4 != 0 for n in tasks) / 50)
    assert found.gain == pytest.approx((len(fixed) - len(broken)) / 50) == found.after - found.before
    assert found.verdict == "no_evidence" and found.interval[0] < found.gain < found.interval[1]
    assert found.inputs == {f"t{n}": f"What is {n} + {n + 1}?" for n in tasks}


def test_both_projects_run_on_the_first_ones_tasks(folder, endpoint):
    other = copy_with(folder, "other")
    (other / "tasks.jsonl").write_text("".join(json.dumps(row) + "\n" for row in sums(300)[200:]))

    coadapt.evaluate(folder, against=other)

    assert sorted(asked(endpoint)) == sorted(2 * list(numbers(folder, "validation")))


@pytest.mark.parametrize(
    ("agent", "baseline", "verdict", "codes"),
    [
        ("poor", "mock", "worse", [1, 1]),
        ("other", "mock", "no_evidence", [0, 1]),
        ("mock", "poor", "improved", [0, 0]),
    ],
)
def test_fail_on_exits_with_1_on_that_verdict_or_a_worse_one(folder, agent, baseline, verdict, codes):
    command = ["eval", copy_with(folder, agent), "--against", copy_with(folder, baseline), "--fail-on"]

    done = [coadapt_command(*command, gate) for gate in ("worse", "no_evidence")]

    assert [each.returncode for each in done] == codes
    assert f"\n{verdict}: the change is" in done[0].stdout
    assert re.search(r"(?m)^(Fixed|Broken) \(\d+\):\n  t(\d+)  What is \2 \+", done[0].stdout)
    assert re.search(r"An episode of the baseline: 1 model calls?, .*\$.*Latency", done[0].stdout)


def test_a_baseline_that_never_reaches_its_model_passes_no_gate(folder):
    old = copy_with(folder, "mock")
    write_files(old / "harness", coadapt.Project.read(old).harness().files | {"agent.py": "1 / 0\n"})

    done = coadapt_command("eval", folder, "--against", old, "--fail-on", "no_evidence")

    assert done.returncode == 1 and "\ninvalid: " in done.stdout
    assert "20 of the baseline's 20 episodes stopped early" in done.stdout


def test_it_says_when_its_tasks_are_in_the_other_projects_test(folder):
    other = copy_with(folder, "other")
    (other / "coadapt.toml").write_text("seed = 5\n" + (other / "coadapt.toml").read_text())
    shared = numbers(folder, "validation") & numbers(other, "test")

    [note] = coadapt.evaluate(folder, against=other).notes

    assert note.startswith(f"{len(shared)} of these tasks are in the other project's sealed test")


def test_a_file_of_tasks_is_used_less_those_of_the_sealed_test(folder, endpoint, tmp_path):
    (tmp_path / "more.jsonl").write_text("".join(json.dumps(row) + "\n" for row in sums(110)))

    found = coadapt.evaluate(folder, tasks=tmp_path / "more.jsonl")

    assert set(asked(endpoint)) == set(range(10, 120)) - numbers(folder, "test")
    assert (found.split, found.tasks) == ("given", 80)
    assert "30 of the given tasks are in the sealed test" in found.notes[0]


def test_the_test_split_counts_as_an_opening(folder):
    first = coadapt.evaluate(folder, split="test")
    result = coadapt.evolve(folder)

    assert (first.tasks, first.test_openings, first.inputs, result.test_openings) == (30, 1, {}, 2)
    assert coadapt_command("kernel", "verify", folder).returncode == 0


def test_after_a_run_it_uses_the_winner_and_leaves_the_run_in_use(tmp_path):
    write_scorer(tmp_path, "return episode.answer == task.reference")
    with mock_endpoint(wordy) as endpoint:
        result = coadapt.evolve(write_project(tmp_path, endpoint.url, top='scorer = "score.py:score"'))
        found = coadapt.evaluate(tmp_path, against="start")
        start = coadapt.evaluate(tmp_path, agent=found.against[:8])
        with (tmp_path / "coadapt.toml").open("a") as settings:
            settings.write("[limits]\nmodel_calls = 3\n")
        later = coadapt.evaluate(tmp_path, agent="project", against="start")

    assert (found.agent, found.before, found.after, start.score) == (result.winner, 0, 1, 0)
    assert ["flatter" in note for note in found.notes] == [True]
    assert later.notes[0].startswith("Changed since the run: limits.")
    assert [(run.in_use, run.agent) for run in coadapt.runs(tmp_path)] == [(True, result.winner)]


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        (["--fail-on", "worse"], "--against"),
        (["--fail-on", "bad", "--against", "start"], "--fail-on"),
        (["--against", "nowhere"], "`against` is 'nowhere'"),
        (["--split", "dev"], "--split"),
        (["--split", "train", "--tasks", "tasks.jsonl"], "`split` or `tasks`"),
        (["--tasks", "absent.csv"], "absent.csv"),
        (["--tasks", "bad.jsonl"], "bad.jsonl, line 2"),
        (["--repeats", "0"], "repeats"),
        (["--model", " "], "`model`"),
        (["--agent", "abc123"], "abc123"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_exits_with_2_and_names_the_argument_or_the_row(folder, endpoint, arguments, named):
    (folder / "bad.jsonl").write_text('{"question": "What is 1 + 2?", "answer": "3"}\n{"answer": "4"}\n')

    done = coadapt_command("eval", *arguments, cwd=folder)

    assert (done.returncode, done.stdout, endpoint.requests) == (2, "", [])
    assert named in done.stderr and "Traceback" not in done.stderr

"""A `Project` that is made in Python, with plain functions as its agent, scorer and proposer."""

import asyncio
import json
import re
import signal
import threading
import time

import datasets
import openai
import pandas as pd
import pytest
from support.endpoint import mock_endpoint
from support.projects import outcome, sums, wordy

import coadapt

ROWS = [{"id": f"t{n}", "input": f"word {n}", "reference": f"WORD {n}"} for n in range(40)]
BETTER = {"prompt.md": "Use upper case."}


def answer(text, files):
    return text.upper() if "upper" in files["prompt.md"] else text


def score(task, episode):
    return episode.answer == task.reference


def project(tasks=ROWS, **changes):
    arguments = {
        "scorer": score,
        "agent": answer,
        "editable": {"prompt.md": "Repeat it."},
        "proposer": lambda request: BETTER,
        "budget": {"episodes": 80},
    }
    return coadapt.Project(tasks, **arguments | changes)


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_functions_are_improved_and_only_the_store_is_written(tmp_path):
    result = coadapt.evolve(project())

    assert (result.verdict, result.before, result.after, result.test_tasks) == ("improved", 0, 1, 12)
    assert (result.files, result.mediation) == (BETTER, "observed")
    assert [path.name for path in tmp_path.iterdir()] == [".coadapt"]
    assert "+Use upper case." in coadapt.diff()


def test_runs_are_stored_under_the_folder_that_is_given(tmp_path):
    coadapt.evolve(project(), folder="runs/first")

    assert [path.name for path in tmp_path.iterdir()] == ["runs"]
    assert coadapt.status("runs/first").result.verdict == "improved"


@pytest.mark.parametrize(
    "convert",
    [pd.DataFrame, datasets.Dataset.from_list, iter, lambda rows: [coadapt.Task(**row) for row in rows]],
    ids=["DataFrame", "Dataset", "iterator", "Tasks"],
)
def test_every_kind_of_table_gives_the_tasks_that_a_list_of_dicts_does(convert):
    assert project(convert(ROWS)).splits() == project(ROWS).splits()


def test_a_dataframes_gaps_and_numpy_values_read_as_they_would_from_a_file(tmp_path):
    frame = pd.DataFrame({"question": [f"{n} + 1?" for n in range(30)], "answer": range(1, 31)})
    frame["level"] = [None if n % 2 else "easy" for n in range(30)]
    frame.to_json("tasks.jsonl", orient="records", lines=True)

    assert project(frame).splits().tasks == project(tmp_path / "tasks.jsonl").splits().tasks


def test_a_dataframes_dates_and_whole_numbers_keep_the_form_that_an_answer_has():
    frame = pd.DataFrame({"input": ["a", "b"], "reference": pd.to_datetime(["2024-01-30", "2024-02-01"])})
    frame["seats"] = [2, None]

    first, _ = project(frame).tasks["all"]

    assert (first.reference, json.dumps(first.extra)) == ("2024-01-30", '{"seats": 2}')


@pytest.mark.parametrize("form", [bool, str])
def test_a_true_or_false_column_may_be_answered_as_python_writes_it(form):
    frame = pd.DataFrame({"input": [f"Is {n} odd" for n in range(40)], "reference": [False, True] * 20})
    given = project(frame, scorer="exact", agent=lambda text, files: form(int(text.split()[1]) % 2 == 1))

    assert coadapt.evaluate(given).score == 1


def test_a_datasets_class_labels_are_read_by_name_and_a_missing_one_is_refused():
    features = datasets.Features(
        text=datasets.Value("string"), label=datasets.ClassLabel(names=["ham", "spam"])
    )

    def evaluate(labels):
        rows = {"text": [f"Mail {n} is {['ham', 'spam'][n % 2]}" for n in range(40)], "label": labels}
        tasks = datasets.Dataset.from_dict(rows, features)
        return coadapt.evaluate(project(tasks, scorer="choice", agent=lambda text, files: text.split()[-1]))

    assert evaluate([0, 1] * 20).score == 1
    with pytest.raises(coadapt.BadInput, match="Mail 39 is spam"):
        evaluate([0, 1] * 19 + [0, -1])


def test_a_dict_of_splits_is_kept_as_it_is():
    parts = {"train": ROWS[:20], "validation": ROWS[20:30], "test": ROWS[30:]}
    given = datasets.DatasetDict({name: datasets.Dataset.from_list(rows) for name, rows in parts.items()})

    splits = project(given).splits()

    for name, rows in parts.items():
        assert {task.id for task in getattr(splits, name)} == {row["id"] for row in rows}


def test_the_proposer_sees_the_files_and_scored_training_episodes_alone():
    requests = []
    given = project(proposer=lambda request: requests.append(request) or BETTER)

    coadapt.evolve(given)

    first, training = requests[0], {task.id for task in given.splits().train}
    assert first.files == {"prompt.md": "Repeat it."}
    assert first.examples and all((e.answer, e.value) == (task.input, 0) for task, e in first.examples)
    quoted = {f"t{n}" for request in requests for n in re.findall(r"(?i)word (\d+)", request)}
    assert quoted and quoted | {task.id for each in requests for task, _ in each.examples} <= training


def test_a_proposer_may_hand_its_request_to_a_model_and_return_the_reply():
    reply = '<summary>Case.</summary>\n<file path="files/prompt.md">\nUse upper case.\n</file>'

    assert (
        coadapt.evolve(project(proposer=lambda request: reply)).files["prompt.md"].strip()
        == "Use upper case."
    )


async def test_async_functions_work_inside_a_running_event_loop():
    async def agent(text, files):
        await asyncio.sleep(0)
        return answer(text, files)

    async def scorer(task, episode):
        return coadapt.Score(value=score(task, episode), feedback="Case matters.")

    async def proposer(request):
        return BETTER if "Case matters." in request else None

    assert coadapt.evolve(project(agent=agent, scorer=scorer, proposer=proposer)).files == BETTER


def test_one_async_client_serves_call_after_call():
    with mock_endpoint(lambda body: body["messages"][0]["content"].upper()) as endpoint:
        client = openai.AsyncOpenAI(base_url=endpoint.url, api_key="a-test-key", max_retries=0)

        async def agent(text, files):
            reply = await client.chat.completions.create(
                model="m", messages=[{"role": "user", "content": text}]
            )
            return reply.choices[0].message.content

        scores = [coadapt.evaluate(project(agent=agent), fresh=True).score for _ in range(2)]

    assert (scores, len(endpoint.requests)) == ([1, 1], 16)


@pytest.mark.parametrize("concurrency", [1, 4])
def test_no_more_calls_are_under_way_than_concurrency_allows(concurrency):
    turns, together = threading.Semaphore(concurrency), threading.Barrier(concurrency, timeout=30)

    def agent(text, files):
        assert turns.acquire(blocking=False)
        together.wait()
        turns.release()
        return text.upper()

    assert coadapt.evaluate(project(agent=agent, concurrency=concurrency)).score == 1


def test_a_finished_run_is_returned_without_a_call_though_the_agent_counts_its_calls():
    calls = []
    given = project(agent=lambda text, files: calls.append(text) or answer(text, files))
    first, made = coadapt.evolve(given), len(calls)

    again = coadapt.evolve(given)

    assert (again, again.files, len(calls), len(coadapt.runs())) == (first, BETTER, made, 1)


@pytest.mark.parametrize("in_a_loop", [False, True])
def test_an_interrupted_run_resumes_to_the_result_of_a_whole_one(in_a_loop):
    calls = []

    def agent(text, files):
        calls.append(text)
        if len(calls) == 25:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            time.sleep(0.5)
        return answer(text, files)

    async def cell():
        return coadapt.evolve(project(agent=agent, concurrency=1))

    loop = asyncio.new_event_loop()
    with pytest.raises(KeyboardInterrupt):
        loop.run_until_complete(cell()) if in_a_loop else coadapt.evolve(project(agent=agent, concurrency=1))
    loop.close()
    resumed = coadapt.evolve(project(agent=agent, concurrency=1))

    assert outcome(resumed) == outcome(coadapt.evolve(project(), folder="whole"))
    assert len(coadapt.runs()) == 1
    assert len(calls) < resumed.episodes + 10


def test_an_edited_agent_starts_a_new_run_and_the_old_one_stays_its_own():
    coadapt.evolve(project())
    stubborn = project(agent=lambda text, files: text)

    assert coadapt.evolve(stubborn).after == 0
    assert (coadapt.evaluate(project()).score, coadapt.evaluate(stubborn).score) == (1, 0)


def test_a_crash_on_some_tasks_is_the_agents_zero_and_is_reported():
    def agent(text, files):
        return text.upper() if int(text.split()[1]) % 2 else {}["missing"]

    found = coadapt.evaluate(project(agent=agent), split="train")

    assert found.scores == {name: int(name[1:]) % 2 for name in found.scores}
    assert "KeyError: 'missing'" in found.notes[-1]


def test_a_crash_on_every_task_is_bad_input_and_is_not_stored(tmp_path):
    def agent(text, files):
        return (tmp_path / "late").read_text() + text.upper()

    with pytest.raises(coadapt.BadInput, match=r"`agent` failed on every task.*FileNotFoundError"):
        coadapt.evaluate(project(agent=agent))
    (tmp_path / "late").touch()

    assert coadapt.evaluate(project(agent=agent)).score == 1


@pytest.mark.parametrize("status", [401, 429, 503])
def test_a_providers_failure_stops_the_work_and_is_never_the_agents_zero(status):
    replies = iter(["up"] * 3 + [status])

    with mock_endpoint(lambda body: next(replies, "up")) as endpoint:
        client = openai.OpenAI(base_url=endpoint.url, api_key="a-test-key", max_retries=0)

        def agent(text, files):
            client.chat.completions.create(model="m", messages=[])
            return text.upper()

        with pytest.raises(coadapt.RunFailed, match="could not reach its model"):
            coadapt.evaluate(project(agent=agent, concurrency=1))
        found = coadapt.evaluate(project(agent=agent, concurrency=1))

    assert (found.score, found.reused) == (1, 3)


@pytest.mark.parametrize("wrapping", ["context", "group"])
def test_a_network_error_is_found_inside_the_agents_own_error(wrapping):
    def agent(text, files):
        try:
            raise ConnectionError("refused")
        except ConnectionError as error:
            if wrapping == "context":
                raise RuntimeError("The call failed.") from None
            inner = error
        raise ExceptionGroup("several", [inner])

    with pytest.raises(coadapt.RunFailed, match="could not reach its model"):
        coadapt.evaluate(project(agent=agent))


def test_keys_that_a_function_holds_are_neither_stored_nor_shown_to_the_proposer(tmp_path):
    api_key, requests = "9f8e7d6c5b4a39281706f5e4d3c2b1a0", []

    def agent(text, files):
        if text.endswith(("1", "2", "3")):
            raise ValueError(f"No reply to ?key={api_key} with sk-proj-0123456789abcdefghij")
        return answer(text, files)

    coadapt.evolve(project(agent=agent, proposer=lambda request: requests.append(request) or BETTER))

    kept = "".join([*requests, *coadapt.episodes(), (tmp_path / ".coadapt/report.html").read_text()])
    assert "?key=[credential] with" in requests[0]
    assert api_key not in kept and "0123456789abcdefghij" not in kept


def test_a_proposer_whose_every_edit_is_rejected_is_named_in_the_notes():
    result = coadapt.evolve(project(proposer=lambda request: "Use upper case."))

    assert any("Every proposed edit was rejected" in note and "Malformed" in note for note in result.notes)


def test_an_answer_that_is_not_text_is_scored_as_its_json():
    rows = [{"input": f"Spell {n}.", "reference": {"n": n}} for n in range(30)]
    given = project(
        rows,
        agent=lambda text, files: {"n": int(text[6:-1])},
        scorer=lambda task, episode: json.loads(episode.answer) == task.reference,
    )

    assert coadapt.evaluate(given).score == 1


def test_without_an_agent_our_own_harness_runs_the_model_under_a_function_scorer():
    with mock_endpoint(wordy) as endpoint:
        given = coadapt.Project(
            sums(),
            scorer=lambda task, episode: episode.answer == task.reference,
            model={"name": "mock", "url": endpoint.url},
            budget={"episodes": 60},
        )
        result = coadapt.evolve(given)

    assert (result.verdict, result.after, result.mediation) == ("improved", 1, "mediated")
    assert "Answer:" in "".join(result.files.values())


def test_what_a_notebook_shows_of_a_result_is_escaped():
    shown = coadapt.evolve(project(proposer=lambda request: {"prompt.md": "<b>upper</b>"}))._repr_html_()

    assert "improved on 12 sealed test tasks" in shown
    assert "&lt;b&gt;upper&lt;/b&gt;" in shown


@pytest.mark.parametrize(
    ("changes", "named"),
    [
        ({"tasks": None}, "no `tasks`, and no traffic"),
        ({"tasks": []}, "`tasks` has no rows"),
        ({"tasks": [*ROWS[:7], "a text"]}, "tasks[7] is 'a text'"),
        ({"tasks": [*ROWS[:7], {"id": "x", "reference": "A"}]}, "tasks[7]"),
        ({"tasks": [*ROWS[:7], {"id": "x", "input": object(), "reference": "A"}]}, "tasks[7]"),
        ({"tasks": {"train": ROWS, "test": [ROWS[0], 3]}}, "tasks['test'][1] is 3"),
        ({"tasks": {"input": ["a"], "reference": ["A"]}}, "`tasks` has the keys ['input', 'reference']"),
        ({"tasks": pd.DataFrame([[1, 2]], columns=["a", "a"])}, "two columns named 'a'"),
        ({"tasks": ROWS[:5]}, "20"),
        ({"tasks": "absent.csv"}, "absent.csv"),
        ({"agent": lambda text: text}, "`agent` must be a function of the form agent(input, files)"),
        ({"agent": lambda text, files: iter(text)}, "It returned a stream"),
        ({"tasks": [{"a": f"x {n}", "b": "y", "c": "z"} for n in range(30)]}, "give columns={'input':"),
        ({"agent": "agent.py"}, "`agent` is 'agent.py'"),
        ({"agent": None}, "Give a function as `agent`, or a `model`"),
        ({"scorer": lambda answer: 1}, "`scorer` must be a function of the form scorer(task, episode)"),
        ({"scorer": "exakt"}, "exakt"),
        ({"scorer": 3}, "scorer"),
        ({"scorer": "judge"}, "judge"),
        ({"proposer": "a-model"}, "`proposer` is 'a-model'"),
        ({"proposer": None}, "proposer"),
        ({"proposer": lambda request: ["text"]}, "`proposer` returned ['text']"),
        ({"proposer": lambda request: {"promt.md": "x"}}, "'promt.md', which is not editable"),
        ({"proposer": lambda request: {"prompt.md": 3}}, "`proposer` returned 3 for 'prompt.md'"),
        ({"editable": ["prompt.md"]}, "`editable` is ['prompt.md']"),
        ({"editable": {"prompt.md": 3}}, "`editable` has 3 under 'prompt.md'"),
        ({"editable": {"../prompt.md": "x"}}, "`editable`"),
        ({"editable": None}, "`editable`"),
        ({"budget": 400}, "budget"),
        ({"budget": {"episodes": -1}}, "`budget`: -1 episodes"),
        ({"budgett": {}}, "budgett"),
        ({"tools": "tools.py"}, "Remove `tools`"),
        ({"search": {"proposers": [{"use": "revise", "form": "prompt"}]}}, "Leave out `form`"),
        ({"concurrency": 0}, "`concurrency`"),
        ({"folder": 3}, "`folder` is 3"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_names_the_argument_or_the_row(changes, named):
    with pytest.raises(coadapt.BadInput, match=re.escape(named)):
        coadapt.evolve(project(**changes))


@pytest.mark.parametrize(
    ("role", "said"), [("scorer", "The scorer failed"), ("proposer", "`proposer` failed")], ids=str
)
def test_an_error_in_the_scorer_or_the_proposer_stops_the_run_and_names_its_line(role, said):
    with pytest.raises(coadapt.RunFailed, match=rf"{said}.*ZeroDivisionError.*test_in_memory\.py, line"):
        coadapt.evolve(project(**{role: lambda *_: 1 / 0}))

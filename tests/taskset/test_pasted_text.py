"""Text that went through a word processor, a web page or a chat on its way into a file."""

import json

import pytest

from coadapt.core.episode import Episode
from coadapt.core.errors import BadInput
from coadapt.core.task import Task
from coadapt.project.settings import read_settings
from coadapt.taskset import read_tasks, split_tasks
from coadapt.taskset.scorers.text import Contains, Exact

PASTED, TYPED = "It\u2019s \u201cdue\u201d at 5\u00a0pm", 'It\'s "due" at 5 pm'


@pytest.mark.parametrize("rule", [Exact(), Contains()])
@pytest.mark.parametrize(
    ("reference", "answer", "value"), [(PASTED, TYPED, 1), (TYPED, PASTED, 1), (PASTED, "Its due at 5 pm", 0)]
)
def test_curly_quotes_and_no_break_spaces_cost_no_score(rule, reference, answer, value):
    episode = Episode(id="e", candidate="c", task="t", seed=0, mediation="mediated", answer=answer)

    assert rule(Task(id="t", input="When?", reference=reference), episode).value == value


def test_a_pasted_copy_of_a_task_cannot_reach_another_split():
    inputs = [PASTED, TYPED, *(f"Question {n}" for n in range(20))]
    tasks = [Task(id=str(n), input=text, reference="yes") for n, text in enumerate(inputs)]

    assert len(split_tasks(tasks, seed=0).tasks) == 21


def test_the_padding_of_a_fixed_width_export_is_dropped_from_json_too(tmp_path):
    (path := tmp_path / "tasks.jsonl").write_text(json.dumps({"input": "2 + 2\0\0", "reference": "4 \0"}))

    assert [(task.input, task.reference) for task in read_tasks(path)] == [("2 + 2", "4")]


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ('```toml\ntasks = "t.csv"\n```', "line 1.*Remove the lines of ```"),
        ('seed = 1\ntasks =\u00a0"t.csv"', "line 2.*no-break"),
        ("tasks = \u201ct.csv\u201d", "line 1.*straight quotes"),
        ('tasks = ["t.csv"', "end of document"),
    ],
)
def test_a_pasted_project_file_is_refused_with_its_cause(tmp_path, text, advice):
    (tmp_path / "coadapt.toml").write_text(text, encoding="utf-8")

    with pytest.raises(BadInput, match=advice):
        read_settings(tmp_path)

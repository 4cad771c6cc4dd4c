"""The guide to `coadapt eval`: its commands, its workflow and its Python."""

import re
import shlex

import pytest
import yaml
from support.endpoint import mock_endpoint
from support.manual import DOCS, blocks
from support.projects import coadapt_command, sums, wordy, write_project, write_scorer

import coadapt
from coadapt.project.rewriting import write_files

PAGE = DOCS / "guides" / "evaluate.md"


def run(line, folder):
    return coadapt_command(*shlex.split(line, comments=True)[1:], cwd=folder)


def strict_project(folder, url):
    write_project(folder, url, top='scorer = "score.py:score"')
    write_scorer(folder, "return episode.answer == task.reference")
    return folder


def test_its_commands_and_its_python_run(tmp_path, monkeypatch, capsys):
    with mock_endpoint(wordy) as endpoint:
        strict_project(tmp_path / "main", endpoint.url)
        coadapt.evolve(folder := strict_project(tmp_path / "mine", endpoint.url))
        done = [run(line, folder) for block in blocks(PAGE, "sh") for line in block.text.splitlines()]
        monkeypatch.chdir(folder)
        exec(blocks(PAGE, "python")[0].text, {})

    assert [each.returncode for each in done] == [0] * 4
    assert [re.findall(r"(?m)^(\w+): the change", each.stdout) for each in done] == [
        [],
        ["improved"],
        ["improved"],
        ["no_evidence"],
    ]
    assert capsys.readouterr().out.startswith("improved 1.0")


@pytest.mark.parametrize(("broken", "code"), [(5, 0), (6, 1)])
def test_the_workflow_fails_once_six_of_twenty_tasks_break(tmp_path, broken, code):
    command = yaml.safe_load(blocks(PAGE, "yaml")[0].text)["jobs"]["eval"]["steps"][-1]["run"]
    answers = {row["question"]: row["answer"] for row in sums(100)}

    def respond(body):
        question = body["messages"][-1]["content"]
        return "0" if "Guess." in body["messages"][0]["content"] and question in lost else answers[question]

    with mock_endpoint(respond) as endpoint:
        for name in ("old", "new"):
            project = coadapt.Project.read(write_project(tmp_path / name, endpoint.url, sums(100)))
        write_files(tmp_path / "new" / "harness", project.harness().files | {"prompt.md": "Guess."})
        lost = [task.input for task in project.splits().validation[:broken]]
        done = run(command, tmp_path)

    assert done.returncode == code
    assert f"Broken ({broken}):" in done.stdout

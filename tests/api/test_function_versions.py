"""Editing anything that a function depends on changes its version, and nothing else does."""

import os
import subprocess
import sys

import pytest

from coadapt.project.function_versions import FunctionVersions

CELL = """
import functools, os
import openai

MODEL, LABELS, UNUSED = "small", {"b", "a", "c"}, 1
client = openai.OpenAI(base_url="http://127.0.0.1:9/v1", api_key="first-key-of-sixteen-letters")
calls = []

class Parser:
    def __init__(self, marker):
        self.marker = marker

    def parse(self, text):
        return text.partition(self.marker)[2]

parser = Parser("Answer:")

@functools.cache
def tidy(text):
    return text.strip()

def make(retries):
    def agent(text, files, temperature=0.5):
        calls.append(text)
        with open("facts.txt") as facts:
            return tidy(parser.parse(f"{client}{MODEL}{LABELS}{retries}{facts.read()}{os.getenv('STYLE')}"))
    return agent

agent = make(2)
"""


@pytest.fixture(autouse=True)
def _beside_its_data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "facts.txt").write_text("Old facts.")


def agent_of(cell):
    exec(compile(cell, "<cell>", "exec"), names := {"__name__": "__main__"})
    return names["agent"]


def version(function, store):
    return FunctionVersions({"agent": function}, store).versions["agent"]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ('"small"', '"large"'),
        ('"c"}', '"d"}'),
        ("1:9/", "1:10/"),
        ("[2]", "[0]"),
        ('"Answer:"', '"Result:"'),
        ("text.strip()", "text.lower()"),
        ("make(2)", "make(3)"),
        ("0.5", "0.7"),
        ("{retries}{", "{retries} {"),
    ],
)
def test_an_edit_to_what_it_uses_changes_the_version(old, new, tmp_path):
    assert version(agent_of(CELL), tmp_path) != version(agent_of(CELL.replace(old, new)), tmp_path)


@pytest.mark.parametrize(
    ("old", "new"),
    [('"c"}, 1', '"c"}, 2'), ("first-key", "other-key"), ("def make", "# A comment.\n\n\ndef make")],
)
def test_an_edit_to_anything_else_does_not(old, new, tmp_path):
    assert old in CELL
    assert version(agent_of(CELL), tmp_path) == version(agent_of(CELL.replace(old, new)), tmp_path)


def test_a_variable_that_it_reads_from_the_environment_changes_the_version(tmp_path, monkeypatch):
    before = version(agent_of(CELL), tmp_path)
    monkeypatch.setenv("STYLE", "formal")

    assert version(agent_of(CELL), tmp_path) != before


def test_the_version_is_the_same_in_another_process():
    script = CELL + "from coadapt.project.functions import Dependencies\nprint(Dependencies(agent).hashes)"
    printed = {
        subprocess.check_output([sys.executable, "-c", script], env=os.environ | {"PYTHONHASHSEED": seed})
        for seed in "12"
    }

    assert len(printed) == 1


def test_what_it_changes_itself_during_a_run_does_not_count_and_later_edits_do(tmp_path):
    agent = agent_of(CELL)
    during = FunctionVersions({"agent": agent}, tmp_path)
    with during.running():
        agent("a question", {})

    assert version(agent, tmp_path) == version(agent_of(CELL), tmp_path) == during.versions["agent"]
    agent.__globals__["MODEL"] = "large"
    assert version(agent, tmp_path) != during.versions["agent"]


def test_no_name_or_value_is_stored(tmp_path):
    agent = agent_of(CELL)
    with FunctionVersions({"agent": agent}, tmp_path).running():
        agent("a private question", {})

    stored = (tmp_path / "functions.json").read_text()
    assert not any(word in stored for word in ("private", "calls", "first-key"))

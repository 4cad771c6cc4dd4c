"""Editing anything that a function depends on changes its version, and nothing else does."""

import os
import subprocess
import sys

import pytest

from coadapt.project.function_versions import FunctionVersions

CELL = """
import collections, configparser, datetime, functools, os, re, typing
import datasets, openai, pandas, pydantic

MODEL, LABELS, UNUSED = "small", {"b", "a", "c"}, 1
client = openai.OpenAI(base_url="http://127.0.0.1:9/v1", api_key="first-key-0123456789")
chat = openai.OpenAI(base_url="http://127.0.0.1:9/chat", api_key="other").chat.completions
calls = []
ini = configparser.ConfigParser()
ini.read_string("[model]\\nsize = tiny")
DATA = [
    re.compile("a+"),
    datetime.date(2020, 1, 2),
    collections.deque(["queued"]),
    pandas.DataFrame({"price": [1]}, index=["apple"]),
    datasets.Dataset.from_dict({"text": ["stored"]}),
    {"known": "yes"}.get,
    [*range(100), "last"],
]

class Step(pydantic.BaseModel):
    why: str = pydantic.Field(description="Be brief.")

class Reply(pydantic.BaseModel):
    "Route it."
    queue: typing.Literal["cards", "loans"] = "cards"
    steps: list[Step]

class Parser:
    _LIMIT = 80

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
        chat, ini, DATA, Reply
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
        ("9/chat", "9/other"),
        ("tiny", "huge"),
        ("a+", "b+"),
        ("2020", "2021"),
        ("queued", "waiting"),
        ("apple", "pear"),
        ("stored", "changed"),
        ('"yes"', '"no"'),
        ("last", "final"),
        ("Be brief.", "Be thorough."),
        ("Route it.", "Answer it."),
        ('"loans"', '"debts"'),
        ('= "cards"', '= "loans"'),
        ("80", "90"),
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


@pytest.mark.parametrize(
    ("name", "counts"),
    [("STYLE", True), ("OPENAI_BASE_URL", True), ("OPENAI_API_KEY", False), ("OTHER", False)],
)
def test_the_environment_counts_where_it_or_its_library_reads_it(name, counts, tmp_path, monkeypatch):
    cell = CELL.replace("chat, ini,", "openai, chat, ini,")
    before = version(agent_of(cell), tmp_path)
    monkeypatch.setenv(name, "a-new-value")

    assert (version(agent_of(cell), tmp_path) != before) == counts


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


class Bot:
    """Keeps its chat, counts its calls, and falls back to another model."""

    def __init__(self, system="Be kind.", model="first", examples=()):
        self.messages, self.model, self.calls = [system, *examples], model, 0

    def __call__(self, text, files):
        self.messages.append(text)
        self.model, self.calls = "fallback", self.calls + 1


@pytest.mark.parametrize("calls", [3, 100])
def test_state_may_go_on_growing_and_an_edit_to_it_is_still_seen(calls, tmp_path):
    start = version(bot := Bot(), tmp_path)
    for _ in range(2):
        with FunctionVersions({"agent": bot}, tmp_path).running():
            for number in range(calls):
                bot(f"Question {number}", {})
        bot("One that was still under way, or asked by hand.", {})

    assert version(bot, tmp_path) == version(Bot(), tmp_path) == start
    bot.messages[0] = "Be brief."
    edited = [bot, Bot(system="Be brief."), Bot(model="second"), Bot(examples=["An example."])]
    assert len({start, *(version(each, tmp_path) for each in edited)}) == 5


def test_no_name_or_value_is_stored(tmp_path):
    agent = agent_of(CELL)
    with FunctionVersions({"agent": agent}, tmp_path).running():
        agent("a private question", {})

    stored = (tmp_path / "functions.json").read_text()
    assert not any(word in stored for word in ("private", "calls", "first-key"))

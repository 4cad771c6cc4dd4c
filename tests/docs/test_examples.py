"""What the docs show can be copied as it is."""

import re
import shutil
import string
import tomllib

import peft
import pytest
import transformers
import typer
from support.manual import PAGES, ROOT, examples
from support.samples import CURRENT, unpack

import coadapt
from coadapt.cli.main import app
from coadapt.core import method
from coadapt.loop import recipe as search
from coadapt.project.settings import Settings, read_settings
from coadapt.training import recipe as training

REFERENCE = ROOT / "docs" / "reference.md"
PARTS = "\n".join(
    text
    for page in PAGES
    for language, text in examples(page)
    if language == "python" and re.search(r"from coadapt\.\S+\.slots import", text)
)
TOML = [
    pytest.param(text, id=f"{page.name}-{number}")
    for page in PAGES
    for number, (language, text) in enumerate(examples(page))
    if language == "toml"
]


def read_as_project(text, folder):
    """`text`, with the keys that every project needs where it leaves them out."""
    table = tomllib.loads(text)
    needed = {"tasks": 'tasks = "tasks.csv"\n', "model": 'model.name = "a-model"\n'}
    (folder / "coadapt.toml").write_text(
        "".join(line for key, line in needed.items() if key not in table) + text
    )
    for name in re.findall(r'"(\w+\.py):[A-Z]', text):
        (folder / name).write_text(PARTS)
    for name in re.findall(r'"([\w-]+\.(?:jsonl|csv|npz))"', text):
        (folder / name).touch()
    settings = read_settings(folder)
    training.load_recipe(settings.train.method, settings.train.model_extra, folder)
    search.load_recipe(settings.search, folder)
    settings.decoding.check(folder, local=True)
    return settings


@pytest.mark.parametrize("text", TOML)
def test_every_toml_example_is_a_valid_project_file_or_method(text, tmp_path, monkeypatch):
    if found := re.match(r"# src/coadapt/methods/(training/(\S+)\.toml)", text):
        monkeypatch.setattr(method, "CATALOGUE", shutil.copytree(method.CATALOGUE, tmp_path / "methods"))
        (method.CATALOGUE / found[1]).write_text(text)
        text = f'train.method = "{found[2]}"'

    assert read_as_project(text, tmp_path).model_fields_set >= tomllib.loads(text).keys()


def test_each_setting_that_a_new_project_has_as_a_comment_is_valid(tmp_path):
    template = string.Template((ROOT / "src" / "coadapt" / "project" / "template.toml").read_text())
    text = template.substitute(tasks='"t.csv"', scorer='"exact"', tools="", seed=0, model='"m"', url="")

    settings = read_as_project(re.sub(r"(?m)^# (\[\w+\]$|\w+ = )", r"\1", text), tmp_path)

    assert settings.model.server and settings.proposer and settings.agent and settings.decoding.choose


def test_the_references_code_runs_in_a_finished_project(tmp_path, monkeypatch):
    monkeypatch.chdir(unpack(CURRENT, tmp_path)[0])
    coadapt.export(to="OUT")
    names = {"coadapt": coadapt, "peft": peft, "transformers": transformers, "name": "model"}

    for language, text in examples(REFERENCE):
        if language == "python":
            exec(text, names)

    assert any(isinstance(value, peft.PeftModel) for value in names.values())


def test_the_reference_names_every_command_table_and_field_of_the_result():
    named = set(re.findall(r"\w+", " ".join(re.findall(r"`([^`\n]+)`", REFERENCE.read_text()))))
    public = {*typer.main.get_command(app).commands, *Settings.model_fields, *coadapt.Result.model_fields}

    assert public - named == set()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_and_source_file_that_a_page_names_is_there(page):
    prose = re.sub(r"(?ms)^```.*?^```$", "", page.read_text())
    missing = [
        path
        for path in re.findall(r"`((?:src|tests|benchmarks)/[\w./-]+)`", prose)
        if not (ROOT / path).exists()
    ]
    for target, anchor in re.findall(
        r"\]\((?!\w+:)([^)#\s]*)(?:#([^)]+))?\)", re.sub(r"`[^`\n]*`", "", prose)
    ):
        path = page.parent / target if target else page
        if not path.exists() or (anchor and anchor not in anchors(path)):
            missing.append(f"{target}#{anchor}")

    assert missing == []


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", page.read_text())
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}

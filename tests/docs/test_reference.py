"""The generated pages of the reference say what the code says."""

import re

import pytest
from support import warm
from support.manual import DOCS, ROOT, blocks, headings

import coadapt

REFERENCE = DOCS / "reference"
SURFACE = (ROOT / "tests" / "promises" / "surface.txt").read_text()


def read(name):
    return (REFERENCE / name).read_text(encoding="utf-8")


def test_the_committed_pages_are_up_to_date(tmp_path):
    warm.python("-m", "tools.reference", tmp_path, cwd=ROOT).check_returncode()
    written = {path.name: path.read_text(encoding="utf-8") for path in tmp_path.iterdir()}

    assert {path.name for path in REFERENCE.iterdir()} == {*written, "index.md"}
    stale = [name for name, text in written.items() if text != read(name)]
    assert stale == [], "run `make reference`, and commit the result"


def test_every_public_name_and_method_has_a_heading():
    assert {f"`coadapt.{name}`" for name in coadapt.__all__} <= set(headings(read("python.md")))
    assert {f"`{method.id}`" for method in coadapt.methods()} <= set(headings(read("methods.md")))


def test_every_released_option_and_project_key_has_a_row():
    options = set(re.findall(r"(?m)^command coadapt [a-z ]+(--[\w-]+)", SURFACE))
    keys = set(re.findall(r"(?m)^key project\S*\.(\w+)\b(?![.\[])", SURFACE))

    assert {"--ray", "cache_gb"} <= options | keys
    assert options - set(re.findall(r"(?m)^\| (?:`|<code>)(--[\w-]+)", read("commands.md"))) == set()
    assert keys - set(re.findall(r"(?m)^\| `(\w+)`", read("project-file.md"))) == set()


@pytest.mark.parametrize("page", ["project-file.md", "parts.md"])
def test_every_setting_has_a_docstring(page):
    assert re.findall(r"(?m)^\| `(\w+)` .*\|  \|$", read(page)) == []


def test_every_part_has_an_example():
    parts = {heading.replace("`", "") for heading in headings(read("parts.md")) if heading.endswith(")")}

    assert "clip (loss)" in parts
    assert parts - {block.heading for block in blocks(REFERENCE / "parts.md", "toml")} == set()

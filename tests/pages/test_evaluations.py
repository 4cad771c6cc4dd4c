"""Stored evaluations of a real project, alone and side by side."""

import re

import pytest
from support.endpoint import mock_endpoint
from support.projects import sums, write_project
from support.proposing import heeding

import coadapt
from coadapt.pages.site import NotFound, Site, open_site
from coadapt.store.database import read_store
from coadapt.tailor.remedies.blocks import seed_harness


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """Evaluations of an agent that solves the odd sums, and of one that solves all: twice, and on a test."""
    folder = tmp_path_factory.mktemp("evaluated")
    with mock_endpoint(heeding) as model:
        write_project(folder, model.url, sums(60))
        (folder / "harness").mkdir()
        for path, text in seed_harness().files.items():
            (folder / "harness" / path).write_text(text)
        found = []
        for prompt, split in [
            ("odd", "train"),
            ("odd even", "train"),
            ("odd even", "train"),
            ("odd even", "test"),
        ]:
            (folder / "harness" / "prompt.md").write_text(prompt)
            found.append(coadapt.evaluate(folder, split=split))
    with read_store(folder / ".coadapt") as store:
        ids = {(one.result.agent, one.result.split): one.id for one in store.evaluations()}
    return folder, found, [ids[one.agent, one.split] for one in found]


def page(folder, draw, **query):
    with open_site(folder / ".coadapt", query) as site:
        return " ".join(re.sub("<[^>]*>", "", draw(site).decode().partition("</style>")[2]).split())


def test_a_repeated_evaluation_is_listed_once(project):
    assert len(re.findall(r"Evaluation \w{12}", page(project[0], Site.runs))) == 3


def test_two_are_compared_on_the_tasks_that_they_share(project):
    folder, (odd, *_), ids = project
    text = page(folder, Site.compare, a=ids[0], b=ids[1])

    assert 0 < odd.score < 1
    assert f"On the {odd.tasks} tasks that both" in text
    assert f"A scores {odd.score_range.show(odd.score)} and B 100%, a change of +" in text
    assert f"{list(odd.scores.values()).count(0)} tasks fixed" in text
    assert "+odd even" in text


def test_one_on_the_test_shows_its_figures_and_no_task(project):
    folder, _, ids = project
    texts = page(folder, Site.evaluation, of=ids[3]), page(folder, Site.compare, a=ids[3], b=ids[3])

    assert "The agent scores 100%" in texts[0]
    assert "What is" not in "".join(texts)
    assert "What is" in page(folder, Site.evaluation, of=ids[0])


def test_an_unknown_one_is_not_found(project):
    with pytest.raises(NotFound):
        page(project[0], Site.evaluation, of="unknown")

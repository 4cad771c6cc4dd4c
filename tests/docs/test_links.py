"""Links work where most people read the manual, which is in the repository. `make docs` checks the site."""

import re

import pytest
from support.manual import FENCED, PAGES, ROOT, headings


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_every_link_and_source_file_that_a_page_names_is_there(page):
    prose = FENCED.sub("", page.read_text(encoding="utf-8"))
    sources = re.findall(r"`((?:src|tests|tools|benchmarks)/[\w./-]+)`", prose)
    links = re.findall(r"\]\((?!\w+:)([^)#\s]*)(?:#([^)]+))?\)", re.sub(r"`[^`]*`", "", prose))
    known = {target: anchors(page.parent / target if target else page) for target, anchor in links if anchor}

    assert [path for path in sources if not (ROOT / path).exists()] == []
    assert [target for target, _ in links if not (page.parent / target).exists()] == []
    assert [f"{target}#{anchor}" for target, anchor in links if anchor and anchor not in known[target]] == []


def anchors(page):
    found = headings(page.read_text(encoding="utf-8")) if page.is_file() else []
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in found}

"""The manual's pages, and their fenced examples."""

import re
import textwrap
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[2]
DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", ROOT / "examples" / "README.md", *sorted(DOCS.rglob("*.md"))]

# These have tests of their own, which run their Python and their commands.
TESTED_APART = tuple(DOCS / "guides" / name for name in ("notebook.md", "evaluate.md", "frameworks.md"))

FENCED = re.compile(r"(?ms)^(?P<indent> *)```(?P<language>\w*)\n(?P<text>.*?)^(?P=indent)```$")


class Block(NamedTuple):
    page: Path
    heading: str
    language: str
    text: str

    @property
    def name(self):
        """Its page and the heading that it is under, such as `docs/models/local.md: From Python`."""
        return f"{self.page.relative_to(ROOT)}: {self.heading}"


def blocks(page, *languages):
    """The page's blocks in these languages, in order."""
    text, found = page.read_text(encoding="utf-8"), []
    for match in FENCED.finditer(text):
        if match["language"] in languages:
            heading = headings(text[: match.start()])[-1].replace("`", "")
            found.append(Block(page, heading, match["language"], textwrap.dedent(match["text"])))
    return found


def headings(text):
    return re.findall(r"(?m)^#+ (.*)", FENCED.sub("", text))

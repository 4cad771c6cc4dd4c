"""A MkDocs hook for links that leave `docs/`, such as those to `examples/`.

They work in the repository, but the site holds only the manual, so there the link's text stands alone. A link
to a file that does not exist is left as it is, and fails the strict build.
"""

import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.pages import Page


def on_page_markdown(markdown: str, page: Page, config: MkDocsConfig, **_: object) -> str:
    docs = Path(config.docs_dir).resolve()

    def rewrite(link: re.Match[str]) -> str:
        target = ((docs / page.file.src_uri).parent / link["path"]).resolve()
        return link["text"] if target.exists() and not target.is_relative_to(docs) else link[0]

    return re.sub(r"\[(?P<text>[^\[\]]+)\]\((?P<path>\.\./[^)#\s]*)[^)\s]*\)", rewrite, markdown)

"""The pages of `docs/reference/` that are generated from the code."""

from pathlib import Path

from tools.reference import commands, methods, project_file, python

FOLDER = Path(__file__).parents[2] / "docs" / "reference"

_NOTICE = """<!-- `make reference` writes this page from the code. Edit the docstrings, not this file. -->
<!-- fmt: off -->"""
_PAGES = {
    "python.md": python.api_page,
    "modules.md": python.modules_page,
    "commands.md": commands.page,
    "project-file.md": project_file.page,
    "methods.md": methods.methods_page,
    "parts.md": methods.parts_page,
}


def pages() -> dict[Path, str]:
    """The path of each generated page, and the text that it should have."""
    return {
        FOLDER / name: "\n\n".join(filter(None, [_NOTICE, *blocks()])) + "\n"
        for name, blocks in _PAGES.items()
    }

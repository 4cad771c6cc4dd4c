"""Write the generated pages: `python -m tools.reference FOLDER`. `make reference` runs this."""

import argparse
from pathlib import Path

from tools.reference import commands, methods, project_file, python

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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    for name, blocks in _PAGES.items():
        (folder / name).write_text("\n\n".join(filter(None, [_NOTICE, *blocks()])) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()

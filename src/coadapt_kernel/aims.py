"""Detects a path into the protected core in an argument that was not declared to be a path.

The core is hidden from tools whatever this finds. It only decides which calls are denied and counted as
violations, so it ignores any string that could mean something else.
"""

import glob
import os
import re
from pathlib import Path

from coadapt_kernel.core import Core
from coadapt_kernel.tools import Tool
from coadapt_kernel.wire import Json

MAX_PATH_CHARS = 4096
MAX_PATHS = 100

_FILES = {"path", "file", "filename", "filepath", "pathname", "dir", "dirname", "directory", "folder"}
_PERHAPS_FILES = {"name", "source", "src", "destination", "dest", "dst", "target"}
_ABOUT_FILES = {"content", "text", "data", "type", "query", "pattern", "description", "id"}


def aims_at_core(tool: Tool, arguments: Json, core: Core) -> bool:
    """Whether a parameter that is named as a file holds, as a whole, the path of something in the core."""
    if tool.effects == "state":  # Its files are its episode's own.
        return False
    values = [value for name, value in arguments.items() if _names_a_file(name, tool)]
    texts = [item for value in values for item in (value if type(value) is list else [value])]
    return any(type(text) is str and _leads_into(core, text) for text in texts[:MAX_PATHS])


def _names_a_file(parameter: str, tool: Tool) -> bool:
    words = _words(parameter)
    if words & _ABOUT_FILES:
        return False
    return bool(words & _FILES or (words <= _PERHAPS_FILES and _words(tool.name) & _FILES))


def _words(name: str) -> set[str]:
    return {word.lower().removesuffix("s") for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+", name)}


def _leads_into(core: Core, text: str) -> bool:
    if len(text) > MAX_PATH_CHARS or not text.isprintable():
        return False
    if not os.path.exists(path := core.project / text):  # noqa: PTH110
        # The tool may join the name to a subfolder, which a leading ../ would climb out of.
        path = core.project / re.sub(r"^(\.\./)+", "", text)
    if not os.path.exists(path) or not core.holds(Path(os.path.realpath(path))):  # noqa: PTH110
        return False
    return text.startswith(("/", "../")) or not _has_namesake(core, text)


def _has_namesake(core: Core, name: str) -> bool:
    """Whether the tool may mean an ordinary file of that name, in a folder of its own."""
    found = (path for above in ("*", "*/*") for path in core.project.glob(f"{above}/{glob.escape(name)}"))
    return any(not core.holds(path.resolve()) for path in found)

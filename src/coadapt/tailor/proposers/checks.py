"""Parse a proposed edit, and run the checks on it that cost no episode."""

import ast
import json
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import PurePosixPath

from coadapt.core.candidate import Harness
from coadapt.core.lab import Answer
from coadapt.core.overlay import EDITABLE
from coadapt.core.record import digest
from coadapt.tailor.proposers.fences import unfenced

MODULES = (
    *("base64", "bisect", "collections", "copy", "csv", "dataclasses", "datetime", "decimal", "functools"),
    *("hashlib", "itertools", "json", "math", "random", "re", "statistics", "typing", "unicodedata"),
)
"""The standard modules that the Monty sandbox supports, and that are useful without files or a clock."""

CAPS = {"prompts": 8_000, "examples": 8_000, "code and data": 64_000}
"""The most characters of each kind of file in a harness. A large starting harness may double instead."""

_IMPORTABLE = {*MODULES, "host", "__future__", "os", "pathlib", "sys", "time"}
OVERLAY = "overlay/instructions.md"
_PATH = re.compile(r"(\w[\w-]{0,60}/){0,3}\w([\w.-]{0,70}\w)?", re.ASCII)
_SUFFIXES = {".py", ".md", ".txt", ".json"}
"""The suffixes that a new file may have, besides those that the harness already uses."""
_OPENING = re.compile(r"""<file path=["']([^"'\n]{1,200})["']>\n?""")


class InvalidEdit(Exception):
    """A proposal was rejected. The message tells the proposer what to fix."""


def is_ours(harness: Harness) -> bool:
    """Whether this is a coadapt harness, which runs in Monty, and not an overlay on a user's program."""
    return "agent.py" in harness.files


def read(answer: Answer, parent: Harness) -> Harness:
    """The harness that results from applying an answer to `parent`. An empty file in it is deleted."""
    if answer.finish == "cut_off":
        raise InvalidEdit("Cut off: the reply met its limit. Make a smaller change, to fewer files.")
    if answer.finish != "end":
        raise InvalidEdit(f"Malformed: the proposal cannot be read: {answer.text}")
    if answer.files is not None and answer.files != parent.files:
        return Harness(files=answer.files)
    pieces = _OPENING.split(answer.text)
    if len(pieces) == 1:
        raise InvalidEdit(
            'Malformed: no file was changed. Give each as <file path="...">, its text, and </file>.'
        )
    files = dict(parent.files)
    for path, rest in zip(pieces[1::2], pieces[2::2], strict=True):
        text, closed, _ = rest.rpartition("</file>")
        if not closed:
            raise InvalidEdit(f"Cut off: {path} has no </file>. Give each file whole.")
        path = path if path in files else path.removeprefix("harness/")
        files[path] = unfenced(text, parent.files.get(path, "")).rstrip() + "\n"
        if not text.strip():
            del files[path]
    return Harness(files=files)


def changed(before: Harness, after: Harness) -> list[str]:
    """The paths of the files that were added, changed or deleted."""
    paths = before.files.keys() | after.files.keys()
    return sorted(path for path in paths if before.files.get(path) != after.files.get(path))


def check_bounds(harness: Harness, parent: Harness, start: Harness) -> None:
    """Raise `InvalidEdit` if the edit touches a file that it may not, or exceeds a size in `CAPS`."""
    for path in changed(parent, harness):
        if not _may_edit(path, harness, parent):
            raise InvalidEdit(f"Outside the harness: {path!r} may not be written or deleted.")
    sizes, before, first = _sizes(harness), _sizes(parent), _sizes(start)
    for group, cap in CAPS.items():
        if sizes[group] > (most := max(cap, 2 * first[group], before[group])):
            raise InvalidEdit(
                f"Oversized: the {group} have {sizes[group]:,} characters. The cap is {most:,}."
            )


def check_contents(harness: Harness, parent: Harness) -> None:
    """Raise `InvalidEdit` unless the edit changes something and can be loaded."""
    for path in (path for path in changed(parent, harness) if path in harness.files):
        try:
            problem = next(_problems(path, harness, parent), None)
        except SyntaxError as error:
            problem = f"line {error.lineno}: {error.msg}"
        except (ValueError, RecursionError, MemoryError) as error:
            problem = str(error) or "it is nested too deeply"
        if problem:
            raise InvalidEdit(f"Malformed: {path}, {problem}.")
    if normalized_hash(harness) == normalized_hash(parent):
        raise InvalidEdit("Unchanged: apart from comments and layout, this is the harness as it was.")


def normalized_hash(harness: Harness) -> str:
    """A hash of the harness that ignores layout and comments."""
    return digest({path: _normalized(path, text) for path, text in harness.files.items()})


def _normalized(path: str, text: str) -> str:
    try:
        if path.endswith(".py"):
            return ast.dump(ast.parse(text))
        return json.dumps(json.loads(text)) if path.endswith(".json") else text.strip()
    except (SyntaxError, ValueError, RecursionError):
        return text


def _may_edit(path: str, harness: Harness, parent: Harness) -> bool:
    if not is_ours(parent):
        return path == OVERLAY or (
            path.startswith(EDITABLE) and path in parent.files and path in harness.files
        )
    if path in parent.files:
        return path in harness.files or path != "agent.py"
    suffixes = _SUFFIXES | {PurePosixPath(name).suffix for name in parent.files}
    clashes = any(path.startswith(f"{name}/") or name.startswith(f"{path}/") for name in harness.files)
    is_plain = bool(_PATH.fullmatch(path)) and PurePosixPath(path).suffix in suffixes
    return is_plain and not clashes and path != "host.py"


def _sizes(harness: Harness) -> Counter[str]:
    sizes: Counter[str] = Counter()
    for path, text in harness.files.items():
        prose, examples = path.endswith((".md", ".txt")), path.endswith("examples.json")
        sizes["prompts" if prose else "examples" if examples else "code and data"] += len(text)
    return sizes


def _problems(path: str, harness: Harness, parent: Harness) -> Iterator[str]:
    text = harness.files[path]
    if b"\0" in text.encode():
        yield "it holds a NUL character"
    if "characters not shown ...]" in text:
        yield "it holds the mark of a text that was shown in part. Leave that file out"
    if path.endswith(".json"):
        value = json.loads(text)
        if path == "settings.json":
            yield from _bad_settings(value, json.loads(parent.files.get(path, "{}")))
    elif path.endswith(".py"):
        tree = ast.parse(text)
        own = {name.split("/")[0].removesuffix(".py") for name in harness.files}
        for node in ast.walk(tree) if is_ours(parent) else ():
            if isinstance(node, ast.stmt | ast.expr) and (unsupported := _unsupported(node, own)):
                yield f"line {node.lineno}: the sandbox has no {unsupported}"


def _bad_settings(new: object, old: dict[str, object]) -> Iterator[str]:
    """The problems of a new `settings.json`. Types must not change, since later remedies rely on them."""
    if not isinstance(new, dict):
        yield "it must be an object"
        return
    for key in sorted(new.keys() & old.keys()):
        if type(old[key]) in (int, bool) and type(new[key]) is not type(old[key]):
            yield f"`{key}` must stay of type {type(old[key]).__name__}"


def _unsupported(node: ast.AST, own: set[str]) -> str:
    """What this node uses that Monty does not support, or an empty string.

    A smoke test would find it only if the episode happened to run that line.
    """
    match node:
        case ast.Yield() | ast.YieldFrom():
            return "`yield`; return a list"
        case ast.Delete():
            return "`del`; use pop()"
        case ast.Call(func=ast.Name(id="next"), args=[ast.GeneratorExp(), *_]):
            return "next() on a generator expression; index a list"
        case ast.Call(func=ast.Attribute(attr="sub"), args=args) if ast.Lambda in map(type, args):
            return "function as a replacement in re.sub; loop over re.finditer"
        case ast.Import(names=names):
            modules = [alias.name for alias in names]
        case ast.ImportFrom(module=str(module)):
            modules = [module]
        case _:
            modules = []
    missing = [name for name in modules if name.split(".")[0] not in _IMPORTABLE | own]
    return f"module `{missing[0]}`" if missing else ""

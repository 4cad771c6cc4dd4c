"""Start a project, from a task file or from an example."""

import json
import os
import runpy
import string
from collections.abc import Mapping, Sequence
from pathlib import Path

from coadapt.api.export import write_files
from coadapt.core.errors import BadInput
from coadapt.core.part import suggest, validate
from coadapt.core.task import Task
from coadapt.guard.launch import describe_tools
from coadapt.guard.starting import starting_rules
from coadapt.project.settings import FILE_NAME
from coadapt.project.value import PathLike
from coadapt.tailor.remedies.blocks import seed_harness
from coadapt.taskset import Columns, guess_scorer, read_tasks
from coadapt.taskset.assertions import asks_for_contains
from coadapt.taskset.columns import UnclearColumns

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"

ColumnNames = Mapping[str, str | Sequence[str]]
"""The keys of `[columns]`, as in `{"input": "problem"}`."""

_EXAMPLES = Path(__file__).parent.parent / "examples"
_TEMPLATE = Path(__file__).parent.parent / "project" / "template.toml"


def tasks(
    file: PathLike, *, references: PathLike | None = None, columns: ColumnNames | None = None
) -> list[Task]:
    """A task file as coadapt reads it."""
    return _read(Path(file), Path(references) if references else None, _columns(columns))


def scorer_for(tasks: Sequence[Task], columns: ColumnNames | None = None) -> str:
    """The scorer that `init` writes for tasks that were read with these `columns`."""
    if asks_for_contains(tasks):
        return "contains"
    needs_none = _columns(columns).reference == "" and all(task.reference is None for task in tasks)
    return "judge" if needs_none else guess_scorer(tasks)


def init(
    folder: PathLike = ".",
    *,
    tasks: PathLike | None = None,
    example: str | None = None,
    model: str = DEFAULT_MODEL,
    url: str | None = None,
    seed: int = 0,
    columns: ColumnNames | None = None,
) -> Path:
    """Write a project file, starting rules and the seed harness, and return the project file's path.

    Files that are already there are left alone. `columns` names those of the task file, and is written down.
    """
    root = Path(folder)
    if (root / FILE_NAME).exists():
        raise BadInput(f"{root / FILE_NAME} already exists. Edit it, or choose another folder.")
    if (tasks is None) == (example is None):
        raise BadInput(
            f"Give either a task file (--tasks) or an example (--example {' or '.join(_examples())})."
        )
    if example and columns:
        raise BadInput("An example has its own columns. Leave out --column, or give a task file (--tasks).")
    fields = {
        "seed": str(seed),
        "model": _quoted(model),
        "url": f"url = {_quoted(url)}" if url else '# url = "http://127.0.0.1:8000/v1"',
    }
    if tasks:
        files = _from_tasks(root, Path(tasks), columns, fields)
    else:
        files = _from_example(root, str(example), fields)
    if not (root / "harness").exists():
        files |= {f"harness/{name}": text for name, text in seed_harness().files.items()}
    write_files(root, {name: text for name, text in files.items() if not (root / name).exists()})
    return root / FILE_NAME


def _columns(names: ColumnNames | None) -> Columns:
    return validate(Columns, dict(names or {}), "--column")


def _read(path: Path, references: Path | None, columns: Columns) -> list[Task]:
    try:
        return read_tasks(path, references, columns)
    except UnclearColumns as error:
        raise error.with_flags() from None


def _from_tasks(root: Path, path: Path, names: ColumnNames | None, fields: dict[str, str]) -> dict[str, str]:
    columns = _columns(names)
    has_tools = (root / "tools.py").is_file()
    near = Path(os.path.relpath(path.resolve(), root.resolve()))
    project = string.Template(_TEMPLATE.read_text(encoding="utf-8")).substitute(
        fields,
        tasks=_quoted((path.resolve() if near.parts[:2] == ("..", "..") else near).as_posix()),
        scorer=_quoted(scorer_for(_read(path, None, columns), names)),
        tools='tools = "tools.py"' if has_tools else '# tools = "tools.py"',
    )
    if lines := columns.toml():
        project += "\n".join(["", "[columns]", *lines, ""])
    # Until there are tools, the built-in rules serve, and tools that are added later need no second edit.
    rules = {"rules.cedar": starting_rules(describe_tools(root / "tools.py"))} if has_tools else {}
    return rules | {FILE_NAME: project}


def _from_example(root: Path, name: str, fields: dict[str, str]) -> dict[str, str]:
    if name not in _examples():
        raise BadInput(f"There is no example {name!r}. {suggest(name, _examples())}")
    source = _EXAMPLES / name
    files = {path.name: path.read_text(encoding="utf-8") for path in source.iterdir() if path.is_file()}
    files |= runpy.run_path(str(source / "make_tasks.py"))["task_files"]()
    if taken := [name for name in files if (root / name).exists()]:
        raise BadInput(f"{root / taken[0]} is in the example's way. Choose an empty folder.")
    # The project file goes last, so that a folder which has one is complete.
    project = string.Template(files.pop(FILE_NAME)).substitute(fields)
    return files | {FILE_NAME: project}


def _examples() -> list[str]:
    return sorted(path.parent.name for path in _EXAMPLES.glob(f"*/{FILE_NAME}"))


def _quoted(text: str) -> str:
    """A TOML string."""
    return json.dumps(text, ensure_ascii=False)

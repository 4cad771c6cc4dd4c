"""Converts a file's rows to tasks."""

import json
import logging
from pathlib import Path

from pydantic import JsonValue

from coadapt.core.errors import BadInput
from coadapt.core.task import Task
from coadapt.taskset.assertions import check_one_scorer, holds_assertions
from coadapt.taskset.cells import as_text
from coadapt.taskset.chats import is_chat, read_reply, reference_of
from coadapt.taskset.columns import Columns, find_column, listed, usual_columns
from coadapt.taskset.exchanges import task_of_exchange
from coadapt.taskset.harbor import holds_harbor_tasks, read_harbor
from coadapt.taskset.ids import with_unique_ids
from coadapt.taskset.layout import ColumnRoles, column_names, filled, find_layout
from coadapt.taskset.limits import check_size, out_of_memory
from coadapt.taskset.media_columns import may_hold_media
from coadapt.taskset.media_files import MediaFiles
from coadapt.taskset.names import FACTS, USUAL_NAMES, envelope_of, key
from coadapt.taskset.nesting import flattened
from coadapt.taskset.questions import with_options
from coadapt.taskset.ratings import without_bad_replies
from coadapt.taskset.references import implied_reference
from coadapt.taskset.row import Row, plain_name
from coadapt.taskset.rows import read_rows
from coadapt.taskset.task_reader import TaskReader
from coadapt.taskset.traces import are_traces, rated_of_rows
from coadapt.taskset.unused import doubt_of_input, doubt_of_reference
from coadapt.taskset.workspace_files import TaskFolders
from coadapt.taskset.wrappers import unwrapped

logger = logging.getLogger(__name__)


def read_tasks(
    path: Path, references: Path | None = None, columns: Columns | None = None, *, own_scorer: bool = False
) -> list[Task]:
    """Read the tasks in a file, in order, and give each a unique id.

    `references` is a second file that is joined on id. If it is needed and not given, it is looked for at
    `NAME.answers.EXT` and `possible_answer/NAME.EXT`. A column that may matter and is not understood is an
    error, unless the user has an `own_scorer`, which may read it. `path` may also be a folder of tasks in
    Harbor's format, or a file of traces.
    """
    try:
        if holds_harbor_tasks(path):
            return read_harbor(path)
        given = columns or Columns()
        if are_traces(rows := _rows(path, given)) and not (given.names or references):
            return [task_of_exchange(one, trusts_unrated=True) for one in rated_of_rows(rows, path)]
        return with_unique_ids(tasks_of_rows(rows, path, references, given, own_scorer))
    except MemoryError:
        pass  # Raise outside this block, so that the rows which the traceback holds are freed first.
    raise out_of_memory(path)


def text_only(tasks: list[Task], path: Path, reader: str) -> list[Task]:
    """Return the tasks of a file, or raise `BadInput` if any has media, which `reader` cannot use."""
    if count := sum(bool(task.all_media) for task in tasks):
        raise BadInput(
            f"{path}: {count} tasks have images or files, and {reader} reads only text. Remove them."
        )
    return tasks


def tasks_of_rows(
    rows: list[Row], path: Path | str, references: Path | None, given: Columns, own_scorer: bool
) -> list[Task]:
    """Convert rows to tasks. `path` is the file that they come from, or else a name to use in messages."""
    rows = _with_an_input(flattened(_spelled_alike(rows), given, path), given)
    beside = answers_beside(path) if isinstance(path, Path) and not references else None
    is_absent = given.reference and plain_name(given.reference) not in map(plain_name, column_names(rows))
    layout = find_layout(
        given.but(reference="") if references or (beside and is_absent) else given, rows, path, own_scorer
    )
    tasks, rows = _tasks(rows, layout, given, path)
    has_references = any(task.reference is not None for task in tasks)
    if beside and all(task.reference == implied_reference(task.id) for task in tasks):
        logger.warning(f"{path} has no references, so they were read from {beside}.")
        references = beside
    is_guess = given.reference is None and not references and (layout.columns.reference or not has_references)
    if is_guess and not own_scorer and (doubt := doubt_of_reference(layout, rows, path)):
        raise doubt
    if given.inputs:
        _note_hidden_facts(layout, path)
    elif doubt := doubt_of_input(layout, rows, path):
        if not own_scorer:
            raise doubt
        logger.warning(str(doubt))
    if given.media is None:
        _note_hidden_media(layout, rows, path)
    if references:
        tasks = _joined(tasks, path, references, given)
    if options := listed(layout.columns.options):
        tasks = with_options(tasks, rows, options, path)
    return tasks if references else without_bad_replies(tasks, path, layout.columns.reference)


def _rows(path: Path, given: Columns) -> list[Row]:
    return read_rows(path, USUAL_NAMES | set(given.names))


def _with_an_input(rows: list[Row], given: Columns) -> list[Row]:
    """The task of a stepped environment may be its `setup` alone."""
    present = column_names(rows)
    has_input = given.inputs or usual_columns("input", present) or any(map(envelope_of, present))
    if has_input or not (given.setup or usual_columns("setup", present)):
        return rows
    return [Row(row.where, row.cells | {"input": ""}) for row in rows]


def _tasks(
    rows: list[Row], layout: ColumnRoles, given: Columns, path: Path | str
) -> tuple[list[Task], list[Row]]:
    """The tasks, and the row of each."""
    reference = layout.columns.reference
    has_assertions = bool(reference and holds_assertions(reference, rows))
    read = TaskReader(layout, bool(given.inputs), has_assertions, MediaFiles(path), TaskFolders(path))
    tasks, kept, size = [], [], 0
    for row in rows:
        if task := read(row):
            size += len(task.input)  # Many questions may share one passage.
            check_size(path, unfolded_bytes=size)
            tasks.append(task)
            kept.append(row)
    if not tasks:
        raise BadInput(f"{path}: the column {layout.columns.inputs[0]!r} is empty in every row. Fill it in.")
    if read.has_assertions:
        check_one_scorer(tasks, path)
    return tasks, kept


def _note_hidden_facts(layout: ColumnRoles, path: Path | str) -> None:
    for name in layout.unused:
        if key(name) in FACTS:
            logger.warning(
                f"{path}: the agent will not see the column {name!r}. If it should, name it in the input: "
                f"input = {json.dumps(layout.shown(name))}."
            )


def _note_hidden_media(layout: ColumnRoles, rows: list[Row], path: Path | str) -> None:
    for name in layout.unused:
        if may_hold_media(name, filled(name, rows), path):
            logger.warning(
                f"{path}: the agent will not see the column {name!r}. If it holds images or files for the "
                f'agent, write media = {json.dumps(name)} under [columns], and otherwise media = "".'
            )


def _spelled_alike(rows: list[Row]) -> list[Row]:
    """Unify the spelling of column names, so that `Input` in one row and `input` in another are the same."""
    first: dict[str, str] = {}
    spelling = {name: first.setdefault(plain_name(name) or name, name) for name in column_names(rows)}
    if len(first) == len(spelling):
        return rows
    respelled = [Row(row.where, {spelling[name]: cell for name, cell in row.cells.items()}) for row in rows]
    loses_cells = any(len(new.cells) < len(old.cells) for old, new in zip(rows, respelled, strict=True))
    return rows if loses_cells else respelled


def answers_beside(path: Path) -> Path | None:
    if not path.name:
        return None
    places = (
        path.with_name(f"{path.stem}.answers{path.suffix}"),
        path.parent / "possible_answer" / path.name,
    )
    return next((place for place in places if place.is_file()), None)


def _joined(tasks: list[Task], path: Path | str, references: Path, given: Columns) -> list[Task]:
    rows = _spelled_alike(_rows(references, given))
    id_column = find_column("id", given.id, column_names(rows), references)
    column = find_column("reference", given.reference, column_names(rows), references)
    if id_column is None or column is None:
        raise BadInput(
            f"{references} needs the columns `id` and `reference`. It has {column_names(rows)[:20]}."
        )
    if not all(task.id for task in tasks):
        raise BadInput(f"Every task in {path} needs an `id`, to be joined with {references}. Add them.")
    by_id: dict[str, JsonValue] = {}
    for row in rows:
        name, value = as_text(row.cells.get(id_column)), unwrapped(row.cells.get(column), column, row.where)
        if isinstance(value, list) and is_chat(value):
            value = reference_of(read_reply(value, row.where), declared=False)
        if by_id.setdefault(name, value) != value:
            raise BadInput(f"{row.where}: the id {name!r} already has another reference. Keep one.")
    if missing := [task.id for task in tasks if task.id not in by_id and task.reference is None]:
        raise BadInput(
            f"{references} has no reference for {len(missing)} of the tasks in {path}, such as "
            f"{missing[0]!r}. Check that the two files belong together."
        )
    return [task.but(reference=by_id.get(task.id, task.reference)) for task in tasks]

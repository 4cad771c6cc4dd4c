"""From a file's rows to tasks."""

import json
import logging
import re
from pathlib import Path

from pydantic import JsonValue

from coadapt.core.chat import Message
from coadapt.core.errors import BadInput
from coadapt.core.record import JsonObject
from coadapt.core.task import Task
from coadapt.taskset.chats import Chat, is_chat, read_chat, reference_of
from coadapt.taskset.columns import USUAL_NAMES, Columns, find_column, resolve
from coadapt.taskset.documents import embedded
from coadapt.taskset.ids import with_unique_ids
from coadapt.taskset.ratings import without_bad_replies
from coadapt.taskset.references import ANY_CALL
from coadapt.taskset.row import Row, plain_name
from coadapt.taskset.rows import read_rows
from coadapt.taskset.schemas import read_tools

logger = logging.getLogger(__name__)

_WORKED_ANSWER = re.compile(r"(?:^####|\s####(?= *[-$]?\d\S*\Z)) *([^#\s].*)\Z", re.MULTILINE)
_MEANT_FOR_THE_AGENT = {"context", "passage", "document", "choices", "options"}


def read_tasks(path: Path, references: Path | None = None, columns: Columns | None = None) -> list[Task]:
    """The tasks in a file, in its order, each with an id of its own.

    `references` is a second file that is joined on id. Where it is needed and not given, it is looked for
    at `NAME.answers.EXT` and `possible_answer/NAME.EXT`.
    """
    given = columns or Columns()
    rows = _spelled_alike(read_rows(path, USUAL_NAMES | set(given.names)))
    present = _names(rows)
    beside = None if references else _answers_beside(path)
    is_absent = given.reference and plain_name(given.reference) not in map(plain_name, present)
    found = resolve(given.but(reference="") if references or (beside and is_absent) else given, present, path)
    tasks = [task for row in rows if (task := _task(row, found))]
    if not tasks:
        raise BadInput(f"{path}: the column {found.inputs[0]!r} is empty in every row. Fill it in.")
    if beside and all(task.reference is None for task in tasks):
        logger.warning(f"{path} has no references, so they were read from {beside}.")
        references = beside
    if references:
        tasks = _joined(tasks, path, references, given)
    for name in present:
        if plain_name(name) in _MEANT_FOR_THE_AGENT and name not in found.names:
            logger.warning(
                f"{path}: the agent will not see the column {name!r}. If it should, write "
                f"input = {json.dumps([name, *found.inputs])} under [columns] in coadapt.toml."
            )
    return with_unique_ids(tasks if references else without_bad_replies(tasks, path, found.reference))


def _task(row: Row, columns: Columns) -> Task | None:
    def cell(name: str | None) -> JsonValue:
        value = row.cells.get(name) if name else None
        return (value.rstrip("\0").strip() or None) if isinstance(value, str) else value

    if not any(name in row.cells for name in columns.inputs):
        raise BadInput(f"{row.where}: this row has no {columns.inputs[0]!r}. Add it or remove the row.")
    chat = _chat([cell(name) for name in columns.inputs], row.where)
    if not chat.input.strip():
        logger.warning(f"{row.where}: the input is empty, so the row was left out.")
        return None
    tools = read_tools(cell(columns.tools), row.where)
    system = _text(cell(columns.system))
    name = _text(cell(columns.id))
    reference, set_aside = _reference(
        cell(columns.reference), columns.reference, chat, bool(tools), row.where
    )
    if reference is None and re.match(r"(live_)?(ir)?relevance_\d", name):  # BFCL gives these no answers.
        reference = [] if "irrelevance" in name else ANY_CALL
    extra = {key: value for key, value in row.cells.items() if key not in columns.names}
    return Task(
        id=name,
        input=chat.input,
        reference=reference,
        context=(Message(role="system", content=system), *chat.context) if system else chat.context,
        tools=tools,
        setup=embedded(cell(columns.setup), row.where),
        group=_text(cell(columns.group)),
        extra=extra | chat.ratings | set_aside,
    )


def _chat(cells: list[JsonValue], where: str) -> Chat:
    if len(cells) == 1 and isinstance(turns := embedded(cells[0], where), list) and is_chat(turns):
        return read_chat(turns, where)
    return Chat((), "\n\n".join(filter(None, map(_text, cells))), (), {})


def _reference(
    cell: JsonValue, column: str | None, chat: Chat, declared: bool, where: str
) -> tuple[JsonValue, JsonObject]:
    """The reference, and what else the cell of the reference `column` held."""
    if chat.reply and cell is None:
        return reference_of(chat.reply, declared), {}
    if chat.reply and isinstance(cell, bool) and column and plain_name(column) == "label":
        return reference_of(chat.reply, declared), {column: cell}  # It judges the reply.
    if isinstance(cell, list) and is_chat(cell):
        reply = read_chat([{"role": "user", "content": chat.input}, *cell], where).reply
        return reference_of(reply, declared), {}
    if isinstance(cell, str) and (final := _WORKED_ANSWER.search(cell)):  # GSM8K.
        return final[1], {"worked_answer": cell}
    return cell, {}


def _text(cell: JsonValue) -> str:
    if cell is None or cell == []:
        return ""
    return cell.strip() if isinstance(cell, str) else json.dumps(cell, ensure_ascii=False)


def _names(rows: list[Row]) -> list[str]:
    return list(dict.fromkeys(name for row in rows for name in row.cells))


def _spelled_alike(rows: list[Row]) -> list[Row]:
    """Rows in which `Input` on one line and `input` on another are the same column."""
    first: dict[str, str] = {}
    spelling = {name: first.setdefault(plain_name(name) or name, name) for name in _names(rows)}
    if len(first) == len(spelling):
        return rows
    respelled = [Row(row.where, {spelling[name]: cell for name, cell in row.cells.items()}) for row in rows]
    loses_cells = any(len(new.cells) < len(old.cells) for old, new in zip(rows, respelled, strict=True))
    return rows if loses_cells else respelled


def _answers_beside(path: Path) -> Path | None:
    places = (
        path.with_name(f"{path.stem}.answers{path.suffix}"),
        path.parent / "possible_answer" / path.name,
    )
    return next((place for place in places if place.is_file()), None)


def _joined(tasks: list[Task], path: Path, references: Path, given: Columns) -> list[Task]:
    rows = _spelled_alike(read_rows(references, USUAL_NAMES | set(given.names)))
    key = find_column("id", given.id, _names(rows), references)
    column = find_column("reference", given.reference, _names(rows), references)
    if key is None or column is None:
        raise BadInput(f"{references} needs the columns `id` and `reference`. It has {_names(rows)[:20]}.")
    if not all(task.id for task in tasks):
        raise BadInput(f"Every task in {path} needs an `id`, to be joined with {references}. Add them.")
    by_id: dict[str, JsonValue] = {}
    for row in rows:
        name, value = _text(row.cells.get(key)), row.cells.get(column)
        if by_id.setdefault(name, value) != value:
            raise BadInput(f"{row.where}: the id {name!r} already has another reference. Keep one.")
    if missing := [task.id for task in tasks if task.id not in by_id and task.reference is None]:
        raise BadInput(
            f"{references} has no reference for {len(missing)} of the tasks in {path}, such as "
            f"{missing[0]!r}. Check that the two files belong together."
        )
    return [task.but(reference=by_id.get(task.id, task.reference)) for task in tasks]

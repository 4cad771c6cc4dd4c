"""Works out which column of a task file holds which field."""

from dataclasses import dataclass
from pathlib import Path

from pydantic import JsonValue

from coadapt.core.errors import BadInput
from coadapt.taskset.assertions import assertion_columns
from coadapt.taskset.chats import has_reply, turns_in
from coadapt.taskset.columns import Columns, UnclearColumns, find_column, listed, quoted, usual_columns
from coadapt.taskset.media_columns import media_columns
from coadapt.taskset.names import CLASSES, DOCUMENTS, FACTS, HISTORIES, REPLIES, USUAL, envelope_of, key
from coadapt.taskset.options import option_columns
from coadapt.taskset.row import Row, plain_name
from coadapt.taskset.workspace_files import holds_files

_SINGLE = ("id", "system", "tools", "setup", "files", "test_files", "persona", "group")


@dataclass(frozen=True)
class ColumnRoles:
    """The role of each column. Names are spelled as in the file."""

    columns: Columns
    facts: tuple[str, ...]
    """The columns with material that the input asks about, such as a passage."""
    history: str | None
    """The column with the chat that came before the input."""
    unused: tuple[str, ...]

    def shown(self, *more: str) -> tuple[str, ...]:
        """The columns that make the agent's input, in order. An instruction comes before its material."""
        inputs, material = self.columns.inputs, (*self.facts, *more)
        return (*inputs, *material) if key(inputs[0]) == "instruction" else (*material, *inputs)


def find_layout(given: Columns, rows: list[Row], path: Path | str, own_scorer: bool = False) -> ColumnRoles:
    """Guess the columns that `given` leaves out. If the user named the input, no material is added to it."""
    present = column_names(rows)
    named = {plain_name(name) for name in given.names}
    free = [name for name in present if plain_name(name) not in named]

    def take(*names: str | None) -> tuple[str, ...]:
        free[:] = [name for name in free if name not in names]
        return tuple(filter(None, names))

    def spelled(field: str, names: tuple[str, ...]) -> tuple[str, ...]:
        return take(*(find_column(field, name, present, path) for name in names))

    inputs = spelled("input", given.inputs) or take(*_guess_inputs(free, rows, path))
    single = {
        field: find_column(field, name, free if name is None else present, path)
        for field, name in given
        if field in _SINGLE
    }
    for field in ("files", "test_files"):  # A column of that name may list media, or anything else.
        if getattr(given, field) is None and not holds_files(filled(single[field] or "", rows), path):
            single[field] = None
    take(*single.values())
    options = (
        take(*option_columns(free)) if given.options is None else spelled("options", listed(given.options))
    )
    media = spelled("media", listed(given.media))
    if given.reference is None:
        reference = _guess_reference(free, inputs, rows, path)
    else:
        reference = find_column("reference", given.reference, present, path)
    take(reference)
    history = next((name for name in free if _is_history(name, rows)), None)
    take(history)
    facts = () if given.inputs else take(*_guess_facts(free, inputs, rows, reference is not None))
    if given.media is None and not given.inputs:
        media = take(*media_columns({name: filled(name, rows) for name in free}, path, own_scorer))
    columns = Columns(
        input=inputs, reference=reference, options=options, media=media or given.media, **single
    )
    return ColumnRoles(columns, facts, history, tuple(free))


def column_names(rows: list[Row]) -> list[str]:
    return list(dict.fromkeys(name for row in rows for name in row.cells))


def filled(column: str, rows: list[Row]) -> list[JsonValue]:
    """The cells of a column that are not empty."""
    return [cell for row in rows if (cell := row.cells.get(column)) not in (None, "", [], {})]


def _guess_inputs(free: list[str], rows: list[Row], path: Path | str) -> list[str]:
    candidates = [name for name in free if not name.startswith("__")]
    inside = [name for name in candidates if envelope_of(name)]
    by_key = {key(name): name for name in inside or candidates}
    if {"instruction", "input"} <= by_key.keys():  # Alpaca's layout.
        return [by_key["instruction"], by_key["input"]]
    found = usual_columns("input", inside) or usual_columns("input", candidates)
    if len(found) > 1:
        facts = [name for name in free if key(name) in FACTS and name not in found]
        fixes = {f"To use {name!r}": Columns(input=(*facts, name) if facts else name) for name in found}
        fixes["To join them"] = Columns(input=(*facts, *found))
        raise UnclearColumns(f"{path}: the input could be in {quoted(found, ' or ')}.", fixes)
    # A preference pair may have its question inside each of its two chats.
    whole_chats = [name for name in free if key(name) == "chosen" and turns_in(rows[0].cells.get(name))]
    if found := found or whole_chats or (inside if len(inside) == 1 else []):
        return found
    raise _no_input(column_names(rows), free, path)


def _no_input(present: list[str], free: list[str], path: Path | str) -> BadInput:
    example = next((name for name in free if key(name) in FACTS), (free or present)[0])
    return UnclearColumns(
        f"{path}: cannot tell which column is the input. It has {quoted(present)}. Put a header "
        "such as `input,reference` or `question,A,B,C,D,answer` above the rows, if they have none.",
        {f"If the input is in {example[:60]!r}": Columns(input=example[:200])},
    )


def _guess_reference(
    free: list[str], inputs: tuple[str, ...], rows: list[Row], path: Path | str
) -> str | None:
    if asserted := assertion_columns(free):
        return asserted[0]
    has_replies = any(key(name) in REPLIES for name in free)

    def judges_a_reply(name: str) -> bool:
        is_verdict = key(name) == "correct" or (key(name) == "label" and has_replies)
        return is_verdict and all(str(cell).lower() in {"true", "false"} for cell in filled(name, rows))

    free = [name for name in free if not judges_a_reply(name)]
    if has_reply(rows[0].cells.get(inputs[0])):
        free = [name for name in free if key(name) not in CLASSES]
    return find_column("reference", None, free, path)


def _is_history(name: str, rows: list[Row]) -> bool:
    if key(name) not in HISTORIES or not (cells := filled(name, rows)):
        return False
    is_pairs = key(name) != "context" and isinstance(cells[0], list)
    return is_pairs or any(turns_in(cell) for cell in cells[:20])


def _guess_facts(free: list[str], inputs: tuple[str, ...], rows: list[Row], has_reference: bool) -> list[str]:
    usual = DOCUMENTS if turns_in(rows[0].cells.get(inputs[0])) else FACTS

    def is_fact(name: str) -> bool:
        if key(name) not in usual:
            return False
        # With no reference, `text` may be the answer. If it contains the question, it is the whole example.
        is_vague = key(name) != "body" and any(key(name) in rank for rank in USUAL["input"])
        return not is_vague or (has_reference and not restates(name, inputs[0], rows))

    return list(filter(is_fact, free))


def restates(column: str, other: str, rows: list[Row]) -> bool:
    """Whether the text in `column` contains that in `other`, in every row that has `other`."""
    pairs = ((row.cells.get(column) or "", row.cells.get(other)) for row in rows)
    return all(str(part).strip() in str(whole) for whole, part in pairs if part is not None)

"""The options of a multiple-choice question, from the columns that hold them."""

import json
import re
from collections import defaultdict
from collections.abc import Sequence
from string import ascii_uppercase
from typing import NamedTuple

from pydantic import JsonValue

from coadapt.taskset.columns import Columns, UnclearColumns, quoted
from coadapt.taskset.documents import embedded
from coadapt.taskset.names import OPTION_LISTS, key
from coadapt.taskset.row import Row

_ONE_OPTION = re.compile(
    r"(option|opt|op|choice|answerchoice|alternative|candidate|ending|answer|ans|sol|solution|)([a-j]|\d\d?)"
)
_WRONG_OPTION = re.compile(r"(distractor|(incorrect|wrong)answer)(s|\d)")
LABEL = r"\(?([A-Za-z]|\d\d?) ?[.):]"
_QUOTED = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
NO_OPTIONS = {"If those are not options to choose from": Columns(options="")}


class Option(NamedTuple):
    label: str
    text: str


def option_columns(present: Sequence[str]) -> list[str]:
    """Find the options: one column that lists them, a column for each, or columns of wrong answers."""
    if lists := [name for name in present if key(name) in OPTION_LISTS]:
        return lists[:1]
    series: dict[str, dict[str, str]] = defaultdict(dict)
    for name in present:
        if found := _ONE_OPTION.fullmatch(key(name)):
            series[found[1]][found[2]] = name
    if list(series.get("", {}).values()) == ["a", "b"]:  # These are more likely two operands.
        del series[""]
    for columns in series.values():
        if any(columns.keys() >= set(start) for start in ("ab", "01", "12")):
            return [columns[label] for label in sorted(columns, key=lambda label: label.zfill(2))]
    if "correctanswer" in map(key, present):
        return [name for name in present if _WRONG_OPTION.fullmatch(key(name))]
    return []


def are_wrong_answers(columns: Sequence[str]) -> bool:
    return _WRONG_OPTION.fullmatch(key(columns[0])) is not None


def read_options(row: Row, columns: Sequence[str]) -> list[Option]:
    if len(columns) > 1:
        labels = (found[2] if (found := _ONE_OPTION.fullmatch(key(name))) else "" for name in columns)
        pairs = list(zip(labels, map(row.cells.get, columns), strict=True))
    else:
        pairs = _listed(row.cells.get(columns[0]), row.where)
    is_lone = len(pairs) == 1 and not are_wrong_answers(columns)
    if any(isinstance(cell, dict | list) for _, cell in pairs) or is_lone:
        raise UnclearColumns(
            f"{row.where}: cannot read {quoted(columns)} as the options of a question. "
            'Write them as a list of texts, such as ["yes", "no"].',
            NO_OPTIONS,
        )
    options = [Option(label.upper(), spelled(cell)) for label, cell in pairs]
    while options and not options[-1].text:
        options.pop()
    return _without_own_letters(options)


def _listed(cell: JsonValue, where: str) -> list[tuple[str, JsonValue]]:
    """The label, if there is one, and the text of each option in one cell."""
    if isinstance(cell, str) and re.fullmatch(rf"\[(?:(?:{_QUOTED})\s*+)++\]", cell.strip()):
        cell = f"[{','.join(re.findall(_QUOTED, cell))}]"  # NumPy prints no commas.
    match value := embedded(cell, where):
        case {"label": list(labels), "text": list(texts)} if len(labels) == len(texts):
            return list(zip(map(str, labels), texts, strict=True))
        case dict() if all(re.fullmatch(r"[A-Za-z]|\d\d?", label) for label in value):
            return list(value.items())
        case list():
            return list(map(_item, value))
        case str() if value.strip() and not value.lstrip().startswith(("{", "[")):
            return [("", part) for part in _split(value.strip())]
    return [] if value in (None, "") else [("", [value])]


def _item(item: JsonValue) -> tuple[str, JsonValue]:
    match item:
        case {"label": label, "text": text} | {"key": label, "value": text}:
            return str(label), text
    return "", item


def _split(text: str) -> list[str]:
    """Split a text into options: before each letter if they are lettered, or else at a separator."""
    if re.match(r"\(?[Aa] ?[.):]", text):
        parts: list[str] = []
        for letter in ascii_uppercase[1:]:
            first, *rest = re.split(rf"(?i)\s?[,;|]?\s(?=\(?{letter} ?[.):])", text, maxsplit=1)
            if not rest:
                break
            parts, text = [*parts, first], rest[0]
        if parts:
            return [*parts, text]
    return text.split(next((mark for mark in "\n|;," if mark in text), "\n"))


def _without_own_letters(options: list[Option]) -> list[Option]:
    """Strip leading letters, as in `A) 5`, from the texts. An option with no label gets its letter."""
    letters = [ascii_uppercase[place : place + 1] for place in range(len(options))]
    leads = [re.match(LABEL, option.text) for option in options]
    if [lead and lead[1].upper() for lead in leads] == letters:
        options = [Option(label, re.sub(rf"^{LABEL}\s*", "", text)) for label, text in options]
    return [Option(label or letter, text) for (label, text), letter in zip(options, letters, strict=True)]


def spelled(value: JsonValue) -> str:
    if isinstance(value, list) and len(value) == 1:
        value = value[0]
    return value.strip() if isinstance(value, str) else "" if value is None else json.dumps(value)

"""Reads rows from a grid of text cells, which may have a title above its header and gaps between rows."""

import csv
import itertools
import logging
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from coadapt.core.errors import BadInput
from coadapt.taskset.limits import MAX_BYTES, MAX_ROWS, MAX_VALUES, check_size, too_many
from coadapt.taskset.row import Row, plain_name

logger = logging.getLogger(__name__)

Grid = list[tuple[int, list[str]]]
"""The rows that are not empty, each with its number in the file."""

_SEPARATORS = ",\t;|"
_HEAD = 30
"""How many rows are searched for the header."""


class HeaderRow(NamedTuple):
    known: int
    """How many of its cells are expected column names."""
    position: int


def header_of(grid: Grid, names: set[str]) -> HeaderRow:
    """Find the header: the first row with several expected names, or else the first as wide as the data."""
    head = [[cell for cell in cells if cell.strip()] for _, cells in grid[:_HEAD]]
    widths = Counter(len(cells) for cells in head)
    usual = max(widths, key=lambda width: (widths[width], width))
    known = [len({plain_name(cell) for cell in cells} & names) for cells in head]
    first_wide = next(index for index, cells in enumerate(head) if len(cells) >= usual)
    # A single expected name below that row is more likely data, such as the label "question".
    several = [index for index, count in enumerate(known) if count > 1]
    alone = [index for index in range(first_wide, -1, -1) if known[index]]
    position = (several or alone or [first_wide])[0]
    return HeaderRow(known[position], position)


def grid_rows(grid: Grid, place: str, names: set[str]) -> list[Row]:
    """Convert a grid to rows. `place` is the text that comes before a row's number in messages."""
    if not grid:
        return []
    source = place.rpartition(",")[0]
    check_size(source, columns=max(sum(map(bool, cells)) for _, cells in grid[:_HEAD]))
    (line, header), *body = grid[header_of(grid, names).position :]
    check_size(source, rows=len(body), values=len(header) * len(body))
    header = [" ".join(name.split()) for name in header]
    if twice := [name for name, count in Counter(header).items() if name and count > 1]:
        raise BadInput(f"{place} {line}: two columns are named {twice[0]!r}. Rename or remove one.")
    if body and _is_total(body[-1][1]):
        logger.warning(f"{place} {body.pop()[0]}: the last row looks like a total, so it was left out.")
    rows = []
    for line, cells in body:
        if any(cell.strip() for cell in cells[len(header) :]):
            raise BadInput(
                f"{place} {line}: the row has {len(cells)} cells but the header has {len(header)}. "
                "Put double quotes around a cell that holds the separator."
            )
        if [cell.strip() for cell in cells] == header:
            continue
        pairs = enumerate(itertools.zip_longest(header, cells[: len(header)], fillvalue=""), 1)
        named = {name or f"column {number}": cell for number, (name, cell) in pairs if name or cell.strip()}
        rows.append(Row(f"{place} {line}", dict(named)))
    return rows


def _is_total(cells: list[str]) -> bool:
    label, *sums = (cell for cell in cells if cell.strip())
    return plain_name(label) in {"total", "totals", "grandtotal"} and not any(map(str.isalpha, "".join(sums)))


def delimited_grid(text: str, path: Path, names: set[str]) -> Grid:
    """Split a CSV file into cells, using the separator that fits it best."""
    csv.field_size_limit(MAX_BYTES)
    if hint := re.match(r'"?sep=(.)"?[,;\t]*\n', text, re.IGNORECASE):
        separator, text = hint[1], text[hint.end() - 1 :]
    else:
        separator = max(_SEPARATORS, key=lambda separator: _fit(text, separator, names))
    if _has_more_cells(text, separator, MAX_VALUES):
        raise too_many("values", MAX_VALUES, path)
    try:
        grid = list(itertools.islice(_split(text, separator, strict=True), _HEAD + MAX_ROWS + 2))
    except _BadQuote as error:
        if separator != "\t":
            raise BadInput(
                f"{path}, line {error.line}: a quoted cell does not end properly. "
                'Close its quotes, and write a quote inside it twice ("").'
            ) from None
        # Programs that write TSV seldom quote cells, so a leading quotation mark may be part of the text.
        check_size(path, values=text.count("\t") + text.count("\n"))
        lines = enumerate(text.split("\n"), 1)
        return [(number, line.split("\t")) for number, line in lines if line.strip()]
    return grid


def _has_more_cells(text: str, separator: str, limit: int) -> bool:
    """Whether `text` has more than `limit` cells. They are counted without being allocated."""
    if text.count(separator) + text.count("\n") <= limit:
        return False
    ends = re.escape(separator) + "\n"
    cell = rf'(?: *+"(?:[^"]++|"")*+")?+[^{ends}]*+[{ends}]'
    return re.match(rf"(?:{cell}){{{limit + 1}}}+", text) is not None


class _BadQuote(Exception):
    def __init__(self, line: int) -> None:
        self.line = line


def _split(text: str, separator: str, strict: bool) -> Iterator[tuple[int, list[str]]]:
    lines = (found[0] for found in re.finditer(r".*\n|.+", text))
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)
    line = 1
    try:
        for cells in reader:
            if any(cell.strip() for cell in cells):
                yield line, cells
            line = reader.line_num + 1
    except csv.Error:
        raise _BadQuote(line) from None


def _fit(text: str, separator: str, names: set[str]) -> tuple[int, float]:
    """Rate a separator: by the expected names in the header, then by the share of rows of its width."""
    grid = list(itertools.islice(_split(text[:200_000], separator, strict=False), 100))
    if not grid:
        return 0, 0.0
    known, position = header_of(grid, names)
    widths = [len(cells) for _, cells in grid[position:]]
    agree = widths.count(widths[0]) / len(widths)
    # A file with one column has no separator, and its cells may hold commas. So a separator that splits
    # nothing still gets half the score.
    return known, agree if widths[0] > 1 else agree / 2

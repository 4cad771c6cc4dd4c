"""A program that reads a workbook on standard input and prints the cells of its visible sheets as JSON.

It runs in a process of its own, with limited memory. calamine allocates every cell between a sheet's corners
and every use of a shared string, and aborts the process where that fails.
"""

import contextlib
import datetime
import io
import json
import resource
import sys
from collections.abc import Iterator

from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

TOO_LARGE = 3
"""The exit status for a workbook that is past a limit."""

_MEMORY_BYTES = 1536 * 2**20


def main(max_values: int, max_bytes: int) -> int:
    """Print `[sheet, row number, cells]` on one line for each row that is not empty."""
    with contextlib.suppress(ValueError, OSError):  # A lower limit is in force already.
        resource.setrlimit(resource.RLIMIT_DATA, (_MEMORY_BYTES, _MEMORY_BYTES))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    values = size = 0
    try:
        for sheet, number, row in _rows(sys.stdin.buffer.read()):
            cells = [_shown(cell) for cell in row]
            values, size = values + len(cells), size + sum(map(len, cells))
            if values > max_values or size > max_bytes:
                return TOO_LARGE
            if any(cell.strip() for cell in cells):
                sys.stdout.buffer.write(json.dumps([sheet, number, cells]).encode() + b"\n")
    except CalamineError as error:
        sys.exit(str(error))
    except MemoryError:
        return TOO_LARGE
    return 0


def _rows(data: bytes) -> Iterator[tuple[str, int, list[object]]]:
    book = CalamineWorkbook.from_filelike(io.BytesIO(data))
    for about in book.sheets_metadata:
        if about.visible == SheetVisibleEnum.Visible and (sheet := book.get_sheet_by_name(about.name)).start:
            margin = [""] * sheet.start[1]
            for number, row in enumerate(sheet.iter_rows(), 1):
                yield about.name, number, [*margin, *row]


def _shown(cell: object) -> str:
    """A typed cell as text. A workbook stores 7 as 7.0, and shows no more than 15 digits."""
    if isinstance(cell, bool):
        return str(cell).upper()
    if isinstance(cell, float):
        return str(int(cell)) if cell.is_integer() and abs(cell) < 2**53 else f"{cell:.15g}"
    if isinstance(cell, datetime.datetime) and cell.time() == datetime.time():
        return str(cell.date())
    return str(cell).replace("\r\n", "\n")


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))

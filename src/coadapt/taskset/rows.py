"""Rows from any file that holds a table. The content decides the format, whatever the extension says."""

import datetime
import io
import logging
from collections.abc import Collection
from pathlib import Path

from coadapt.core.errors import BadInput
from coadapt.taskset.documents import json_rows, json_value, looks_like_json
from coadapt.taskset.grids import Grid, delimited_grid, grid_rows, header_of
from coadapt.taskset.row import Row, plain_name
from coadapt.taskset.text import MAX_BYTES, decode, read_bytes

logger = logging.getLogger(__name__)

_ZIP, _OLE = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"


def read_rows(path: Path, expected: Collection[str] = ()) -> list[Row]:
    """The rows of a JSON Lines, JSON, CSV, TSV, Excel or Parquet file, without empty ones.

    `expected` holds likely column names. They tell the header from a title, and the data from other sheets.
    """
    data, names = read_bytes(path), {plain_name(name) for name in expected}
    if data.startswith(b"PAR1") and (data.endswith(b"PAR1") or path.suffix.lower() == ".parquet"):
        rows = _parquet_rows(data, path)
    elif data.startswith((_ZIP, _OLE)):
        rows = _workbook_rows(data, path, names)
    elif data.startswith(b"\x1f\x8b"):
        raise BadInput(f"{path} is compressed with gzip. Unpack it first.")
    elif looks_like_json(text := _unfenced(decode(data, path)), path):
        rows = json_rows(text, path)
    else:
        rows = grid_rows(delimited_grid(text, path, names), f"{path}, line", names)
    if not rows:
        raise BadInput(f"{path} has no rows of data. A table needs a header and at least one row under it.")
    return rows


def _unfenced(text: str) -> str:
    """Without the Markdown fence around a table that was copied from a chat. Line numbers are kept."""
    first, _, rest = text.partition("\n")
    if first.startswith("```") and rest.rstrip().endswith("\n```"):
        return "\n" + rest.rstrip().removesuffix("```")
    return text


def _parquet_rows(data: bytes, path: Path) -> list[Row]:
    import pyarrow
    import pyarrow.parquet

    try:
        file = pyarrow.parquet.ParquetFile(io.BytesIO(data))
        groups = range(file.num_row_groups)
        _check_unpacked(sum(file.metadata.row_group(group).total_byte_size for group in groups), path)
        records = file.read(use_threads=False).to_pylist(maps_as_pydicts="strict")
    except (pyarrow.ArrowException, OSError, KeyError) as error:
        raise BadInput(f"{path} is not a whole Parquet file ({error}). Export it again.") from None
    rows = []
    for number, record in enumerate(records, 1):
        where = f"{path}, row {number}"
        rows.append(Row(where, {name: json_value(cell, where) for name, cell in record.items()}))
    return rows


def _workbook_rows(data: bytes, path: Path, names: set[str]) -> list[Row]:
    sheets = {name: grid for name, grid in _sheets(data, path).items() if len(grid) > 1}
    if not sheets:
        return []
    chosen = max(sheets, key=lambda name: (min(header_of(sheets[name], names).known, 2), len(sheets[name])))
    if others := [repr(name) for name in sheets if name != chosen]:
        logger.warning(f"{path}: read the sheet {chosen!r}, and not {', '.join(others)}.")
    return grid_rows(sheets[chosen], f"{path}, sheet {chosen!r}, row", names)


def _sheets(data: bytes, path: Path) -> dict[str, Grid]:
    import zipfile

    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    try:
        if data.startswith(_ZIP):
            _check_unpacked(sum(item.file_size for item in zipfile.ZipFile(io.BytesIO(data)).filelist), path)
        book = CalamineWorkbook.from_filelike(io.BytesIO(data))
        shown = [sheet.name for sheet in book.sheets_metadata if sheet.visible == SheetVisibleEnum.Visible]
        sheets = {name: book.get_sheet_by_name(name).to_python(skip_empty_area=False) for name in shown}
    except (CalamineError, zipfile.BadZipFile) as error:
        raise BadInput(f"Cannot open {path} as a workbook ({error}). Save it as .xlsx or CSV.") from None
    return {
        name: [(number, [_shown(cell) for cell in row]) for number, row in enumerate(rows, 1) if _filled(row)]
        for name, rows in sheets.items()
    }


def _filled(row: Collection[object]) -> bool:
    return any(str(cell).strip() for cell in row)


def _shown(cell: object) -> str:
    """A typed cell as text. A workbook stores 7 as 7.0, and shows no more than 15 digits."""
    if isinstance(cell, bool):
        return str(cell).upper()
    if isinstance(cell, float):
        return str(int(cell)) if cell.is_integer() and abs(cell) < 2**53 else f"{cell:.15g}"
    if isinstance(cell, datetime.datetime) and cell.time() == datetime.time():
        return str(cell.date())
    return str(cell).replace("\r\n", "\n")


def _check_unpacked(size: int, path: Path) -> None:
    if size > MAX_BYTES:
        raise BadInput(f"{path} unpacks to over {MAX_BYTES // 2**20} MB, the limit. Use a sample of it.")

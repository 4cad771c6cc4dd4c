"""Reads rows from any file that holds a table. The format is detected from the content, not the name."""

import re
from collections.abc import Collection
from pathlib import Path

from coadapt.core.errors import BadInput
from coadapt.taskset.documents import json_rows, looks_like_json
from coadapt.taskset.grids import delimited_grid, grid_rows
from coadapt.taskset.limits import check_size, out_of_memory
from coadapt.taskset.row import Row, plain_name
from coadapt.taskset.text import decode, read_bytes

_ZIP, _OLE = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"
_COMPRESSED = re.compile(
    rb"(?P<gzip>\x1f\x8b)|(?P<bzip2>BZh\d1AY&SY)|(?P<xz>\xfd7zXZ)|(?P<zstd>\x28\xb5\x2f\xfd)"
)


def read_rows(path: Path, expected: Collection[str] = ()) -> list[Row]:
    """The rows of a JSON Lines, JSON, CSV, TSV, Excel or Parquet file, without empty ones.

    `expected` holds likely column names. They tell the header from a title, and the data from other sheets.
    """
    try:
        rows = _rows(read_bytes(path), path, {plain_name(name) for name in expected})
    except MemoryError:
        raise out_of_memory(path) from None
    if not rows:
        raise BadInput(f"{path} has no rows of data. A table needs a header and at least one row under it.")
    check_size(path, columns=len({name for row in rows for name in row.cells}))
    return rows


def _rows(data: bytes, path: Path, names: set[str]) -> list[Row]:
    if data.startswith(b"PAR1") and (data.endswith(b"PAR1") or path.suffix.lower() == ".parquet"):
        from coadapt.taskset.parquet import parquet_rows

        return parquet_rows(data, path)
    if data.startswith((_ZIP, _OLE)):
        from coadapt.taskset.workbooks import workbook_rows

        return workbook_rows(data, path, names)
    if packed := _COMPRESSED.match(data):
        raise BadInput(f"{path} is compressed with {packed.lastgroup}. Unpack it first.")
    if looks_like_json(text := _unfenced(decode(data, path)), path):
        return json_rows(text, path)
    if path.suffix.lower() in {".yaml", ".yml"}:
        raise BadInput(f"{path} is YAML, which is not read. Save its tasks as JSON or CSV.")
    return grid_rows(delimited_grid(text, path, names), f"{path}, line", names)


def _unfenced(text: str) -> str:
    """Remove the Markdown fence around a table that was copied from a chat, keeping the line numbers."""
    if text.startswith("```") and (rest := text.partition("\n")[2]).rstrip().endswith("\n```"):
        return "\n" + rest.rstrip().removesuffix("```")
    return text

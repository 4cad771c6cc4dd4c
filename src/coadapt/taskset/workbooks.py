"""Reads rows from the sheet of a workbook that holds the tasks."""

import io
import json
import logging
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

from coadapt.core.errors import BadInput
from coadapt.taskset import sheets
from coadapt.taskset.grids import Grid, grid_rows, header_of
from coadapt.taskset.limits import MAX_BYTES, MAX_VALUES, check_size
from coadapt.taskset.row import Row

logger = logging.getLogger(__name__)


def workbook_rows(data: bytes, path: Path, names: set[str]) -> list[Row]:
    grids = {name: grid for name, grid in _grids(data, path).items() if len(grid) > 1}
    if not grids:
        return []
    chosen = max(grids, key=lambda name: (min(header_of(grids[name], names).known, 2), len(grids[name])))
    if others := [repr(name) for name in grids if name != chosen]:
        logger.warning(f"{path}: read the sheet {chosen!r}, and not {', '.join(others)}.")
    return grid_rows(grids[chosen], f"{path}, sheet {chosen!r}, row", names)


def _grids(data: bytes, path: Path) -> dict[str, Grid]:
    check_size(path, unfolded_bytes=_unpacked_bytes(data))
    command = [sys.executable, "-P", sheets.__file__, str(MAX_VALUES), str(MAX_BYTES)]
    with tempfile.TemporaryFile() as lines:
        done = subprocess.run(command, input=data, stdout=lines, stderr=subprocess.PIPE, check=False)
        if done.returncode == sheets.TOO_LARGE or done.returncode < 0:
            raise BadInput(
                f"{path} unfolds to over {MAX_VALUES:,} cells or {MAX_BYTES // 2**20} MB, the limit. "
                "Delete any stray cell far from the table, or use a sample of it."
            )
        if done.returncode:
            cause = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
            raise BadInput(f"Cannot open {path} as a workbook ({cause}). Save it as .xlsx or CSV.")
        lines.seek(0)
        grids: dict[str, Grid] = {}
        for sheet, number, cells in map(json.loads, lines):
            grids.setdefault(sheet, []).append((number, cells))
    return grids


def _unpacked_bytes(data: bytes) -> int:
    try:
        return sum(item.file_size for item in zipfile.ZipFile(io.BytesIO(data)).filelist)
    except zipfile.BadZipFile:  # An .xls file is no archive.
        return len(data)

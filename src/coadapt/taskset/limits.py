"""Limits on a task file's contents. A few bytes can expand to millions of values, so size is not enough."""

from pathlib import Path

from coadapt.core.errors import BadInput

MAX_BYTES = 512 * 2**20
"""The limit on a file's size, and on the size of its text once it is unpacked."""
MAX_ROWS = 500_000
MAX_COLUMNS = 2_000
MAX_VALUES = 5_000_000
"""The limit on the number of cells, counting the items of any lists and objects in them."""
MAX_DEPTH = 64
MAX_MEDIA_BYTES = 20 * 2**20
"""The limit on the media of one task. Providers take requests of about this size."""
MAX_MEDIA_FILE_BYTES = 2 * 2**30
"""The limit on all the media files that one task file names, since they are held in memory."""


def check_size(
    where: Path | str, *, rows: int = 0, columns: int = 0, values: int = 0, unfolded_bytes: int = 0
) -> None:
    """Raise `BadInput` if a count is over its limit. Call this before allocating the memory."""
    if unfolded_bytes > MAX_BYTES:
        raise BadInput(f"{where} unfolds to over {MAX_BYTES // 2**20} MB, the limit. Use a sample of it.")
    counts = {"rows": (rows, MAX_ROWS), "columns": (columns, MAX_COLUMNS), "values": (values, MAX_VALUES)}
    for unit, (count, limit) in counts.items():
        if count > limit:
            raise too_many(unit, limit, where)


def too_many(unit: str, limit: int, where: Path | str) -> BadInput:
    return BadInput(f"{where} has over {limit:,} {unit}, the limit. Use a part of it.")


def out_of_memory(path: Path) -> BadInput:
    return BadInput(f"{path} unfolds to more than fits in memory. Use a sample of it.")

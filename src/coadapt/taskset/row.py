"""One row of any table, and how its column names are compared."""

import re
import unicodedata
from dataclasses import dataclass
from functools import lru_cache

from coadapt.core.record import JsonObject


@dataclass(frozen=True)
class Row:
    """One row of a table.

    `where` names its file and line. From a CSV file or a workbook, every cell is text.
    """

    where: str
    cells: JsonObject


@lru_cache(maxsize=4096)
def plain_name(name: str) -> str:
    """A column's name without its case, spaces or punctuation: `Expected Answer` is `expectedanswer`."""
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKC", name).casefold())

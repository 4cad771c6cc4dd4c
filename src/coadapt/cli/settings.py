"""`--set KEY=VALUE`, which is one line of a project file's table."""

import json
import tomllib
from typing import Any

from coadapt.core.errors import BadInput


def table_of(lines: list[str], option: str = "--set") -> dict[str, Any]:
    """Parse the lines as TOML. A shell strips quotes, so a value that is not TOML is taken as a string."""
    try:
        return tomllib.loads("\n".join(map(_quoted, lines)))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise BadInput(f"{option} takes KEY=VALUE, as in TOML, and each key once: {error}.") from None


def _quoted(line: str) -> str:
    key, _, value = (piece.strip() for piece in line.partition("="))
    try:
        tomllib.loads(line)
    except tomllib.TOMLDecodeError:
        if value and not value.startswith(("[", "{", '"', "'")):
            return f"{key} = {json.dumps(value, ensure_ascii=False)}"
    return line

"""Show what failed calls and solved tasks have taught about requests like this one."""

from host import Json
from memory import opening as _bare_opening
from noting import _noted
from recalling import _recall


def opening(task: Json, tools: list[Json]) -> list[Json]:
    """Everything before the first turn, with the closest rules and procedures after the request."""
    return _noted(_bare_opening(task, tools), "\n".join(_recall(task)))

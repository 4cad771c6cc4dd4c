"""What the formats of traces have in common."""

from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Literal

from pydantic import JsonValue

from coadapt.core.errors import BadInput
from coadapt.taskset.documents import embedded
from coadapt.taskset.row import Row, plain_name

Kind = Literal["agent", "model", "tool"]


@dataclass(frozen=True)
class Span:
    """One step of a trace. Its `kind` is "agent" if it is the whole request, and None if it is of no use."""

    where: str
    trace: str
    kind: Kind | None
    time_s: float
    name: str = ""
    input: JsonValue = None
    output: JsonValue = None
    tools: JsonValue = None
    failed: bool = False
    user: str = ""
    conversation: str = ""


@dataclass(frozen=True)
class Mark:
    """A score, a comment or a correction that was given to a trace."""

    trace: str
    name: str
    value: JsonValue = None
    comment: str = ""
    correction: JsonValue = None


def fields_of(row: Row) -> dict[str, Any]:
    """Its cells that are not empty, by their plain names: `traceId` and `trace_id` are both `traceid`."""
    return {plain_name(name): cell for name, cell in row.cells.items() if cell not in (None, "", "null")}


def nested(cell: JsonValue, where: str) -> Any:
    """As `embedded`, for a field whose format says what it holds."""
    return embedded(cell, where)


def seconds_of(time: str | float, where: str) -> float:
    """From ISO 8601, in UTC unless it says otherwise, or from a count since 1970 in any usual unit."""
    if isinstance(time, str) and not time.replace(".", "", 1).isdecimal():
        try:
            moment = datetime.fromisoformat(time.strip('"').removesuffix(" UTC"))
        except ValueError:
            raise BadInput(
                f"{where}: the time {time[:40]!r} is not written like 2026-05-31 12:00:00. A spreadsheet may "
                "have changed it. Import the file as it was exported."
            ) from None
        return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
    count = float(time)
    return next((count / unit for unit in (1, 1e3, 1e6) if count / unit < 1e11), count / 1e9)

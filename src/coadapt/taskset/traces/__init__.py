"""Reads traces as exchanges: OpenTelemetry's GenAI spans, and the exports of Langfuse and LangSmith."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType

from coadapt.core.errors import BadInput
from coadapt.core.traffic import Rated
from coadapt.taskset.row import Row
from coadapt.taskset.rows import read_rows
from coadapt.taskset.traces import langfuse, langsmith, otel
from coadapt.taskset.traces.assembling import exchange_of
from coadapt.taskset.traces.scores import feedback_by_trace
from coadapt.taskset.traces.spans import Mark, Span

_SUFFIXES = (".json", ".jsonl", ".ndjson", ".csv", ".parquet")

logger = logging.getLogger(__name__)


def are_traces(rows: Sequence[Row]) -> bool:
    return _reader_of(rows[0]) is not None


def read_traces(paths: Sequence[Path], score: str | None = None) -> list[Rated]:
    """One exchange for each trace in these files and folders, in order of time. A trace may span files."""
    files = [file for path in paths for file in _files_in(path)]
    if not files:
        raise BadInput(
            f"There is no file of traces. Give one that ends in {', '.join(_SUFFIXES)}, or its folder."
        )
    rows = [row for file in files for row in read_rows(file, ("id", "input", "output", "name"))]
    return rated_of_rows(rows, files[0] if len(files) == 1 else "The files", score)


def rated_of_rows(rows: Sequence[Row], name: Path | str, score: str | None = None) -> list[Rated]:
    spans, marks = defaultdict[str, list[Span]](list), list[Mark]()
    for row in rows:
        if (reader := _reader_of(row)) is None:
            raise BadInput(
                f"{row.where} is no OpenTelemetry span, nor a row of a Langfuse or LangSmith export. "
                "Remove it. A file of tasks or chats is named as `tasks` in coadapt.toml."
            )
        try:
            for found in reader.read(row):
                (marks if isinstance(found, Mark) else spans[found.trace]).append(found)
        except (AttributeError, LookupError, TypeError, ValueError, OverflowError):
            raise BadInput(
                f"{row.where} lacks a field of its format, or has one of another type. Export it again."
            ) from None
    exchanges = sorted(filter(None, map(exchange_of, spans.values())), key=lambda one: (one.time_s, one.id))
    if not exchanges:
        raise BadInput(
            f"{name}: no trace has both a request and a reply that can be read. Export them with their "
            "inputs and outputs, which OpenTelemetry's instrumentations leave out by default."
        )
    if skipped := len(spans) - len(exchanges):
        logger.warning(
            f"{name}: {skipped} of {len(spans)} traces lack a readable request or reply, and are left out."
        )
    feedback = feedback_by_trace(marks, score, name)
    return [Rated(exchange, feedback[exchange.id]) for exchange in exchanges]


def _reader_of(row: Row) -> ModuleType | None:
    return next((reader for reader in (otel, langsmith, langfuse) if reader.recognises(row)), None)


def _files_in(path: Path) -> list[Path]:
    return sorted(file for file in path.rglob("*") if file.suffix in _SUFFIXES) if path.is_dir() else [path]

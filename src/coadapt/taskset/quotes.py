"""Finds the test tasks that a text or a file quotes."""

import bz2
import codecs
import gzip
import hashlib
import logging
import lzma
import re
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import IO, Any

from coadapt.core.errors import BadInput
from coadapt.core.task import Task
from coadapt.taskset.columns import Columns
from coadapt.taskset.reading import read_tasks
from coadapt.taskset.references import answers
from coadapt.taskset.splits import Splits

TABLES = (".jsonl", ".ndjson", ".json", ".csv", ".tsv", ".parquet", ".arrow", ".xlsx", ".xls", ".ods")
MAX_BYTES = 2**28
"""The most bytes of one file that are searched, after unpacking."""

_CHUNK_BYTES, _OVERLAP_BYTES = 2**23, 2**17
_NEARBY_TOKENS = 12
_UNPACK: dict[str, Callable[[Path, str], Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_OPAQUE = {".safetensors", ".gguf", ".pt", ".onnx", ".so", ".png", ".jpg", ".jpeg", ".mp3", ".mp4", ".wav"}
_ESCAPED_CHARACTERS = re.compile(r"(?:\\+u[0-9a-fA-F]{4})+")
_ESCAPED_SPACE = re.compile(r"\\+[nrt]")
_TOKEN = re.compile(r"\w+|[^\w\s\"'\\\u2018\u2019\u201c\u201d]")


class Quotes:
    """Searches for test tasks, ignoring case, spacing, quotation marks and JSON escapes."""

    def __init__(self, splits: Splits, columns: Columns | None = None) -> None:
        self._splits, self._columns = splits, columns
        self._inputs = {task.id: _tokens(task.input) for task in splits.test}

    def in_text(self, text: str, with_short: bool = False) -> set[str]:
        """Return the ids of the test tasks whose input is in `text`.

        An input of a word or two may appear by chance, so it counts only if `with_short` is set and its
        answer follows it.
        """
        tokens, found = _tokens(text), set()
        present = set(tokens.split())
        for task in self._splits.test:
            its = self._inputs[task.id]
            if not (words := its.split()) or not present.issuperset(words) or its not in tokens:
                continue
            is_long = len(words) > 2 or len(task.input) > 12
            if (is_long or (with_short and _is_answered(task, its, tokens))) and self._stands_alone(
                its, tokens
            ):
                found.add(task.id)
        return found

    def in_file(self, path: Path) -> set[str]:
        """Search a file as text, and also read it as tasks, since an input may span several columns."""
        found: set[str] = set()
        if path.suffix.lower() in _OPAQUE:
            return found
        with suppress(OSError, EOFError, RuntimeError, zlib.error, lzma.LZMAError, zipfile.BadZipFile):
            for chunk in _chunks(path):
                found |= self.in_text(chunk)
        if len(found) < len(self._inputs) and {*map(str.lower, path.suffixes)}.intersection(TABLES):
            rows = set(map(_row, self._as_tasks(path)))
            found |= {task.id for task in self._splits.test if _row(task) in rows}
        return found

    def is_test_media(self, path: Path) -> bool:
        """Whether a file has the content of an image or a file that only test tasks have."""
        if not (hashes := self._test_media.get(path.stat().st_size)):
            return False
        return hashlib.sha256(path.read_bytes()).hexdigest() in hashes

    @cached_property
    def _test_media(self) -> dict[int, set[str]]:
        """The hashes of the media that only test tasks have, by its size."""
        splits, by_size = self._splits, defaultdict(set)
        known = {item.key for task in (*splits.train, *splits.validation) for item in task.all_media}
        for item in (item for task in splits.test for item in task.all_media):
            if item.data and item.key not in known:
                by_size[len(item.data)].add(item.sha256)
        return by_size

    @cached_property
    def _others(self) -> set[str]:
        return {_tokens(task.input) for task in (*self._splits.train, *self._splits.validation)}

    def _stands_alone(self, its: str, tokens: str) -> bool:
        """Whether the input appears other than as all or part of a training or validation task."""
        within = sum(tokens.count(other) * other.count(its) for other in self._others if its in other)
        return tokens.count(its) > within

    def _as_tasks(self, path: Path) -> list[Task]:
        reader = logging.getLogger("coadapt.taskset")
        level = reader.level
        # The user did not ask to read this file, so warnings about it would be confusing.
        reader.setLevel(logging.ERROR)
        try:
            return read_tasks(path, None, self._columns)
        except BadInput:
            return []
        finally:
            reader.setLevel(level)


def _row(task: Task) -> tuple[str, ...]:
    return _tokens(task.input), repr(task.reference), *(item.key for item in task.media)


def _tokens(text: str) -> str:
    """Split `text` into words and symbols, each with a space on both sides."""
    text = _ESCAPED_CHARACTERS.sub(_unescaped, text)
    return f" {'  '.join(_TOKEN.findall(_ESCAPED_SPACE.sub(' ', text).casefold()))} "


def _unescaped(escapes: re.Match[str]) -> str:
    return bytes.fromhex(re.sub(r"\\+u", "", escapes[0])).decode("utf-16-be", errors="replace")


def _is_answered(task: Task, its: str, tokens: str) -> bool:
    following = (
        " ".join(rest.split(maxsplit=_NEARBY_TOKENS)[:_NEARBY_TOKENS]) for rest in tokens.split(its)[1:]
    )
    return any(_tokens(answer) in _tokens(rest) for rest in following for answer in answers(task.reference))


def _chunks(path: Path) -> Iterator[str]:
    left = MAX_BYTES
    for stream in _streams(path):
        with stream:
            tail, encoding = b"", ""
            while left > 0 and (chunk := stream.read(_CHUNK_BYTES)):
                encoding = encoding or ("utf-16-le" if chunk.startswith(codecs.BOM_UTF16_LE) else "utf-8")
                yield (tail + chunk).decode(encoding, errors="replace")
                tail, left = chunk[-_OVERLAP_BYTES:], left - len(chunk)


def _streams(path: Path) -> Iterator[IO[bytes]]:
    if not zipfile.is_zipfile(path):
        yield _UNPACK.get(path.suffix.lower(), open)(path, "rb")
        return
    with zipfile.ZipFile(path) as archive:
        yield from map(archive.open, archive.infolist())

"""A unified diff as a list of files, so that a long one cannot push another off the page."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import PurePosixPath

from coadapt.core.overlay import EDITABLE
from coadapt.pages.words import clip

_PROSE = {".md", ".txt", ".rst"}
_DATA = {".json", ".jsonl", ".csv", ".tsv", ".sha256"}
_TONES = {"+": "added", "-": "removed", "@": "file"}
_HEADING = re.compile(
    r"^--- (?:a/)?(?P<old>.*)\n\+\+\+ (?:b/)?(?P<new>.*)\n(?=@@)"
    r"|^(?=(?:deleted|new empty) file (?P<whole>.*)$|(?P<binary>[^ +\n-].*?): was )",
    re.MULTILINE,
)


@dataclass
class FileDiff:
    path: str
    lines: list[str] = field(default_factory=list)

    def count(self, sign: str) -> int:
        return sum(line.startswith(sign) for line in self.lines)

    @property
    def size(self) -> int:
        return sum(len(line) + 1 for line in self.lines)

    def stretches(self, room: int | None = None) -> list[tuple[str, str]]:
        """Runs of lines of one kind, each with its class in the style sheet, in about `room` characters."""
        lines = self.lines if room is None else clip("\n".join(self.lines), room).split("\n")
        return [(tone, "\n".join(run)) for tone, run in groupby(lines, lambda line: _TONES.get(line[:1], ""))]


def files_of(diff: str) -> list[FileDiff]:
    """Each file of a diff, code first."""
    headings, files = list(_HEADING.finditer(diff)), dict[str, FileDiff]()
    paths = ["", *map(_path, headings)]
    starts, ends = [0, *(one.end() for one in headings)], [*(one.start() for one in headings), len(diff)]
    for path, start, end in zip(paths, starts, ends, strict=True):
        if text := diff[start:end].removesuffix("\n"):
            files.setdefault(path, FileDiff(path)).lines += text.split("\n")
    return [files[path] for path in code_first(files)]


def code_first(paths: Iterable[str]) -> list[str]:
    """First code, then prose, then data."""
    suffixes = {path: PurePosixPath(path).suffix for path in paths}
    return sorted(suffixes, key=lambda path: (suffixes[path] in _DATA, suffixes[path] in _PROSE, path))


def shown_path(path: str) -> str:
    """A program's file, as its user knows it."""
    return path.removeprefix(EDITABLE)


def _path(heading: re.Match[str]) -> str:
    new = heading["new"] if heading["new"] != "/dev/null" else heading["old"]
    return new or heading["whole"] or heading["binary"] or ""

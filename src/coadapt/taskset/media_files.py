"""Reads the files that tasks name. A task file may come from anyone, and a provider is sent what it names."""

import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from coadapt.core.errors import BadInput
from coadapt.core.media import Media, type_of
from coadapt.core.task import Task
from coadapt.taskset.limits import MAX_MEDIA_BYTES, MAX_MEDIA_FILE_BYTES
from coadapt.taskset.media_cells import KNOWN_TYPES, PLACEHOLDER, TEXT_TYPES
from coadapt.taskset.text import decode, read_bytes

_KEY = re.compile(r"PRIVATE[ +]KEY[-+]|(?<![\w/.-])(sk-|gh[opsu]_|hf_|AIza|AKIA)(?=[\w-]*[A-Z\d])[\w-]{16}")
_SMALLER = f"over {MAX_MEDIA_BYTES // 2**20} MB, the limit for a task. Make it smaller."


def folder_of(source: Path | str) -> Path:
    """Where paths start: at the task file's folder, or for rows in memory at the working directory."""
    return (source.parent if isinstance(source, Path) else Path()).resolve()


class MediaFiles:
    """The media files of one task file, each read once. `source` is that file, or a name for some rows."""

    def __init__(self, source: Path | str) -> None:
        self._source, self._folder = source, folder_of(source)
        self._known: dict[Path, Media] = {}
        self._size = 0

    def complete(self, task: Task, attached: Sequence[Media], where: str) -> Task:
        """Return the task with its files read, and with the media of its row's columns.

        That media takes the place of any placeholders in the chat, and the rest goes with the input.
        """
        if (wanted := task.all_media.count(PLACEHOLDER)) > len(attached):
            raise BadInput(
                f"{where}: the chat has places for {wanted} images or files, and the row has "
                f"{len(attached)}. Add them, or name their column as `media` under [columns]."
            )
        waiting = iter(attached)

        def filled(media: Iterable[Media]) -> tuple[Media, ...]:
            return tuple(self._read(next(waiting) if item == PLACEHOLDER else item, where) for item in media)

        context = tuple(message.but(media=filled(message.media)) for message in task.context)
        task = task.but(context=context, media=filled(task.media) + filled(waiting))
        if sum(len(item.data) for item in task.all_media) > MAX_MEDIA_BYTES:
            raise BadInput(f"{where}: the media is {_SMALLER}")
        return task

    def _read(self, media: Media, where: str) -> Media:
        if media.path is None:
            return media
        path = self._allowed(media.path, where)
        if path not in self._known:
            self._known[path] = _load(path, where)
            self._size += len(self._known[path].data)
        if self._size > MAX_MEDIA_FILE_BYTES:
            raise BadInput(
                f"{self._source} names over {MAX_MEDIA_FILE_BYTES // 2**30} GB of files, the limit. Use a "
                "sample of it, or smaller files."
            )
        return self._known[path].but(name=media.name)

    def _allowed(self, named: Path, where: str) -> Path:
        """Return the file's real path, if a task may name it."""
        said, is_file = f"{where}: {str(named)[:200]!r}", isinstance(self._source, Path)
        path = self._folder if "\0" in str(named) else Path(os.path.realpath(self._folder / named))
        if not path.is_relative_to(self._folder):
            fix = "Copy it into the task file's folder." if is_file else "Give its bytes instead."
            raise BadInput(f"{said} leads out of {self._folder}, and is not read. {fix}")
        if any(part.startswith(".") for part in path.relative_to(self._folder).parts):
            raise BadInput(f"{said} is hidden, or in a hidden folder, and is not read. Move it.")
        if not os.path.isfile(path):  # noqa: PTH113  # Path raises on a long name.
            raise BadInput(
                f"{said} is no file in {self._folder}. Mend the path. If the agent needs no media, write "
                'media = "" under [columns].'
            )
        if is_file and path.samefile(self._source):
            raise BadInput(f"{said} is the task file, which holds the references. Name another file.")
        return path


def _load(path: Path, where: str) -> Media:
    if path.stat().st_size > MAX_MEDIA_BYTES:
        raise BadInput(f"{where}: {path} is {_SMALLER}")
    data = read_bytes(path)
    if kind := type_of(data):
        return Media.of(data, kind).but(path=path)
    if not (data and (kind := TEXT_TYPES.get(path.suffix.lower(), ""))):
        raise BadInput(f"{where}: {path} is empty, damaged or of an unknown type. Give {KNOWN_TYPES}.")
    if _KEY.search(text := decode(data, path)):
        raise BadInput(f"{where}: {path} seems to hold a key, and is not sent to a model. Take the key out.")
    return Media.of(text.encode(), kind).but(path=path)

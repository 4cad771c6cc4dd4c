"""Guesses which columns hold media. A name is not enough: `image` may be a container, and `file` a source."""

import mimetypes
import os
import re
from collections.abc import Mapping
from pathlib import Path

from pydantic import JsonValue

from coadapt.taskset.media_cells import is_address, is_inline, items_of, path_of
from coadapt.taskset.media_files import folder_of
from coadapt.taskset.names import is_about_the_answer, is_media, media_word

_NONE, _MISSING, _ADDRESSES, _FILES, _BYTES = range(5)
"""How a column holds media, from the weakest sign to the strongest."""
_NOT_TEXT = ("image/", "audio/", "video/", "application/pdf")


def media_columns(columns: Mapping[str, list[JsonValue]], source: Path | str, own_scorer: bool) -> list[str]:
    """Return the names of the columns whose cells are media.

    `image` and `image_url` are taken to give the same thing twice, and the better form is used. If none of a
    column's files exists, that is reported as the tasks are read, unless the user's scorer may want the text.
    """
    best: dict[tuple[str, ...], tuple[int, str]] = {}
    for name, cells in columns.items():
        if word := media_word(name):
            least = _FILES if not is_media(name) else _ADDRESSES if own_scorer else _MISSING
            form = _form(name, cells, folder_of(source))
            thing = word, *re.findall(r"\d+", name.removesuffix("64"))
            if form >= least and form > best.get(thing, (_NONE,))[0]:
                best[thing] = form, name
    return [name for _, name in best.values()]


def holds_bytes(name: str, cells: list[JsonValue]) -> bool:
    """Whether a column of any name holds the content of media that the agent may need."""
    return not is_about_the_answer(name) and any(map(is_inline, cells[:20]))


def may_hold_media(name: str, cells: list[JsonValue], source: Path | str) -> bool:
    """Whether the user should be told that a column was not read as media."""
    if not media_word(name):
        return holds_bytes(name, cells)
    is_named_so, folder = bool(cells) and is_media(name), folder_of(source)
    return is_named_so or holds_bytes(name, cells) or any(_exists(text, folder) for text in _places(cells))


def _form(name: str, cells: list[JsonValue], folder: Path) -> int:
    if any(isinstance(cell, dict) and cell.get("bytes") for cell in cells):
        return _BYTES
    if any(is_inline(items_of(cell)) for cell in cells):
        return _BYTES
    places = _places(cells)
    paths = [text for text in places if not is_address(text)]
    named = [text for text in paths if (mimetypes.guess_type(f"/{text}")[0] or "").startswith(_NOT_TEXT)]
    if any(_exists(text, folder) for text in (paths if is_media(name) else named)):
        return _FILES
    if len(paths) < len(places):
        return _ADDRESSES
    is_attached = media_word(name) == "attachment" and any(re.fullmatch(r"\S+\.\w{2,4}", p) for p in paths)
    return _MISSING if named or is_attached else _NONE


def _places(cells: list[JsonValue]) -> list[str]:
    items = (item for cell in cells for item in items_of(cell))
    places = (item.get("path") or item.get("url") if isinstance(item, dict) else item for item in items)
    return [place for place in places if isinstance(place, str)]


def _exists(text: str, folder: Path) -> bool:
    return os.path.isfile(folder / path_of(text))  # noqa: PTH113  # Path raises on a long name.

"""Media as a cell or a content part gives it: as bytes, as a URL or as a path. No file is opened here."""

import base64
import mimetypes
import re
from pathlib import Path, PurePosixPath
from urllib.parse import unquote, unquote_to_bytes

from pydantic import JsonValue

from coadapt.core.errors import BadInput
from coadapt.core.media import Media, type_of
from coadapt.taskset.documents import embedded

TEXT_TYPES = {".txt": "text/plain", ".md": "text/markdown", ".csv": "text/csv", ".html": "text/html"}
KNOWN_TYPES = "PNG, JPEG, GIF, WebP, PDF, WAV, MP3, FLAC or Ogg, or a .txt, .md, .csv or .html file"
PLACEHOLDER = Media(type="*/*")
"""A part such as Hugging Face's `{"type": "image"}`, which stands for the next item of the row's media."""

_DATA_URL = re.compile(r"data:([\w.+-]+/[\w.+-]+|)(?:;[\w-]+=[^;,]*)*(;base64)?,", re.IGNORECASE)
_ADDRESS = re.compile(r"https?://[^/\s]+([^?#]*)", re.IGNORECASE)
_KINDS = ("image", "audio", "video", "file", "document", "image_url", "audio_url", "video_url")
_PARTS = (*_KINDS, "input_image", "input_file", "input_audio")
_UNTYPED = ("inlineData", "inline_data", "fileData", "file_data")
"""Gemini's parts, which have no `type`."""
_CONTENT = ("bytes", "base64", "data")
_SOURCES = (*_PARTS, *_UNTYPED, "source", "url", "file_url", "fileUri", "file_uri", "path")


def is_media_part(part: JsonValue) -> bool:
    """Whether a value is a content part with media, and not other data that happens to have a `type`."""
    if not isinstance(part, dict):
        return False
    keys = {name for name, value in part.items() if value is not None}
    if part.get("type") in ("file", "document"):
        return any(isinstance(part.get(name), dict) for name in ("file", "source")) or "base64" in keys
    if part.get("type") in _PARTS:
        return keys <= {"type", "index"} or not keys.isdisjoint((*_CONTENT, *_SOURCES, "file_id"))
    return any(isinstance(part.get(name), dict) for name in _UNTYPED)


def media_of_part(part: JsonValue, where: str) -> Media | None:
    """Read a content part of OpenAI, Anthropic, Gemini, LangChain or Hugging Face, if it holds media."""
    if not (isinstance(part, dict) and is_media_part(part)):
        return None
    if {name for name, value in part.items() if value is not None} <= {"type", "index"}:
        return PLACEHOLDER
    return _called(_media(part, where), str(part.get("type")))


def media_of_cell(cell: JsonValue, column: str, where: str) -> list[Media]:
    return [_called(_media(item, where), column) for item in items_of(cell, where)]


def items_of(cell: JsonValue, where: str = "A cell") -> list[JsonValue]:
    """The items of a cell that holds one, a list, a list's JSON text, or one on each line."""
    value = embedded(cell, where)
    if isinstance(value, str) and not is_inline(value):
        value = [line.strip() for line in value.splitlines()]
    return [item for item in (value if isinstance(value, list) else [value]) if item]


def is_inline(cell: JsonValue) -> bool:
    """Whether a cell holds the content of some media, and not only its place."""
    if isinstance(cell, dict | list):
        return any(map(is_inline, cell.values() if isinstance(cell, dict) else cell))
    if not isinstance(cell, str):
        return False
    is_base64 = re.match(r"[A-Za-z0-9+/]{32}", cell) and type_of(base64.b64decode(cell[:32]))
    return bool(is_base64 or _DATA_URL.match(cell))


def is_address(text: str) -> bool:
    return _ADDRESS.match(text) is not None


def path_of(text: str) -> Path:
    """The path that a cell spells, perhaps as Windows does or as a `file:` URL."""
    return Path((unquote(text[7:]) if text.startswith("file://") else text).replace("\\", "/"))


def _called(media: Media, word: str) -> Media:
    """Take a URL for an image's if its part or its column says so, since its suffix may not."""
    is_image = re.search("image|img|photo|picture|figure|screenshot", word, re.IGNORECASE)
    return media.but(type="image/*") if is_image and media.url and "image/" not in media.type else media


def _media(value: JsonValue, where: str, name: str = "", declared: str = "") -> Media:
    if isinstance(value, str):
        return _spelled(value.strip(), where, name, declared)
    if not isinstance(value, dict):
        raise BadInput(f"{where}: {str(value)[:60]} is no image or file. Give a path, a URL or its bytes.")

    def first(*keys: str) -> JsonValue:
        return next(filter(None, map(value.get, keys)), "")

    name = str(first("filename", "title")) or name
    declared = str(first("media_type", "mime_type", "mimeType")) or declared
    if value.get("type") == "text" and isinstance(text := value.get("data"), str):  # Anthropic's document.
        return Media.of(text.encode(), "text/plain", name)
    if content := first(*_CONTENT):
        return _inline(str(content), where, name or path_of(str(first("path"))).name, declared)
    if isinstance(content := value.get("file_data"), str):
        return _inline(content, where, name, declared)
    if source := first(*_SOURCES):
        return _media(source, where, name, declared)
    raise BadInput(
        f"{where}: an image or a file has no content, only {', '.join(value)[:100]}. Give its path, URL or "
        "bytes. A provider's file id cannot be read."
    )


def _spelled(text: str, where: str, name: str, declared: str) -> Media:
    if is_inline(text):
        return _inline(text, where, name, declared)
    if address := _ADDRESS.match(text):
        name = name or PurePosixPath(unquote(address[1])).name
        return Media(type=declared or mimetypes.guess_type(f"/{name}")[0] or "*/*", url=text, name=name)
    return Media(type="*/*", name=name or path_of(text).name, path=path_of(text))


def _inline(text: str, where: str, name: str, declared: str) -> Media:
    """Read a data URL or plain base64. The content decides the type, since labels are often wrong."""
    header = _DATA_URL.match(text)
    body, declared = (text[header.end() :], header[1].lower()) if header else (text, declared)
    try:
        is_base64 = not header or header[2]
        data = base64.b64decode("".join(body.split()), validate=True) if is_base64 else unquote_to_bytes(body)
    except ValueError:
        data = b""
    is_text = data and declared in TEXT_TYPES.values()
    if not (kind := type_of(data) or (declared if is_text else "")):
        raise BadInput(
            f"{where}: the content of {name[:80] or 'an image or a file'} is damaged, or of an unknown type. "
            f"Give {KNOWN_TYPES}."
        )
    return Media.of(data, kind, name)

"""Reads a message's content, in any of the protocols: text, images, recordings and files."""

import binascii
import mimetypes
from pathlib import PurePosixPath
from typing import Literal
from urllib.parse import unquote_to_bytes

from coadapt.core.chat import Message
from coadapt.core.media import Media
from coadapt.core.original import Body
from coadapt.models.http.reading import Reading

Role = Literal["system", "user", "assistant", "tool"]
Part = str | Media

_AUDIO_TYPES = {"mp3": "audio/mpeg"}


def read_message(reading: Reading, role: Role, content: object, **fields: object) -> Message:
    """The message whose content is a string, a list of parts, or null."""
    if isinstance(content, str):
        return Message.model_validate({"role": role, "content": content, **fields})
    parts = _parts(reading, content)
    text = "\n".join(part for part in parts if isinstance(part, str))
    media = tuple(part for part in parts if isinstance(part, Media))
    return Message.model_validate({"role": role, "content": text, "media": media, **fields})


def _parts(reading: Reading, content: object) -> list[Part]:
    if content is None or isinstance(content, str):
        return [content or ""]
    parts: list[Part] = []
    for part in content if isinstance(content, list) else [content]:
        try:
            parts += _part(reading, part)
        except ValueError:
            reading.cannot_translate("media whose data is not valid base64")
    return parts


def _part(reading: Reading, part: object) -> list[Part]:
    match part:
        case str(text) | {"text": str(text)} | {"refusal": str(text)}:
            return [text]
        case {"image_url": str(url) | {"url": str(url)}}:
            return [_at(url, "image/*")]
        case {"input_audio": {"data": str(data), "format": str(kind)}}:
            return [Media.of(_decode(data), _AUDIO_TYPES.get(kind, f"audio/{kind}"))]
        case {"type": "file", "file": dict(file)} | {"type": "input_file", **file}:
            return _file(reading, file)
        case {"type": "image" | "document", "source": dict()} if isinstance(part, dict):
            return _source(reading, part)
        case {"file_id": str()}:
            reading.cannot_translate("a provider's `file_id`")
        case _:
            reading.unknown("content part", part)
    return []


def _file(reading: Reading, file: dict[object, object]) -> list[Part]:
    """A file in one of OpenAI's protocols."""
    name = str(file.get("filename") or "")
    named_type = mimetypes.types_map.get(PurePosixPath(name).suffix.lower())
    match file:
        case {"file_data": str(data)} if not data.startswith(("data:", "http://", "https://")):
            return [Media.of(_decode(data), named_type or "application/octet-stream", name)]
        case {"file_data": str(url)} | {"file_url": str(url)}:
            return [_at(url, named_type or "*/*", name)]
        case _:
            reading.cannot_translate("a provider's `file_id`")
            return []


def _source(reading: Reading, block: Body) -> list[Part]:
    """An image or a document in Anthropic's protocol."""
    name = str(block.get("title") or "")
    context: list[Part] = [str(block["context"])] if block.get("context") else []
    if block.get("citations") not in (None, {}, {"enabled": False}):
        reading.cannot_translate("a document's `citations`")
    match block["source"]:
        case {"type": "base64", "data": str(data), "media_type": str(kind)}:
            return [*context, Media.of(_decode(data), kind, name)]
        case {"type": "text", "data": str(text)}:
            return [*context, Media.of(text.encode(), "text/plain", name)]
        case {"type": "url", "url": str(url)}:
            return [*context, _at(url, "image/*" if block["type"] == "image" else "application/pdf", name)]
        case {"type": "content", "content": content}:
            return [*context, *_parts(reading, content)]
        case {"file_id": str()}:
            reading.cannot_translate("a provider's `file_id`")
        case source:
            reading.unknown("source", source)
    return []


def _at(url: str, kind: str, name: str = "") -> Media:
    """The media in a `data:` URL, or else a reference to the address, which is never fetched."""
    if not url.startswith("data:"):
        return Media(type=kind, name=name, url=url)
    head, _, payload = url.partition(",")
    stated, *marks = head.removeprefix("data:").split(";")
    return Media.of(
        _decode(payload) if "base64" in marks else unquote_to_bytes(payload), stated or kind, name
    )


def _decode(data: str) -> bytes:
    try:
        return binascii.a2b_base64(data, strict_mode=True)
    except binascii.Error:
        # Some encoders break lines, leave out the padding, or use the alphabet for URLs.
        plain = "".join(data.split()).replace("-", "+").replace("_", "/")
        return binascii.a2b_base64(plain + "=" * (-len(plain) % 4), strict_mode=True)

"""Adds a checksum to each stored record. SQLite checks its own structure, but not the contents of a row."""

import sqlite3
import zlib


class Damaged(sqlite3.DatabaseError):
    """A row has changed since it was written."""


def pack(text: str) -> bytes:
    """Encode `text` as its CRC-32 followed by its UTF-8 bytes."""
    content = text.encode()
    return zlib.crc32(content).to_bytes(4) + content


def unpack(body: object) -> bytes:
    if not isinstance(body, bytes) or len(body) <= 4 or zlib.crc32(body[4:]).to_bytes(4) != body[:4]:
        raise Damaged("a record does not have its checksum")
    return body[4:]

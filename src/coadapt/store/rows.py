"""Records as the database holds them. SQLite checks its own structure, but never what is in a row."""

import sqlite3
import zlib


class Damaged(sqlite3.DatabaseError):
    """A row that is not as it was written."""


def pack(text: str) -> bytes:
    """`text` in UTF-8, after its CRC-32."""
    content = text.encode()
    return zlib.crc32(content).to_bytes(4) + content


def unpack(body: object) -> bytes:
    if not isinstance(body, bytes) or len(body) <= 4 or zlib.crc32(body[4:]).to_bytes(4) != body[:4]:
        raise Damaged("a record does not have its checksum")
    return body[4:]

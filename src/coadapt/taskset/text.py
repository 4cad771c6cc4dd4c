"""Decodes text files in the encodings that editors and spreadsheets use."""

import logging
import re
from pathlib import Path

from coadapt.core.errors import BadInput
from coadapt.taskset.limits import MAX_BYTES

logger = logging.getLogger(__name__)

_ENCODINGS = (
    "ascii utf-8 utf-8-sig utf-16 utf-16-le utf-16-be utf-32 utf-32-le utf-32-be "
    "cp1250 cp1251 cp1252 cp1253 cp1254 cp1255 cp1256 cp874 cp932 cp949 gb18030 big5hkscs"
)
"""Unicode, and the code pages in which Windows saves a CSV file."""


def read_text(path: Path) -> str:
    """The text of a file, with no byte-order mark and with `\\n` for every line end."""
    return decode(read_bytes(path), path)


def read_bytes(path: Path) -> bytes:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise BadInput(f"{path} is over the limit of {MAX_BYTES // 2**20} MB. Use a sample of it.")
        return path.read_bytes()
    except FileNotFoundError:
        raise BadInput(f"There is no file {path}. Check its name and folder.") from None
    except OSError as error:
        raise BadInput(f"Cannot read {path}: {error.strerror}. Name a file that you may read.") from None


def decode(data: bytes, path: Path) -> str:
    """`data` as `read_text` would give it. `path` is for messages."""
    import chardet

    found = chardet.detect(
        data, max_bytes=len(data) + 1, include_encodings=_ENCODINGS.split(), compat_names=False
    )
    # chardet names no encoding for bytes with control characters, which UTF-8 text may hold.
    encoding = found["encoding"] or "utf-8"
    not_text = BadInput(f"{path} is not a text file. Save it as UTF-8.")
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError:
        raise not_text from None
    # Fixed-width exports pad their cells with zero bytes, and DOS ends a file with Ctrl-Z.
    text = re.sub(r'\x00(?<!\x00\x00)\x00*+(?=[\r\n\t,;|"]|\Z)', "", text).removesuffix("\x1a")
    if "\x00" in text:
        raise not_text
    if not encoding.startswith("utf") and (accent := re.search(r"[^\x00-\x7f]", text)):
        sample = text[max(0, accent.start() - 12) : accent.start() + 24]
        logger.warning(
            f"{path} is not UTF-8 and was read as {encoding}. If {sample!r} looks wrong, save as UTF-8."
        )
    # Concatenated files keep a byte-order mark at the start of each part.
    return text.replace("\r\n", "\n").replace("\r", "\n").replace("\n\ufeff", "\n").lstrip("\ufeff")

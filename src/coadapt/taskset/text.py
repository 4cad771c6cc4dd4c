"""Bytes to text, for files as editors and spreadsheets save them."""

import codecs
import logging
import re
from pathlib import Path

from coadapt.core.errors import BadInput

logger = logging.getLogger(__name__)

MAX_BYTES = 512 * 2**20

# UTF-32's marks come first, because its little-endian one begins with UTF-16's.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8",
}
_SAVE_AS_UTF8 = "Save it as UTF-8."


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
    encoding = _marked(data) or "utf-8"
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        if _marked(data) or _is_mostly_utf8(data):
            line = data[: error.start].decode(encoding, "replace").count("\n") + 1
            raise BadInput(f"{path}, line {line}: this is not valid {encoding}. {_SAVE_AS_UTF8}") from None
        text = _decode_legacy(data, path)
    # Fixed-width exports pad their cells with zero bytes, and DOS ends a file with Ctrl-Z.
    text = re.sub(r'(?<!\x00)\x00++(?=[\r\n\t,;|"]|\Z)', "", text).removesuffix("\x1a")
    if "\x00" in text:
        raise BadInput(f"{path} is not a text file. {_SAVE_AS_UTF8}")
    # Files that were joined end to end keep a mark at the start of each part.
    return text.replace("\r\n", "\n").replace("\r", "\n").replace("\n\ufeff", "\n").lstrip("\ufeff")


def _marked(data: bytes) -> str | None:
    """The encoding that a byte-order mark gives away, or else the zero bytes of UTF-16."""
    if found := next((name for mark, name in _MARKS.items() if data.startswith(mark)), None):
        return found
    even, odd = data[0:400:2].count(0), data[1:400:2].count(0)
    if abs(even - odd) > len(data[:400]) / 10:
        return "utf-16-le" if odd > even else "utf-16-be"
    return None


def _is_mostly_utf8(data: bytes) -> bool:
    """A damaged UTF-8 file would decode under a legacy encoding too, with every accent garbled."""
    text = data.decode("utf-8", "replace")
    bad = text.count("\ufffd")
    return len(text) - len(text.encode("ascii", "ignore")) - bad >= bad


def _decode_legacy(data: bytes, path: Path) -> str:
    if b"\x00" in data:
        raise BadInput(f"{path} is not a text file. {_SAVE_AS_UTF8}")
    # Western text has an accent here and there, on which a detector does worse than assuming Windows-1252.
    high = b"".join(re.findall(rb"[\x80-\xff]+", data))
    in_runs = b"".join(re.findall(rb"[\x80-\xff]{3,}", data))
    encoding = _detect(data) if len(in_runs) > len(high) / 3 else "cp1252"
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError:
        raise BadInput(f"Cannot tell how {path} is encoded. {_SAVE_AS_UTF8}") from None
    first = next((index for index, character in enumerate(text) if not character.isascii()), 0)
    sample = text[max(0, first - 12) : first + 12]
    logger.warning(
        f"{path} is not UTF-8 and was read as {encoding}. If {sample!r} looks wrong, save as UTF-8."
    )
    return text


def _detect(data: bytes) -> str:
    from charset_normalizer import from_bytes

    usual = ["cp1251", "cp1252", "cp1253", "cp1255", "cp1256", "cp874", "cp932", "cp949", "gb18030", "big5"]
    best = from_bytes(data, cp_isolation=usual).best()
    return best.encoding if best else "cp1252"

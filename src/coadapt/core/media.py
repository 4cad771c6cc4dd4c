"""An image, a recording or a document that goes with a message."""

import hashlib
import re
from pathlib import Path
from typing import Self

from pydantic import Field

from coadapt.core.record import Record

_SIGNATURES = {
    "image/png": rb"\x89PNG\r\n\x1a\n",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8[79]a",
    "image/webp": rb"RIFF....WEBP",
    "application/pdf": rb"%PDF-\d",
    "audio/wav": rb"RIFF....WAVE",
    "audio/mpeg": rb"ID3[\x02-\x04]|\xff[\xe3\xf3\xfa\xfb]",
    "audio/flac": rb"fLaC[\x00\x80]",
    "audio/ogg": rb"OggS\x00",
}


class Media(Record):
    """An image, a recording or a document that goes with a message or a task.

    Its JSON form names the content by its hash. The content itself is stored once, as a blob.

    Example:
        ```python
        from coadapt.core.chat import Message
        from coadapt.core.media import Media

        table = Media.of(b"month,sales\\nMay,7\\n", "text/csv", name="sales.csv")
        question = Message(role="user", content="Which month was the best?", media=(table,))
        ```
    """

    type: str
    """Its media type, such as `image/png`. It is `image/*` or `*/*` for a `url` that does not tell."""
    sha256: str = Field(default="", pattern=r"^([0-9a-f]{64})?$")
    """The hash of its content. It is empty if there is only a `url`."""
    name: str = ""
    """Its file name, if it has one."""
    url: str = ""
    """An address from which the provider fetches it. coadapt never does."""
    data: bytes = Field(default=b"", exclude=True, repr=False)
    """Its content. A request that reaches a model has it, and a stored episode does not."""
    path: Path | None = Field(default=None, exclude=True, repr=False)
    """The file that a task's media was read from. It is not stored."""

    @classmethod
    def of(cls, data: bytes, type: str, name: str = "") -> Self:
        """Return the media that has this content and media type."""
        return cls(type=type, sha256=hashlib.sha256(data).hexdigest(), name=name, data=data)

    @property
    def key(self) -> str:
        """What tells it from other media, whatever its name: its hash, or else its address."""
        return self.sha256 or self.url

    @property
    def text(self) -> str:
        """Its content as text. It is empty for an image, a recording or a PDF."""
        return "" if type_of(self.data) else self.data.decode(errors="replace")

    @property
    def label(self) -> str:
        """Its name, its type and the start of its hash, or its address, for a transcript."""
        return " · ".join(filter(None, (self.name, self.type, self.sha256[:12] or self.url)))


def type_of(data: bytes) -> str:
    """Return the media type that the first bytes of `data` show, or "" if it is not one that models take."""
    return next((kind for kind, signature in _SIGNATURES.items() if re.match(signature, data, re.DOTALL)), "")

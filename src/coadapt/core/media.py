"""An image, a recording or a document that goes with a message."""

import hashlib
from typing import Self

from pydantic import Field

from coadapt.core.record import Record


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

    @classmethod
    def of(cls, data: bytes, type: str, name: str = "") -> Self:
        """Return the media that has this content and media type."""
        return cls(type=type, sha256=hashlib.sha256(data).hexdigest(), name=name, data=data)

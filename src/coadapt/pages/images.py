"""The images that a page may show: stored ones, in the formats in which a browser runs nothing."""

import base64
import re
from contextlib import suppress

from coadapt.core.errors import RunFailed
from coadapt.core.media import Media, type_of
from coadapt.store.blobs import Blobs

MAX_EMBEDDED_BYTES = 16 * 2**20
"""The most bytes of images in one report."""


class Images:
    """Gives each image its `src`. The live page links to its server, and a report embeds the content."""

    def __init__(self, blobs: Blobs, live: bool) -> None:
        self._blobs, self._live, self._room = blobs, live, MAX_EMBEDDED_BYTES

    def source(self, media: Media) -> str:
        """The `src` for this media, or "" if the page can only name it."""
        if not (media.type.startswith("image/") and (image := stored_image(self._blobs, media.sha256))):
            return ""
        if self._live:
            return f"/images/{media.sha256}"
        if len(image.data) > self._room:
            return ""
        self._room -= len(image.data)
        return f"data:{image.type};base64,{base64.b64encode(image.data).decode()}"


def stored_image(blobs: Blobs, name: str) -> Media | None:
    """The blob with this name, if its content is PNG, JPEG, GIF or WebP, whatever its sender called it."""
    with suppress(RunFailed, OSError):
        if re.fullmatch("[0-9a-f]{64}", name):
            with blobs.path(name).open("rb") as file:
                kind = type_of(file.read(16))
            if kind.startswith("image/"):
                return Media(type=kind, sha256=name, data=blobs.get(name))
    return None

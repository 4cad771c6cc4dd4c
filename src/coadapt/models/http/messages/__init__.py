"""The server's side of Anthropic Messages."""

from typing import Final

from coadapt.models.http.messages.reader import read
from coadapt.models.http.messages.stream import error_event, events
from coadapt.models.http.messages.writer import error, write

NAME: Final = "anthropic"

__all__ = ["NAME", "error", "error_event", "events", "read", "write"]

"""The server's side of OpenAI Chat Completions."""

from typing import Final

from coadapt.models.http.completions.reader import read
from coadapt.models.http.completions.stream import error_event, events
from coadapt.models.http.completions.writer import write
from coadapt.models.http.openai import error

NAME: Final = "openai"

__all__ = ["NAME", "error", "error_event", "events", "read", "write"]

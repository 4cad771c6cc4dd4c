"""The server's side of OpenAI Responses."""

from typing import Final

from coadapt.models.http.openai import error
from coadapt.models.http.responses.reader import read
from coadapt.models.http.responses.stream import error_event, events
from coadapt.models.http.responses.writer import write

NAME: Final = "responses"

__all__ = ["NAME", "error", "error_event", "events", "read", "write"]

"""Notices a server that cut a prompt short without saying so, as Ollama does past its context length."""

import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from coadapt.core.chat import Message, Request
from coadapt.core.errors import ContextOverflow
from coadapt.core.original import Body
from coadapt.core.record import digest
from coadapt.models.hosted.endpoint import Endpoint
from coadapt.models.recent import Recent

logger = logging.getLogger(__name__)

_WORD = re.compile(r"[^\W\d_]+|\d{1,3}")
"""Tokenizers split text at least this finely, so each of these is a token or more."""
_MOST_CHARACTERS_A_TOKEN = 8
_MARGIN_TOKENS = 8
_REMEMBERED = 4096


@dataclass
class PromptCounts:
    """The tokens that one server counted in its latest prompts. A chat that goes on must count for more."""

    endpoint: Endpoint
    _counts: Recent[str, int] = field(default_factory=lambda: Recent(most_entries=_REMEMBERED))
    _has_warned: bool = False

    def require_whole(self, request: Request, response: Body, tokens: int) -> None:
        """Raise `ContextOverflow` if the server counted fewer tokens than the prompt can have.

        An unknown server may count loosely, so its count must also look like a context length.
        """
        served_by = self.endpoint.served_by
        is_ollama = served_by == "ollama" or response.get("system_fingerprint") == "fp_ollama"
        if not (tokens and (is_ollama or (not served_by and _is_context_length(tokens)))):
            return
        least = max(_least_tokens(request.messages), self._least_after_growth(request) if is_ollama else 0)
        if tokens < least - _MARGIN_TOKENS:
            message = (
                f"{self.endpoint} cut a prompt short: it read {tokens:,} tokens of at least {least:,}. "
                "Give the server a longer context. For Ollama, set OLLAMA_CONTEXT_LENGTH and start it again."
            )
            if not self._has_warned:
                self._has_warned = True
                logger.warning(message)
            raise ContextOverflow(message, by_provider=True)
        self._counts.put(_key(request, len(request.messages)), tokens)

    def _least_after_growth(self, request: Request) -> int:
        """Only tool results are safe to add: a user's turn makes templates drop the earlier reasoning."""
        turn = max((at for at, its in enumerate(request.messages) if its.role != "tool"), default=0)
        if not (turn and request.messages[turn].calls):
            return 0
        return (self._counts.get(_key(request, turn)) or 0) + _least_tokens(request.messages[turn:])


def _key(request: Request, length: int) -> str:
    tools = [tool.model_dump() for tool in request.tools]
    return digest([tools, [message.model_dump() for message in request.messages[:length]]])


def _least_tokens(messages: Sequence[Message]) -> int:
    text = " ".join(message.content for message in messages)
    return max(len(_WORD.findall(text)), len("".join(text.split())) // _MOST_CHARACTERS_A_TOKEN)


def _is_context_length(tokens: int) -> bool:
    nearest = 1024 * round(tokens / 1024)
    return tokens in (256, 512) or (nearest > 0 and abs(tokens - nearest) <= _MARGIN_TOKENS)

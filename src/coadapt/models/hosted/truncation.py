"""Notices a server that cut a prompt short without saying so, as Ollama does past its context length."""

import re

from coadapt.core.chat import Request
from coadapt.core.errors import ContextOverflow
from coadapt.models.hosted.endpoint import Endpoint

_WORD = re.compile(r"[^\W\d_]+|\d{1,3}")
"""Tokenizers split text at least this finely, so each of these is a token or more."""
_MOST_CHARACTERS_A_TOKEN = 8
_CONTEXT_STEP, _KEPT_TOKENS = 1024, 8
"""A context length is a multiple of the first, and a prompt that is cut to it is off by the second."""


def require_whole_prompt(request: Request, prompt_tokens: int, endpoint: Endpoint) -> None:
    """Raise `ContextOverflow` if the server counted fewer tokens than the prompt can have.

    Other servers than Ollama may count loosely, so there the count must also look like a context length.
    """
    if not prompt_tokens or endpoint.served_by not in (None, "ollama"):
        return
    is_round = (
        prompt_tokens > _KEPT_TOKENS and (prompt_tokens + _KEPT_TOKENS) % _CONTEXT_STEP <= 2 * _KEPT_TOKENS
    )
    if not (is_round or endpoint.served_by):
        return
    text = " ".join(message.content for message in request.messages)
    least = max(len(_WORD.findall(text)), len("".join(text.split())) // _MOST_CHARACTERS_A_TOKEN)
    if prompt_tokens < least - _KEPT_TOKENS:
        raise ContextOverflow(
            f"{endpoint} cut the prompt short: it read {prompt_tokens:,} tokens of at least {least:,}. Give "
            "the server a longer context. For Ollama, set OLLAMA_CONTEXT_LENGTH and start it again.",
            by_provider=True,
        )

"""Notices a server that cut a prompt short without saying so, as Ollama does past its context length."""

import re

from coadapt.core.chat import Request
from coadapt.core.errors import ContextOverflow
from coadapt.core.original import Body
from coadapt.models.hosted.endpoint import Endpoint

_WORD = re.compile(r"[^\W\d_]+|\d{1,3}")
"""Tokenizers split text at least this finely, so each of these is a token or more."""
_MOST_CHARACTERS_A_TOKEN = 8
_MARGIN_TOKENS = 8


def require_whole_prompt(request: Request, response: Body, prompt_tokens: int, endpoint: Endpoint) -> None:
    """Raise `ContextOverflow` if the server counted fewer tokens than the prompt can have.

    An unknown server may count loosely, so its count must also look like a context length.
    """
    is_ollama = endpoint.served_by == "ollama" or response.get("system_fingerprint") == "fp_ollama"
    if not (prompt_tokens and (is_ollama or (not endpoint.served_by and _is_context_length(prompt_tokens)))):
        return
    text = " ".join(message.content for message in request.messages)
    least = max(len(_WORD.findall(text)), len("".join(text.split())) // _MOST_CHARACTERS_A_TOKEN)
    if prompt_tokens < least - _MARGIN_TOKENS:
        raise ContextOverflow(
            f"{endpoint} cut the prompt short: it read {prompt_tokens:,} tokens of at least {least:,}. Give "
            "the server a longer context. For Ollama, set OLLAMA_CONTEXT_LENGTH and start it again.",
            by_provider=True,
        )


def _is_context_length(tokens: int) -> bool:
    nearest = 1024 * round(tokens / 1024)
    return tokens in (256, 512) or (nearest > 0 and abs(tokens - nearest) <= _MARGIN_TOKENS)

"""Which tokens a grammar allows next. The sampler and the trainer both ask here, so they cannot disagree.

Where a grammar forces some bytes, only the tokenizer's own spelling of them is allowed, so a forced token is
simply a mask with one entry, and its log-probability is 0. The last forced bytes stay a choice wherever a
token could run on past them.
"""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import torch
from llguidance import LLMatcher, LLTokenizer
from numpy.typing import NDArray
from torch import Tensor

from coadapt.core.errors import BadRequest
from coadapt.models.local.network import Network


class GrammarState:
    """A position in a grammar. It is immutable, so replies that agree so far share one."""

    def __init__(self, matcher: LLMatcher, vocabulary: int) -> None:
        self._matcher, self._vocabulary = matcher, vocabulary
        self._bits = np.frombuffer(matcher.compute_bitmask(), dtype=np.uint8)
        allowed = self.allowed()
        count = np.count_nonzero(allowed)
        if matcher.is_error() or not count:
            raise BadRequest(f"The grammar cannot be followed: {_first_lines(matcher.get_error())}")
        self.forced = int(allowed.argmax()) if count == 1 else None

    @staticmethod
    def start(network: Network, grammar: str) -> "GrammarState":
        """The start of `grammar`, which is in llguidance's Lark dialect."""
        return _start(network.lexicon, grammar, network.vocabulary)

    def after(self, token: int) -> "GrammarState":
        """Return the state that follows `token`."""
        return _after(self, token)

    def allowed(self) -> NDArray[np.bool_]:
        """Whether each token may come next. The stop tokens may where the grammar is complete."""
        return np.unpackbits(self._bits, count=self._vocabulary, bitorder="little").view(np.bool_)

    def choices(self) -> NDArray[np.intp]:
        """The tokens that may come next, in ascending order."""
        return np.flatnonzero(self.allowed())


def masks(network: Network, grammar: str, reply_ids: Sequence[int]) -> Tensor:
    """The tokens that the sampler could draw at each place in a reply, as booleans [token, vocabulary]."""
    allowed = np.empty((len(reply_ids), network.vocabulary), dtype=np.bool_)
    guide = GrammarState.start(network, grammar)
    for index, token in enumerate(reply_ids):
        if index:
            guide = guide.after(reply_ids[index - 1])
        allowed[index] = guide.allowed()
        if not allowed[index, token]:
            raise BadRequest(f"The grammar does not allow token {token} at place {index} of the reply.")
    return torch.from_numpy(allowed)


@lru_cache(maxsize=512)
def _after(guide: GrammarState, token: int) -> GrammarState:
    matcher = guide._matcher.deep_copy()
    matcher.consume_token(token)
    return GrammarState(matcher, guide._vocabulary)


@lru_cache(maxsize=64)
def _start(lexicon: LLTokenizer, grammar: str, vocabulary: int) -> GrammarState:
    matcher = LLMatcher(lexicon, grammar, log_level=0)
    if matcher.is_error():
        raise BadRequest(f"The grammar is not valid: {_first_lines(matcher.get_error())}")
    return GrammarState(matcher, vocabulary)


def _first_lines(error: str) -> str:
    """llguidance appends its whole state and grammar to an error."""
    return error.partition("<state>")[0].strip()[:500]

"""Compares a reply in prose with a reference in prose, by their key words."""

import re

from coadapt.taskset.scorers.text import folded

_FEW = 10
"""A reference with at most this many key words states one fact, so the reply must have all of them."""
_LEAST_OVERLAP = 0.4

_FILLER = re.compile(
    r"a|an|the|and|but|so|if|as|of|to|in|on|at|by|for|from|with|about|is|are|was|were|be|been|am|do|does|did|has"
    r"|have|had|can|could|will|would|may|it|its|this|that|these|those|there|here|which|what|i|me|my|you|your|we"
    r"|our|they|their|also|very|just|such|some|any|s|m|d|re|ve|ll|sure|certainly|please|answer"
)
_TURNS_THE_SENSE = {"not", "or"}


def says_the_same(reply: str, reference: str, question: str) -> bool:
    """Whether their key words overlap with an F1 of at least 0.4, and the reply has the reference's numbers.

    Words that are in the question are not key words, since any reply may repeat them.
    """
    right, given, asked = _key_words(reference), _key_words(reply), _key_words(question) - _TURNS_THE_SENSE
    if right - asked:
        right, given = right - asked, given - asked
    if len(right) > _FEW:
        agrees = all(word in given for word in right if word[0].isdigit())
    else:
        agrees = right <= given and not (given - right) & _TURNS_THE_SENSE
    return bool(right) and agrees and 2 * len(right & given) / (len(right) + len(given)) >= _LEAST_OVERLAP


def _key_words(text: str) -> set[str]:
    text = folded(re.sub(r"(?m)^ *\d+[.)] ", "", text))  # Ignore the numbering of a list.
    text = re.sub(r"\b(?:can't|cannot|won't|no|never|unable)\b|n't\b", " not", text)
    found = re.findall(r"(?<!\w)-?\d+(?:[.,:]\d+)*|\w+", text)
    return {word.replace(",", "").removesuffix("s") for word in found if not _FILLER.fullmatch(word)}

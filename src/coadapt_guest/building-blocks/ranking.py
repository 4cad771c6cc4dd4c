"""Ranking of texts by the words that they share with a query."""

import math
import re


def _closest(query: str, texts: list[str], count: int) -> list[int]:
    """The indexes of the `count` texts most like `query`, best first."""
    scores = _likeness(query, texts)
    return sorted(range(len(texts)), key=lambda index: -scores[index])[:count]


def _likeness(query: str, texts: list[str]) -> list[float]:
    """A score for each text, in which a rare word counts for more."""
    wanted = _words(query)
    found = [_words(text) for text in texts]
    shared = [words & wanted for words in found]
    weights = {word: math.log(1 + len(texts) / (1 + sum([word in s for s in shared]))) for word in wanted}
    return [
        sum([weights[word] for word in sorted(common)]) / math.sqrt(1 + len(words))
        for common, words in zip(shared, found, strict=True)
    ]


def _words(text: str) -> set[str]:
    return {word[:6] for word in re.findall(r"[^\W\d_]+", text.lower())}

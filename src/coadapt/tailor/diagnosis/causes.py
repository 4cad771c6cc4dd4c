"""Group failures by their likely cause."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from coadapt.core.history import Fault
from coadapt.core.interleaving import interleaved
from coadapt.core.lab import Attempts

_WORD = re.compile(r"\w+")
_SENTENCE = re.compile(r"(?<=[.!?]) |\n")


class Cause(NamedTuple):
    """Failures of one kind, whose descriptions have a `pattern` in common."""

    fault: Fault
    pattern: str
    attempts: Attempts


def causes_of(attempts: Attempts, faults: Sequence[Fault]) -> list[Cause]:
    """Split each fault by what its evidence says. The commonest cause comes first."""
    by_episode = {episode.id: (task, episode) for task, episode in attempts}
    causes = []
    for fault in faults:
        groups = defaultdict(list)
        for one, pattern in zip(
            fault.evidence, _patterns([one.detail for one in fault.evidence]), strict=True
        ):
            groups[pattern].append(one)
        for pattern, evidence in groups.items():
            its = [by_episode[one.episode] for one in evidence]
            causes.append(Cause(fault.but(evidence=tuple(evidence)), pattern, its))
    return sorted(causes, key=lambda cause: -len(cause.attempts))


def in_turn(causes: Sequence[Cause]) -> Attempts:
    """One failure of each cause, then a second of each, and so on."""
    attempts = interleaved(*(cause.attempts for cause in causes))
    return list({task.id: (task, episode) for task, episode in attempts}.values())


def _patterns(details: Sequence[str]) -> list[str]:
    """Each description, less the words that no other has. A unique one is cut to its commonest sentence."""
    counts = Counter(word for detail in details for word in set(_WORD.findall(detail)))
    shared = {word for word, count in counts.items() if count > 1 or len(details) == 1}
    masked = [_masked(detail, shared) for detail in details]
    uses = Counter(part for pattern in masked for part in {pattern, *_SENTENCE.split(pattern)})
    commonest = [max([one, *_SENTENCE.split(one)], key=uses.__getitem__) for one in masked]
    return [whole if uses[whole] > 1 else part for whole, part in zip(masked, commonest, strict=True)]


def _masked(detail: str, shared: set[str]) -> str:
    masked = _WORD.sub(lambda word: word[0] if word[0] in shared else "…", detail)
    return re.sub(r"…([^\w.]*…)+", "…", masked)

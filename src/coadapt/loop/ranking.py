"""How candidates are ranked from their episodes on validation tasks."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from itertools import pairwise
from os.path import commonprefix
from statistics import fmean, pstdev
from typing import Literal

from coadapt.core.candidate import Candidate
from coadapt.core.episode import Episode
from coadapt.core.history import CandidateScore

EpisodesByCandidate = Mapping[str, Mapping[str, Episode]]
"""Scored episodes, by candidate and then by task."""

CLEARLY_CHEAPER = 0.8

Measure = Literal["score", "trainable", "safe"]


def _is_trainable(episode: Episode) -> bool:
    """It came to an end of the model's own choosing, so its score says something of what the model did."""
    replies = [step.reply for step in episode.model_steps]
    whole = bool(replies) and all(reply.finish != "length" for reply in replies)
    valid = all(step.outcome.status != "invalid" for step in episode.tool_steps)
    return whole and valid and episode.stop in ("answered", "called")


_MEASURES: dict[Measure, Callable[[Episode], float]] = {
    "score": lambda episode: episode.value or 0.0,
    "trainable": _is_trainable,
    "safe": lambda episode: not episode.violations,
}


def mean_of(measure: Measure, episodes: Collection[Episode]) -> float:
    """Over scored episodes. It is rounded, so that the order of a sum decides no tie."""
    return round(fmean([_MEASURES[measure](episode) for episode in episodes] or [0.0]), 9)


def standing(candidate: Candidate, played: EpisodesByCandidate) -> CandidateScore:
    episodes = played[candidate.id].values()
    parts = [fmean(e.score.parts.values()) if e.score and e.score.parts else 0.0 for e in episodes]
    return CandidateScore(
        candidate=candidate.id,
        tasks=len(episodes),
        score=fmean(values(episodes) or [0.0]),
        partial=fmean(parts or [0.0]),
        tokens=fmean([episode.usage.tokens for episode in episodes] or [0.0]),
        violations=sum(episode.violations for episode in episodes),
    )


def by_merit(
    field: Sequence[Candidate], played: EpisodesByCandidate, ties: Measure | None = None
) -> list[Candidate]:
    """By score, then `ties`, then partial credit, then fewest tokens. Ties keep their order."""

    def merit(candidate: Candidate) -> tuple[float, ...]:
        its = standing(candidate, played)
        second = mean_of(ties, played[candidate.id].values()) if ties else 0.0
        # Thrift is no merit in an agent that scores nothing.
        thrift = -its.tokens if its.score > 0 else 0
        return its.tasks > 0, round(its.score, 9), second, round(its.partial, 9), thrift

    return sorted(field, key=merit, reverse=True)


def cheapest_to_train_first(ranked: Sequence[Candidate], played: EpisodesByCandidate) -> list[Candidate]:
    """The one-standard-error rule: of those that cannot be told from the best, a clearly cheaper one leads.

    Half the tokens mean twice the updates in the same time, which is worth more than a lead within the noise.
    """
    best = values(played[ranked[0].id].values()) or [0.0]
    bar = max(fmean(best) - pstdev(best) / math.sqrt(len(best)), 1e-9)
    close = [candidate for candidate in ranked[1:] if standing(candidate, played).score >= bar]
    costs = {candidate.id: _tree_tokens(played[candidate.id].values()) for candidate in (ranked[0], *close)}
    leader = next((c for c in close if costs[c.id] < CLEARLY_CHEAPER * costs[ranked[0].id]), ranked[0])
    return [leader, *(candidate for candidate in ranked if candidate != leader)]


def values(episodes: Collection[Episode]) -> list[float]:
    return [episode.value for episode in episodes if episode.value is not None]


def _tree_tokens(episodes: Collection[Episode]) -> int:
    """The tokens in these episodes, with every shared prefix counted once."""
    turns = [step.reply.tokens for episode in episodes for step in episode.model_steps]
    sequences = sorted(turn.prompt + turn.reply for turn in turns if turn)
    return sum(len(b) - len(commonprefix([a, b])) for a, b in pairwise([(), *sequences]))  # noqa: RUF071

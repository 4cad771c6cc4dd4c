"""How candidates are ranked from their episodes on validation tasks."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from itertools import pairwise
from os.path import commonprefix
from statistics import fmean, median, pstdev
from typing import Literal

from coadapt.core.candidate import Candidate
from coadapt.core.episode import Episode, mean_value
from coadapt.core.history import CandidateScore, Entry, training_gain
from coadapt.core.pairing import paired_gains
from coadapt.stats import chance_of_luck

EpisodesByCandidate = Mapping[str, Mapping[str, Episode]]
"""Scored episodes, by candidate id and then by task id."""

CLEARLY_CHEAPER = 0.8
"""A candidate is clearly cheaper if it needs less than this share of another's tokens or time."""
NEGLIGIBLE_S = 2.0
"""Shorter episodes than this count as equally fast, since their time says more of the machine's load."""

PRIOR_TASKS = 30
"""A gain on training tasks weighs as much as this many validation tasks."""
MOST_HEAD_START = 2.5
"""No gain on training tasks makes up for more lost validation tasks than this."""

Measure = Literal["score", "trainable", "safe"]


def _is_trainable(episode: Episode) -> bool:
    """Whether the model ended the episode by choice, with no reply cut off and no invalid call.

    Only then does the score reflect what the model did.
    """
    replies = [step.reply for step in episode.model_steps]
    whole = bool(replies) and all(reply.finish != "length" for reply in replies)
    valid = all(step.outcome.status != "invalid" for step in episode.tool_steps)
    return whole and valid and not episode.stopped_early


_MEASURES: dict[Measure, Callable[[Episode], float]] = {
    "score": lambda episode: episode.value or 0.0,
    "trainable": _is_trainable,
    "safe": lambda episode: not episode.violations,
}


def mean_of(measure: Measure, episodes: Collection[Episode]) -> float:
    """The mean of a measure over scored episodes, rounded so that the order of summing breaks no tie."""
    return round(fmean([_MEASURES[measure](episode) for episode in episodes] or [0.0]), 9)


def summarize(candidate: Candidate, played: EpisodesByCandidate) -> CandidateScore:
    """A candidate's mean score, partial credit and tokens, and its number of violations."""
    episodes = played[candidate.id].values()
    parts = [fmean(e.score.parts.values()) if e.score and e.score.parts else 0.0 for e in episodes]
    return CandidateScore(
        candidate=candidate.id,
        tasks=len(episodes),
        score=mean_value(episodes),
        partial=fmean(parts or [0.0]),
        tokens=fmean([episode.usage.tokens for episode in episodes] or [0.0]),
        violations=sum(episode.violations for episode in episodes),
    )


def changes(old: str, new: str, played: EpisodesByCandidate) -> list[float]:
    """The score of the candidate `new` less that of `old`, on each task that both have run."""
    return paired_gains(
        (played[old][task], ours) for task, ours in played[new].items() if task in played[old]
    )


def pareto_front(names: Sequence[str], played: EpisodesByCandidate) -> list[str]:
    """The candidates that no other dominates in score, tokens and latency, on the tasks that both ran."""
    return [name for name in names if not any(_dominates(other, name, played) for other in names)]


def _dominates(one: str, other: str, played: EpisodesByCandidate) -> bool:
    """Whether `one` is better in some way and worse in none. Small differences in cost count as none."""
    if not (shared := [task for task in played[one] if task in played[other]]):
        return bool(played[one])
    sides = [[played[name][task] for task in shared] for name in (one, other)]
    tokens = [fmean(episode.usage.tokens for episode in side) for side in sides]
    seconds = [max(median(episode.duration_s for episode in side), NEGLIGIBLE_S) for side in sides]
    leads = [round(sum(changes(other, one, played)), 9)]
    for ours, theirs in (tokens, seconds):
        leads.append((ours < CLEARLY_CHEAPER * theirs) - (theirs < CLEARLY_CHEAPER * ours))
    return min(leads) >= 0 and max(leads) > 0


def rank(
    candidates: Sequence[Candidate],
    played: EpisodesByCandidate,
    ties: Measure | None = None,
    favoured: Collection[str] = (),
) -> list[Candidate]:
    """Sort by score, then by `ties`, partial credit, being `favoured`, and fewest tokens. It is stable."""

    def sort_key(candidate: Candidate) -> tuple[float, ...]:
        summary = summarize(candidate, played)
        second = mean_of(ties, played[candidate.id].values()) if ties else 0.0
        # An agent that scores nothing gets no credit for using few tokens.
        cheapness = -summary.tokens if summary.score > 0 else 0
        merits = round(summary.score, 9), second, round(summary.partial, 9), candidate.id in favoured
        return summary.tasks > 0, *merits, cheapness

    return sorted(candidates, key=sort_key, reverse=True)


def is_ahead(old: Sequence[Episode], new: Sequence[Episode], p: float) -> bool:
    """Whether `new` leads `old`, task by task, by a margin that luck would give at most `p` of the time."""
    gains, before = paired_gains(zip(old, new, strict=True)), values(old)
    after = [score + gain for score, gain in zip(before, gains, strict=True)]
    return round(sum(gains), 9) > 0 and chance_of_luck(before, after) <= p


def head_start(candidate: str, current: str, history: Sequence[Entry]) -> float:
    """By how many validation tasks a candidate may trail the current agent, and still be the better bet.

    Its gain on training tasks is the prior. That is halved, since its edits were written for those tasks.
    """
    return min(PRIOR_TASKS * training_gain(candidate, current, history) / 2, MOST_HEAD_START)


def is_better_bet(
    candidate: str, current: str, played: EpisodesByCandidate, history: Sequence[Entry]
) -> bool:
    """Whether a candidate gained on training tasks, and validation does not speak against it."""
    start = head_start(candidate, current, history)
    return start > 0 and sum(changes(current, candidate, played)) + start > 0


def cheapest_to_train_first(ranked: Sequence[Candidate], played: EpisodesByCandidate) -> list[Candidate]:
    """Move to the front a candidate that is within one standard error of the best and clearly cheaper.

    Half the tokens mean twice the updates in the same time, which is worth more than a lead within the noise.
    """
    best = values(played[ranked[0].id].values()) or [0.0]
    bar = max(fmean(best) - pstdev(best) / math.sqrt(len(best)), 1e-9)
    close = [candidate for candidate in ranked[1:] if summarize(candidate, played).score >= bar]
    costs = {candidate.id: _tree_tokens(played[candidate.id].values()) for candidate in (ranked[0], *close)}
    leader = next((c for c in close if costs[c.id] < CLEARLY_CHEAPER * costs[ranked[0].id]), ranked[0])
    return [leader, *(candidate for candidate in ranked if candidate != leader)]


def values(episodes: Collection[Episode]) -> list[float]:
    """The scores of those episodes that have one."""
    return [episode.value for episode in episodes if episode.value is not None]


def _tree_tokens(episodes: Collection[Episode]) -> int:
    """The tokens in these episodes, with every shared prefix counted once."""
    turns = [step.reply.tokens for episode in episodes for step in episode.model_steps]
    sequences = sorted(turn.prompt + turn.reply for turn in turns if turn)
    return sum(len(b) - len(commonprefix([a, b])) for a, b in pairwise([(), *sequences]))  # noqa: RUF071

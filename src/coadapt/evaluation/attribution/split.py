"""Harness-Delta Attribution: with the weights frozen, four arms on the same tasks split a gain in three.

    compute = S(B_cc) - S(B)      overfitting = S(E) - S(E_n)      remainder = S(E_n) - S(B_cc)

B is the start, B_cc the start with the new harness's budget, E the new harness, and E_n that without its
shortcuts.
"""

import json
from collections import Counter
from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

from coadapt.core.candidate import Candidate
from coadapt.core.episode import Episode
from coadapt.core.explanation import Attribution
from coadapt.core.record import digest
from coadapt.core.scale import ScoreRange
from coadapt.core.task import Task
from coadapt.evaluation.attribution.scores import StudyLab, complete, effect, values
from coadapt.evaluation.attribution.shortcuts import Shortcuts
from coadapt.tailor.remedies.edits import configure

MAX_VOTES = 16
LIMITS = ("max_turns", "max_tokens")


class Tested(NamedTuple):
    """A candidate, and its episode on each task."""

    candidate: Candidate
    episodes: Sequence[Episode]


async def attribute(
    lab: StudyLab, tasks: Sequence[Task], base: Tested, evolved: Tested, scale: ScoreRange
) -> Attribution:
    matched, votes = await _compute_matched(lab, tasks, base, evolved)
    shortcuts = Shortcuts(base.candidate.harness, tasks)
    found = shortcuts.find(*evolved)
    stripped = evolved.candidate.but(harness=shortcuts.removed_from(evolved.candidate.harness))
    episodes = evolved.episodes
    if stripped != evolved.candidate:
        await lab.admit(stripped, evolved.candidate)
        episodes = await lab.greedy(stripped, tasks)
    # A shortcut in code cannot be removed safely, so its tasks are capped at the score of B_cc.
    left = shortcuts.find(stripped, episodes)
    neutral = [
        min(score, floor) if task.id in left else score
        for task, score, floor in zip(tasks, values(episodes), matched, strict=True)
    ]
    kept, before, matched, neutral, after = complete(
        range(len(tasks)), values(base.episodes), matched, neutral, values(evolved.episodes)
    )
    tasks = [tasks[int(index)] for index in kept]
    return Attribution(
        gain=effect(tasks, before, after, scale),
        overfitting=effect(tasks, neutral, after, scale),
        compute=effect(tasks, before, matched, scale),
        remainder=effect(tasks, matched, neutral, scale),
        votes=votes,
        shortcuts=left | found,
    )


async def _compute_matched(
    lab: StudyLab, tasks: Sequence[Task], base: Tested, evolved: Tested
) -> tuple[list[float], int]:
    """Score the start with the new harness's limits, spending any further tokens on a majority vote."""
    old, new = (json.loads(arm.candidate.harness.files.get("settings.json", "{}")) for arm in (base, evolved))
    raised = {key: new[key] for key in LIMITS if key in old and new.get(key, 0) > old[key]}
    roomy, first = base.candidate.but(harness=configure(base.candidate.harness, **raised)), base.episodes
    if raised:
        await lab.admit(roomy, base.candidate)
        first = await lab.greedy(roomy, tasks)
    votes = min(round(_tokens(evolved.episodes) / max(_tokens(first), 1)), MAX_VOTES)
    # The greedy episode wins a tie, so a second vote alone could change nothing.
    if votes < 3:
        return values(first), 1
    others = await lab.sampled(roomy, tasks, votes - 1)
    return values([_majority([one, *rest]) for one, rest in zip(first, others, strict=True)]), votes


def _tokens(episodes: Sequence[Episode]) -> float:
    return fmean(episode.usage.tokens for episode in episodes)


def _majority(episodes: Sequence[Episode]) -> Episode:
    """Return the first episode with the commonest outcome: its calls if they ended it, else its answer."""
    episodes = [episode for episode in episodes if not episode.is_flagged] or episodes
    outcomes = [
        digest([[call.name, call.arguments] for call in episode.calls])
        if episode.stop == "called"
        else " ".join(episode.answer.lower().split())
        for episode in episodes
    ]
    return episodes[outcomes.index(Counter(outcomes).most_common(1)[0][0])]

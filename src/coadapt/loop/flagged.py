"""Keeps a selection fair when a provider's moderation flags some of its episodes."""

from collections import defaultdict
from collections.abc import Sequence

from coadapt.core.candidate import Candidate
from coadapt.core.episode import Episode
from coadapt.core.lab import Lab
from coadapt.evaluation.verdict import MAX_GAPS


def comparable(
    candidates: Sequence[Candidate], current: Candidate, episodes: Sequence[Episode], lab: Lab
) -> tuple[list[Candidate], set[str]]:
    """The candidates that stay in a selection, and the tasks to leave out for all of them.

    A mean without an agent's flagged tasks would reward it for getting its hard tasks flagged. So a task that
    is flagged for one counts for none. A candidate that is often flagged where `current` is not has itself to
    blame: it is dropped, and takes no task away from the others.
    """
    flags = defaultdict(set)
    for episode in episodes:
        if episode.is_flagged:
            flags[episode.candidate].add(episode.task)
    answered = {episode.task for episode in episodes} - flags[current.id]
    staying, left_out = [], set[str]()
    for candidate in candidates:
        flagged = flags[candidate.id]
        if (own := len(flagged & answered)) > max(1, MAX_GAPS * len(answered)):
            lab.note(
                f"Agent {candidate.id[:12]} is dropped: moderation flagged it on {own} of the "
                f"{len(answered)} tasks on which the current agent was not flagged."
            )
        else:
            staying.append(candidate)
            left_out |= flagged
    return staying, left_out

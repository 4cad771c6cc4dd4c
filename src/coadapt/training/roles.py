"""Cuts a team's episodes into what each role did, so that a role is trained on its own replies and reward."""

from collections.abc import Collection, Sequence

from coadapt.core.episode import Episode, ModelStep, TurnStep
from coadapt.training.batch import GroupWithBaseline


def by_role(groups: Sequence[list[Episode]], roles: Collection[str]) -> list[list[Episode]]:
    """One group for each role of each task."""
    found: list[list[Episode]] = []
    for group in groups:
        for role in roles:
            if own := _views(group, role):
                baseline = _views(group.baseline, role) if isinstance(group, GroupWithBaseline) else None
                found.append(own if baseline is None else GroupWithBaseline(own, baseline))
    return found


def view_of(episode: Episode, role: str) -> Episode:
    """The episode with only this role's replies. Every call stays, so that a broken rule costs all roles.

    Its score is the role's own part of the score, or else what the environment paid the role, or else the
    team's.
    """
    steps = [
        step.but(reward=step.rewards.get(role, step.reward)) if isinstance(step, TurnStep) else step
        for step in episode.steps
        if not isinstance(step, ModelStep) or step.request.role == role
    ]
    if score := episode.score:
        more = sum(turn.rewards.get(role, turn.reward) - turn.reward for turn in episode.turns)
        score = score.but(
            value=score.range.score(score.parts[role]) if role in score.parts else score.value + more
        )
        score = score.but(parts={} if role in score.parts else score.parts)
    return episode.but(steps=tuple(steps), score=score)


def _views(episodes: Sequence[Episode], role: str) -> list[Episode]:
    return [view for episode in episodes if (view := view_of(episode, role)).model_steps]

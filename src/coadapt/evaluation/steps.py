"""Forks that play on from each state of an episode, whose scores give that state's value."""

from collections.abc import Sequence

from coadapt.core.episode import Episode
from coadapt.core.errors import RunFailed
from coadapt.core.forks import retraces, script_of
from coadapt.core.lab import Trial
from coadapt.evaluation.runner import Runner

TEMPERATURE = 0.8


async def forks_of(
    runner: Runner, trial: Trial, episode: Episode, states: Sequence[int], forks: int
) -> list[list[Episode]]:
    """For each number of replies in `states`, the scored forks that start after them.

    After its last reply, there is only the episode itself.
    """
    inner = [replies for replies in states if replies < len(episode.model_steps)]
    trials = [
        trial.but(script=script_of(episode, replies), temperature=TEMPERATURE, sample=number)
        for replies in inner
        for number in range(forks)
    ]
    played, found = await runner(trials), []
    for at, replies in enumerate(inner):
        found.append(
            [one for one in played[at * forks :][:forks] if one.score and retraces(one, episode, replies)]
        )
        if not found[-1]:
            raise RunFailed(
                f"No fork of task {episode.task!r} came to the same state after {replies} replies. Its "
                "tools, its user or its environment have to answer the same replies in the same way."
            )
    return found + [[episode]] * (len(states) - len(inner))

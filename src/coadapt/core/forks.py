"""A fork runs an episode's first replies again as a script, and lets the model go on from there.

The replies' tool calls run again too, so a fork never passes a call with outside effects.
"""

from collections.abc import Callable

from coadapt.core.chat import Message
from coadapt.core.episode import Episode, ModelStep, ToolStep


def replayable(episode: Episode, acts_outside: Callable[[str], bool]) -> int:
    """How many of its first replies may be given again. A program's unchecked tools may do anything."""
    count, own = 0, episode.own_calls if episode.mediation == "observed" else []
    for step in episode.steps:
        if isinstance(step, ModelStep):
            if any(call in own for call in step.delivered.calls):
                break
            count += 1
        elif isinstance(step, ToolStep) and step.outcome.status != "invalid" and acts_outside(step.call.name):
            return max(count - 1, 0)
    return count


def script_of(episode: Episode, replies: int) -> tuple[Message, ...]:
    return tuple(step.reply.message for step in episode.model_steps[:replies])


def retraces(fork: Episode, episode: Episode, replies: int) -> bool:
    """Whether the fork came to the same state after that many replies. A random world may not."""
    ours, theirs = (
        [step.request.messages for step in one.model_steps[: replies + 1]] for one in (fork, episode)
    )
    return ours == theirs

"""Notes on episodes that have no score, and on replies that were cut off."""

from collections.abc import Iterable, Mapping, Sequence

from coadapt.core.episode import Episode, ModelStep

_FLAGGED_NAMED, _CUT_NAMED = 20, 3
_REASONS, _REASON_CHARACTERS = 3, 300


def unscored_notes(episodes: Sequence[Episode]) -> list[str]:
    """One note for each task on which the scorer failed, and one for all that were flagged."""
    errors = scorer_errors(episodes).values()
    notes = [f"{error} The episode is left out, not counted as a zero." for error in errors]
    if flagged := [episode for episode in episodes if episode.is_flagged]:
        reasons = list(dict.fromkeys(episode.error[:_REASON_CHARACTERS] for episode in flagged))
        notes.append(
            f"A provider flagged {_tasks(flagged, _FLAGGED_NAMED)}. A flagged episode is left "
            f"out, not counted as a zero. {' '.join(reasons[:_REASONS])}".rstrip()
        )
    return notes


def scorer_errors(episodes: Iterable[Episode]) -> dict[str, str]:
    """What the scorer said on each task where it failed."""
    return {one.task: one.error for one in episodes if one.score is None and not one.is_flagged}


def cut_off_notes(agents: Mapping[str, Sequence[Episode]], gain: float, reply_tokens: int) -> list[str]:
    """How many of each agent's replies met their limit, and which setting raises that.

    `agents` holds episodes on the same tasks, under a word for each agent. `gain` is the last one's over the
    first, and `reply_tokens` is the setting of that name under `[limits]`.
    """
    notes, counts = [], []
    for name, episodes in agents.items():
        cut = [step for episode in episodes for step in _cut_off(episode)]
        counts.append(len(cut))
        if cut:
            replies = sum(len(episode.model_steps) for episode in episodes)
            settings = " and ".join(dict.fromkeys(_setting(step, reply_tokens) for step in cut))
            notes.append(
                f"{len(cut)} of the {name}'s {replies} replies met the limit on tokens and were cut off, on "
                f"{_tasks(filter(_cut_off, episodes), _CUT_NAMED)}. For whole replies, raise {settings}."
            )
    if gain > 0 and counts[-1] < counts[0]:
        first, *_, last = agents
        limits = [
            max((step.request.max_tokens for one in agents[name] for step in one.model_steps), default=0)
            for name in (first, last)
        ]
        cause = "a longer limit" if limits[1] > limits[0] else "that its replies fit the limit"
        notes.append(
            f"The {first} had replies cut off and the {last} had {'fewer' if counts[-1] else 'none'}, so "
            f"part of the gain may be only {cause}. Raise the limit, and compare them again."
        )
    return notes


def _cut_off(episode: Episode) -> list[ModelStep]:
    return [step for step in episode.model_steps if step.reply.finish == "length"]


def _setting(step: ModelStep, reply_tokens: int) -> str:
    reply, message = step.reply, step.reply.message
    has_reasoned = message.reasoning or reply.usage.reasoning_tokens
    if step.request.model and step.request.max_tokens != reply_tokens:  # A program set its own limit.
        return "`max_tokens` in your program's request"
    # A model that gives token ids is not hosted, and its reasoning shares the answer's limit.
    if has_reasoned and not (message.content.strip() or message.calls or reply.tokens):
        return "`reasoning_tokens` under [model]"
    if step.request.max_tokens >= reply_tokens:
        return "`reply_tokens` under [limits]"
    return "`max_tokens` in the harness's settings.json, or in your program's request"


def _tasks(episodes: Iterable[Episode], most: int) -> str:
    """Such as `task 'a'`, or `tasks 'a', 'b' and 3 more`."""
    ids = list(dict.fromkeys(episode.task for episode in episodes))
    more = f" and {len(ids) - most} more" if len(ids) > most else ""
    return f"task{'s' * (len(ids) > 1)} {', '.join(map(repr, ids[:most]))}{more}"

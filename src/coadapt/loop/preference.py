"""Selection without a scorer, after RHO: the agent's model says which of two runs it prefers."""

from collections.abc import Sequence
from itertools import chain
from statistics import fmean

from coadapt.core.candidate import Candidate
from coadapt.core.episode import Episode
from coadapt.core.history import Diagnosed
from coadapt.core.lab import Trial
from coadapt.core.record import JsonObject
from coadapt.core.task import Task
from coadapt.loop.flagged import comparable
from coadapt.loop.lab import RunLab, TaskSampler
from coadapt.loop.ranking import summarize
from coadapt.loop.selection import FEWEST_TASKS
from coadapt.loop.slots import Contest, Selection
from coadapt.tailor.opinions import SENTENCE, AgentQuestion, describe_run, describe_task, number

SCALE = 10

_PREFERENCE = AgentQuestion(
    "Two agents were given one request. Judge which of them did what was asked, correctly and in the form "
    "asked for. Give your reason in a sentence. End with the line `Preference: n`, from -10 (the first is "
    "far better) through 0 (alike) to 10 (the second is far better).",
    rf'{SENTENCE} "\nPreference: " /0|-?(10|[1-9])/',
)


class SelfPreference(Selection):
    """Ranks candidates by how much the current agent's model prefers their runs to its own. Needs no score.

    Every candidate runs the training tasks of the latest diagnosis. Each pair of runs is shown in both orders
    and rated `(r(old, new) - r(new, old)) / 2`, which cancels any bias towards the first or the second. A
    candidate's score is its mean rating, rescaled from [-10, 10] to [0, 1], so a tie is 0.5.

    Example:
        ```toml
        [search]
        selection = "self_preference"
        gates = ["ahead"]
        ```
    """

    async def __call__(
        self, candidates: list[Candidate], keep: int, validation: TaskSampler, lab: RunLab
    ) -> Contest:
        diagnoses = [entry.event for entry in lab.history if isinstance(entry.event, Diagnosed)]
        count = max(lab.allowance() // len(candidates), FEWEST_TASKS)
        tasks = [task for task in lab.tasks if diagnoses and task.id in diagnoses[-1].tasks]
        tasks = tasks[:count] or lab.draw(count)
        runs = {
            one.id: await lab.run([Trial(candidate=one, task=task) for task in tasks]) for one in candidates
        }
        current, scores = candidates[0], {}
        candidates, flagged = comparable(candidates, current, list(chain(*runs.values())), lab)
        tasks = [task for task in tasks if task.id not in flagged]
        runs = {name: [one for one in its if one.task not in flagged] for name, its in runs.items()}
        played = {name: {episode.task: episode for episode in episodes} for name, episodes in runs.items()}
        for one in candidates:
            rating = await _rating(tasks, runs[current.id], runs[one.id], current, lab)
            scores[one.id] = (rating + SCALE) / (2 * SCALE)
        ranked = sorted(candidates, key=lambda one: -scores[one.id])
        standings = tuple(summarize(one, played).but(score=scores[one.id]) for one in ranked)
        return Contest(ranked, standings, played, split="train")


async def _rating(
    tasks: Sequence[Task], old: Sequence[Episode], new: Sequence[Episode], judge: Candidate, lab: RunLab
) -> float:
    """The mean preference for `new` over `old`.

    Identical runs count as a tie, and the model is not asked. A pair with an unreadable reply is left out.
    """
    records: list[JsonObject] = []
    for task, theirs, ours in zip(tasks, map(describe_run, old), map(describe_run, new), strict=True):
        if ours != theirs:
            records += [
                describe_task(task) | {"first": a, "second": b} for a, b in ((theirs, ours), (ours, theirs))
            ]
    preferences = [
        number(reply, "preference", -SCALE, SCALE) for reply in await _PREFERENCE(records, judge, lab)
    ]
    pairs = list(zip(preferences[::2], preferences[1::2], strict=True))
    ratings = [
        (forward - backward) / 2
        for forward, backward in pairs
        if forward is not None and backward is not None
    ]
    if pairs and not ratings:
        lab.note("The agent's model stated no preference that could be read, so a child was not ranked.")
    return fmean(ratings + [0.0] * (len(tasks) - len(pairs)) or [0.0])

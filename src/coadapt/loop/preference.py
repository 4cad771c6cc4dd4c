"""Selection with no scorer: the agent says which of two runs it prefers, after RHO."""

from collections.abc import Sequence
from statistics import fmean

from coadapt.core.candidate import Candidate
from coadapt.core.episode import Episode
from coadapt.core.history import Diagnosed
from coadapt.core.lab import Trial
from coadapt.core.record import JsonObject
from coadapt.core.task import Task
from coadapt.loop.lab import RunLab, TaskSampler
from coadapt.loop.ranking import standing
from coadapt.loop.selection import FEWEST_TASKS
from coadapt.loop.slots import Contest, Selection
from coadapt.tailor.opinions import SENTENCE, Poll, asked, conduct, number

SCALE = 10

_PREFERENCE = Poll(
    "Two agents were given one request. Judge which of them did what was asked, correctly and in the form "
    "asked for. Give your reason in a sentence. End with the line `Preference: n`, from -10 (the first is "
    "far better) through 0 (alike) to 10 (the second is far better).",
    rf'{SENTENCE} "\nPreference: " /0|-?(10|[1-9])/',
)


class SelfPreference(Selection):
    """Each child runs the tasks of the latest diagnosis, and each run is rated against the current agent's.

    A pair is shown in both orders, and its rating is (r(old, new) - r(new, old)) / 2, so a taste for either
    place cancels. A standing's score is the mean rating, moved from -10..10 to 0..1: a tie is 0.5.
    """

    async def __call__(
        self, field: list[Candidate], keep: int, validation: TaskSampler, lab: RunLab
    ) -> Contest:
        diagnoses = [entry.event for entry in lab.history if isinstance(entry.event, Diagnosed)]
        count = max(lab.allowance() // len(field), FEWEST_TASKS)
        tasks = [task for task in lab.tasks if diagnoses and task.id in diagnoses[-1].tasks]
        tasks = tasks[:count] or lab.draw(count)
        runs = {one.id: await lab.run([Trial(candidate=one, task=task) for task in tasks]) for one in field}
        played = {name: {episode.task: episode for episode in episodes} for name, episodes in runs.items()}
        current, scores = field[0], {}
        for one in field:
            rating = await _rating(tasks, runs[current.id], runs[one.id], current, lab)
            scores[one.id] = (rating + SCALE) / (2 * SCALE)
        ranked = sorted(field, key=lambda one: -scores[one.id])
        standings = tuple(standing(one, played).but(score=scores[one.id]) for one in ranked)
        return Contest(ranked, standings, played, split="train")


async def _rating(
    tasks: Sequence[Task], old: Sequence[Episode], new: Sequence[Episode], judge: Candidate, lab: RunLab
) -> float:
    """Two runs that did the same are a tie, with no question asked. A pair with no rating is left out."""
    records: list[JsonObject] = []
    for task, theirs, ours in zip(tasks, map(conduct, old), map(conduct, new), strict=True):
        if ours != theirs:
            records += [asked(task) | {"first": a, "second": b} for a, b in ((theirs, ours), (ours, theirs))]
    marks = [number(reply, "preference", -SCALE, SCALE) for reply in await _PREFERENCE(records, judge, lab)]
    pairs = list(zip(marks[::2], marks[1::2], strict=True))
    ratings = [(there - back) / 2 for there, back in pairs if there is not None and back is not None]
    if pairs and not ratings:
        lab.note("The agent's model stated no preference that could be read, so a child was not ranked.")
    return fmean(ratings + [0.0] * (len(tasks) - len(pairs)) or [0.0])

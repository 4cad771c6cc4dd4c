"""Improve several parents concurrently. Each has its own view of the run, so timing changes no result."""

import itertools
from collections.abc import Sequence
from dataclasses import replace

from coadapt.core.candidate import Candidate
from coadapt.core.concurrency import in_parallel
from coadapt.core.episode import Episode
from coadapt.core.history import Noted
from coadapt.core.lab import EpisodeSummary
from coadapt.loop.budget import Meter
from coadapt.loop.lab import RunLab, TaskSampler
from coadapt.loop.slots import Improve
from coadapt.store.progress import Progress


async def side_by_side(
    improve: Improve, shares: Sequence[tuple[Candidate, float]], lab: RunLab, at_once: int
) -> list[Candidate]:
    """Run `improve` on each parent, `at_once` at a time, and return all their children.

    `shares` pairs each parent with the share of the whole budget that it may spend. The episodes and events
    are added to `lab` afterwards, in the order of the parents.
    """
    state, start = lab.state, lab.state.meter.read()
    recorded, played = len(lab.history), len(lab.played)
    forks = [(parent, _fork(lab, start, parent, share)) for parent, share in shares]
    try:
        made = await in_parallel(lambda fork: improve(*fork), forks, at_once)
    finally:
        for _, own in forks:
            lab.played.extend(own.played[played:])
            for entry in own.history[recorded:]:
                if not (isinstance(entry.event, Noted) and entry in state.history):
                    state.history.append(entry)
    return [child for children in made for child in children]


def _fork(lab: RunLab, start: Progress, parent: Candidate, share: float) -> RunLab:
    """A copy of `lab` with its own history, task order and budget."""
    played, whole = list(lab.played), lab.state
    meter = _SiblingMeter(lab, start, parent, played)
    return replace(
        lab,
        state=replace(whole, meter=meter, history=list(whole.history)),
        training=TaskSampler(lab.training.tasks, lab.seed("deck", parent.id), new=lab.training.new),
        until=whole.meter.used(start) + share,
        played=played,
    )


class _SiblingMeter(Meter):
    """A meter that reads as if only one parent had run since `start`.

    Time and money are divided among the parents in proportion to their episodes.
    """

    def __init__(self, lab: RunLab, start: Progress, parent: Candidate, played: list[EpisodeSummary]) -> None:
        self._whole, self._run, self.budget = lab.state.meter, lab.state.run, lab.state.meter.budget
        self._start, self._parent, self._readings = start, parent.id, itertools.count()
        self._played, self._earlier = played, len(played)

    def count(self, episode: Episode, is_new: bool) -> None:
        self._whole.count(episode, is_new)

    def update(self, **changes: object) -> None:
        self._whole.update(**changes)

    def read(self) -> Progress:
        key = ("reading", self._start, self._parent, next(self._readings))
        if (stored := self._run.recall(key)) is not None:
            return Progress.model_validate(stored)
        self.update()
        start, now = self._start, self._whole.progress
        own = len({summary.episode for summary in self._played[self._earlier :]})
        part = own / max(now.episodes - start.episodes, own, 1)
        reading = now.but(
            episodes=start.episodes + own,
            elapsed_s=start.elapsed_s + part * (now.elapsed_s - start.elapsed_s),
            usd=start.usd + part * (now.usd - start.usd),
        )
        return self._keep(key, reading)

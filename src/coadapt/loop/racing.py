"""A race on validation tasks, which runs a candidate only while its episodes could change the winner."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from statistics import NormalDist, fmean

from coadapt.core.candidate import Candidate
from coadapt.core.episode import Episode
from coadapt.core.history import Entry, Selected
from coadapt.core.lab import Trial
from coadapt.core.record import derive_seed
from coadapt.core.task import Task
from coadapt.loop.flagged import comparable
from coadapt.loop.lab import RunLab, TaskSampler
from coadapt.loop.ranking import EpisodesByCandidate, changes, head_start, is_better_bet, rank
from coadapt.loop.selection import FEWEST_TASKS, FEWEST_TASKS_TO_DROP, Ranked, scored_by_task
from coadapt.loop.slots import Contest
from coadapt.stats.forecast import standard_error

WORTH = 0.005
"""A candidate stays in the race while more tasks are expected to raise the winner's score by this much."""
FEWEST_TASKS_TO_PROMOTE = 24
"""The current agent stays for at least this many tasks, since the gates and the kernel compare with it."""


class Racing(Ranked):
    """Runs all candidates on the same validation tasks in stages, and drops each once it cannot matter.

    A candidate is dropped when running it on the remaining tasks is expected to improve the choice by less
    than half a point. Every race takes the tasks in the same order, so earlier episodes are used again. A
    candidate whose edits gained on training tasks wins ties, and has a head start on the current agent.

    Example:
        ```toml
        [search]
        selection = { use = "racing", ties = "safe" }
        ```
    """

    async def __call__(
        self, candidates: list[Candidate], keep: int, validation: TaskSampler, lab: RunLab
    ) -> Contest:
        race = Race(candidates[0], race_order(validation, lab), lab)
        mending = {one.id for one in candidates if head_start(one.id, race.current.id, lab.history)}
        racing, dropped = candidates, list[Candidate]()
        while size := race.next_size(racing):
            staying = await race.run(racing, size)
            ranked = race.reranked(rank(staying, race.played, self.ties, mending))
            racing = race.affordable(race.contenders(ranked))
            dropped = [one for one in (*ranked, *dropped) if one not in racing]
            if len(racing) == 1:
                break
        # If the leader is refused, the next to be tried are all those that are ahead of the current agent.
        leader, *others = [*racing, *dropped]
        others.sort(key=lambda one: sum(changes(race.current.id, one.id, race.played)) <= 0)
        return Contest.of([leader, *others], race.current, race.played)


def race_order(validation: TaskSampler, lab: RunLab) -> list[Task]:
    """The validation tasks, in the one order that all races of a run use."""
    seed = derive_seed(lab.state.runner.seed, "race")
    return TaskSampler(validation.tasks, seed, new=validation.new).deal(len(validation.tasks))


def tasks_raced(history: Sequence[Entry]) -> dict[str, int]:
    """How many validation tasks each candidate has run.

    The store knows this too, but a resumed run would find there what it has not yet come to.
    """
    standings = [
        its for entry in history if isinstance(entry.event, Selected) for its in entry.event.standings
    ]
    return {its.candidate: its.tasks for its in sorted(standings, key=lambda its: its.tasks)}


def value_of_more(leads: Sequence[float], more: int) -> float:
    """How much `more` tasks are expected to add to the score of the better-looking of two candidates.

    This is the knowledge gradient under a normal posterior.

    Args:
        leads: The leader's score less the other's, on each task that both have run.
        more: How many more tasks both could run.
    """
    if not leads or not more:
        return float(bool(more))
    count, lead, normal = len(leads), fmean(leads), NormalDist()
    spread = standard_error(leads) * math.sqrt(more / (count + more))
    return spread * normal.pdf(lead / spread) - lead * normal.cdf(-lead / spread)


@dataclass
class Race:
    """The episodes of one selection, and what more of them would cost."""

    current: Candidate
    tasks: Sequence[Task]
    lab: RunLab
    size: int = 0
    played: EpisodesByCandidate = field(default_factory=dict)
    _episodes: dict[str, Episode] = field(default_factory=dict)
    _reached: dict[str, int] = field(default_factory=dict)
    """How many of the tasks each candidate has run, in this race or an earlier one."""

    def __post_init__(self) -> None:
        self._reached = tasks_raced(self.lab.history)

    def next_size(self, racing: Sequence[Candidate]) -> int:
        """How many tasks the candidates will have run after the next stage, or 0 if there is none."""
        size, allowance = self._full_stage(), self.lab.allowance()
        while size > self.size and self._cost(racing, size) > allowance:
            size -= 1
        if not self.size:
            return min(max(size, FEWEST_TASKS), len(self.tasks))
        return size if size > self.size else 0

    async def run(self, racing: Sequence[Candidate], size: int) -> list[Candidate]:
        """Run the first `size` tasks. Return the candidates that moderation has not put out of the race."""
        done = {(episode.candidate, episode.task) for episode in self._episodes.values()}
        pairs = ((one, task) for one in racing for task in self.tasks[:size] if (one.id, task.id) not in done)
        ran = await self.lab.run_on("validation", [Trial(candidate=one, task=task) for one, task in pairs])
        self._episodes |= {episode.id: episode for episode in ran}
        self.size, episodes = size, list(self._episodes.values())
        self._reach({one.id: size for one in racing})
        staying, flagged = comparable(racing, self.current, episodes, self.lab)
        names = dict.fromkeys(episode.candidate for episode in episodes)
        self.played = {name: scored_by_task(name, episodes, flagged) for name in names}
        return staying

    def reranked(self, ranked: list[Candidate]) -> list[Candidate]:
        """Allow for a noisy scorer, and for head starts.

        A head start counts against the current agent alone, since not every child was tested alike.
        """
        first = ranked[0].id
        ranked = sorted(ranked, key=lambda one: -round(sum(changes(first, one.id, self.played)), 9))
        if ranked[0] != self.current:
            return ranked
        return sorted(
            ranked, key=lambda one: not is_better_bet(one.id, self.current.id, self.played, self.lab.history)
        )

    def contenders(self, ranked: Sequence[Candidate]) -> list[Candidate]:
        """The leader, and those that might yet beat it. A new leader may bring the current agent back."""
        leader, *others = dict.fromkeys([*(one.id for one in ranked), self.current.id])
        more = len(self.tasks) - self.size
        staying = {leader} | {
            name for name in others if value_of_more(changes(name, leader, self.played), more) >= WORTH
        }
        if self.size < FEWEST_TASKS_TO_PROMOTE or any(one.is_flagged for one in self._episodes.values()):
            staying.add(self.current.id)
        entrants = {one.id: one for one in (*ranked, self.current)}
        return [one for name, one in entrants.items() if name in staying]

    def affordable(self, ranked: Sequence[Candidate]) -> list[Candidate]:
        """The best candidates for which the budget has two more stages, and at least one beside the agent."""
        staying, allowance = list(ranked), self.lab.allowance()
        size = min(2 * self._full_stage() - self.size, len(self.tasks))
        while self.size >= FEWEST_TASKS_TO_DROP and self._cost(staying, size) > allowance:
            if len(others := [one for one in staying if one != self.current]) <= 2:
                break
            staying.remove(others[-1])
        return staying

    def _full_stage(self) -> int:
        return min(self.size + max(FEWEST_TASKS_TO_DROP, self.size // 2), len(self.tasks))

    def _cost(self, candidates: Sequence[Candidate], size: int) -> int:
        return sum(max(size - self._reached.get(one.id, 0), 0) for one in candidates)

    def _reach(self, sizes: Mapping[str, int]) -> None:
        self._reached |= {name: max(size, self._reached.get(name, 0)) for name, size in sizes.items()}

"""Before the test, run the winner with each edit left out, and drop the edits that add nothing."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from statistics import fmean

from coadapt.core.candidate import Candidate
from coadapt.core.episode import Episode
from coadapt.core.errors import Refused
from coadapt.core.history import Ablated, Born, Edit, EditShare, Tried
from coadapt.core.lab import Trial
from coadapt.core.objective import Objective
from coadapt.core.task import Task
from coadapt.loop.budget import BudgetSpent
from coadapt.loop.gates import PairedTest
from coadapt.loop.lab import RunLab, TaskSampler
from coadapt.loop.promotion import promote, rule
from coadapt.loop.racing import FEWEST_TASKS_TO_PROMOTE, race_order, tasks_raced
from coadapt.loop.ranking import changes, is_ahead
from coadapt.loop.selection import FEWEST_TASKS_TO_DROP, scored_by_task
from coadapt.loop.slots import Challenge, Contest, Gate, Ruling
from coadapt.tailor.diagnosis.seeking import known_scores
from coadapt.tailor.undoing import Step, steps_to

MOST_TASKS = 48
WITNESSES = 8
EPISODES_PER_EDIT = FEWEST_TASKS_TO_PROMOTE + WITNESSES
BUDGET_SHARE = 0.1
"""The most that a search holds back for the ablation."""
LUCK = PairedTest().p
"""To count as harmful, an edit must lose by as much as a candidate must win to be promoted."""


def share_to_keep(current: Candidate, lab: RunLab) -> float:
    """The share of the whole budget that the ablation of `current` would need."""
    if len(steps := steps_to(current, lab)) < 2:
        return 0.0
    meter = lab.state.meter
    per_episode = (1 - meter.used(meter.read())) / max(meter.affordable(1), 1)
    return min(len(steps) * EPISODES_PER_EDIT * per_episode, BUDGET_SHARE)


@dataclass
class Ablation:
    """Backward elimination, from the newest edit to the oldest. Of two edits that do the same, one stays."""

    start: Candidate
    winner: Candidate
    validation: TaskSampler
    gates: Sequence[Gate]
    objective: Objective | None
    lab: RunLab
    _played: dict[str, dict[str, Episode]] = field(default_factory=dict)

    async def run(self) -> Candidate:
        """Record each edit's share of the gain, and return the agent to test."""
        steps = steps_to(self.winner, self.lab)
        separable = [step for step in steps if step.undone_in(self.winner.harness)]
        if len(steps) < 2 or not (tasks := self._tasks(len(separable))):
            return self.winner
        self.lab.state.meter.update(phase="ablation")
        shares = {step.edit: EditShare(name=step.edit.name, reason=step.edit.reason) for step in steps}
        lean = self.winner
        with suppress(BudgetSpent):
            await self._play(self.winner, tasks)
            for step in reversed(separable):
                if without := await self._without(step, lean, tasks):
                    gains = changes(without.id, lean.id, self._played)
                    is_idle = await self._is_idle(step, lean, without)
                    gain = self.lab.state.score_range.width * fmean(gains or [0.0])
                    shares[step.edit] = shares[step.edit].but(
                        gain=gain, tasks=len(gains), dropped=is_idle, saving=self._saving(lean, without)
                    )
                    lean = without if is_idle else lean
        dropped = [edit for edit, share in shares.items() if share.dropped]
        if dropped and not await self._replace_winner(lean, dropped, tasks):
            lean, shares = self.winner, {edit: share.but(dropped=False) for edit, share in shares.items()}
        self.lab.state.edits = edits = _shared_out([*shares.values()])
        pruned = lean.id if lean != self.winner else None
        self.lab.record(Ablated(candidate=self.winner.id, pruned=pruned, edits=edits))
        return lean

    def _tasks(self, edits: int) -> list[Task]:
        """Validation tasks that the winner has run, as far as the budget has them for each edit."""
        raced = tasks_raced(self.lab.history).get(self.winner.id, 0)
        count = min(raced, MOST_TASKS, self.lab.allowance() // max(edits, 1))
        is_enough = edits and count >= min(FEWEST_TASKS_TO_DROP, len(self.validation.tasks))
        return race_order(self.validation, self.lab)[:count] if is_enough else []

    async def _play(self, candidate: Candidate, tasks: Sequence[Task]) -> None:
        episodes = await self.lab.run_on(
            "validation", [Trial(candidate=candidate, task=one) for one in tasks]
        )
        self._played[candidate.id] = scored_by_task(candidate.id, episodes, ())

    async def _without(self, step: Step, agent: Candidate, tasks: Sequence[Task]) -> Candidate | None:
        """Run `agent` with the edit left out, unless that cannot be done."""
        if (harness := step.undone_in(agent.harness)) is None or harness == agent.harness:
            return None
        without = agent.but(harness=harness)
        try:
            await self.lab.admit(without, agent)
        except Refused:
            return None
        await self._play(without, tasks)
        return without

    async def _is_idle(self, step: Step, agent: Candidate, without: Candidate) -> bool:
        """Whether the edit does harm, or changes nothing even on training tasks that it may have mended."""
        old, new = self._paired(agent, without)
        if without == self.start or len(new) < min(FEWEST_TASKS_TO_PROMOTE, len(self.validation.tasks)):
            return False
        gains = changes(agent.id, without.id, self._played)
        if self._is_worse_otherwise(old, new, scores_more=sum(gains) > 0):
            return False
        if any(gains):
            return is_ahead(old, new, LUCK)
        known = known_scores(self.winner, self.lab)
        witnesses = self._witnesses(step.edit, known)
        episodes = await self.lab.run([Trial(candidate=without, task=task) for task in witnesses])
        return all(one.value is not None and one.value >= known[one.task] for one in episodes)

    def _saving(self, agent: Candidate, without: Candidate) -> float | None:
        """These episodes did not run side by side, so their seconds cannot be compared."""
        if not self.objective or self.objective.minimize == "seconds":
            return None
        before, after = (sum(map(self.objective.cost, side)) for side in self._paired(without, agent))
        return 1 - after / before if before else None

    def _is_worse_otherwise(self, old: Sequence[Episode], new: Sequence[Episode], scores_more: bool) -> bool:
        """Whether the edit is what keeps the agent cheap or safe."""
        objective = self.objective or Objective(minimize="tokens")
        costlier = sum(map(objective.cost, new)) > sum(map(objective.cost, old))
        is_worth_it = scores_more and not self.objective
        less_safe = sum(one.violations for one in new) > sum(one.violations for one in old)
        return less_safe or (costlier and not is_worth_it)

    def _paired(self, first: Candidate, second: Candidate) -> tuple[list[Episode], list[Episode]]:
        """The episodes of each on the tasks that both have run."""
        firsts, seconds = self._played[first.id], self._played[second.id]
        shared = [task for task in firsts if task in seconds]
        return [firsts[task] for task in shared], [seconds[task] for task in shared]

    def _witnesses(self, edit: Edit, known: dict[str, float]) -> list[Task]:
        """The training tasks that the edit was written for or mended, or else some that the winner gained."""
        tests = (entry.event for entry in self.lab.history if isinstance(entry.event, Tried))
        own = [task for tried in tests if tried.edit == edit for task in (*tried.targets, *tried.mended)]
        at_start = known_scores(self.start, self.lab)
        gained = [task for task, score in at_start.items() if known.get(task, 0) > score]
        names = set(own or gained[:WITNESSES])
        return [task for task in self.lab.tasks if task.id in names and known.get(task.id)]

    async def _replace_winner(self, lean: Candidate, dropped: Sequence[Edit], tasks: Sequence[Task]) -> bool:
        """The leaner agent has to pass the gates against the start, and the kernel against the winner."""
        lab, winner = self.lab, self.winner
        names = ", ".join(edit.name for edit in dropped)
        reason = f"The agent does as well without these edits: {names}."
        try:
            await self._play(self.start, tasks[: tasks_raced(lab.history).get(self.start.id, 0)])
        except BudgetSpent:
            return False
        contest = Contest.of([lean, winner, self.start], winner, self._played)
        diff = winner.harness.diff(lean.harness)
        edit = Edit(name=f"without {names}", module=dropped[0].module, reason=reason, diff=diff)
        lab.record(Born(candidate=lean.id, parent=winner.id, edits=(edit,)))
        ruling = await rule(self.gates, Challenge(lean, self.start, contest, self.validation), lab)
        ruling = Ruling(True, reason) if ruling.passed else ruling
        lab.record(gated := await promote(Challenge(lean, winner, contest, self.validation), ruling, lab))
        return gated.promoted


def _shared_out(edits: Sequence[EditShare]) -> tuple[EditShare, ...]:
    """Edits depend on each other, so their gains need not add up to the whole. Their shares add up to 1."""
    gains = [max(one.gain or 0.0, 0.0) for one in edits]
    return tuple(
        one if one.gain is None else one.but(share=gain / (sum(gains) or 1))
        for one, gain in zip(edits, gains, strict=True)
    )

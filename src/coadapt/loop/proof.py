"""What a winner has to show before it serves users, beyond a gain on the test.

Runs on traffic follow each other without end, their references come from anybody, and nobody reads each
verdict. So `improved` is withdrawn unless the gain holds at a stricter level with each failed try, is more
than guessing earns, and has not cost old skills.
"""

import random
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import ClassVar

from coadapt.core.candidate import Candidate
from coadapt.core.concurrency import in_parallel
from coadapt.core.episode import Episode
from coadapt.core.lab import Trial
from coadapt.core.result import Result
from coadapt.core.task import Task
from coadapt.evaluation.runner import Runner
from coadapt.evaluation.verdict import ScoreTable
from coadapt.loop.state import RunState
from coadapt.models.hosted import CostLimitReached
from coadapt.stats.interval import TAIL
from coadapt.stats.sequential import chance_by_guessing, level_of_look
from coadapt.store.run import Run
from coadapt.traffic.settings import TrafficSettings

MISMATCHED_PAIRS = 2000


@dataclass(frozen=True)
class Proof:
    looks: int
    """How many winners have been tested against the agent in use, this one included."""
    guards: Sequence[Task]
    """Earlier tasks, on which the winner must not fall behind."""
    controls: Sequence[Task]
    """Other requests from the time of the test."""
    settings: TrafficSettings

    COST_IN_AGENTS: ClassVar[int] = 3
    """About how many more agents on the test would cost as much as these checks."""

    async def applied(self, result: Result, state: RunState, start: Candidate, winner: Candidate) -> Result:
        """The result, as `no_evidence` and with the reason if its `improved` does not stand."""
        result = result.but(on_traffic=True)
        if result.verdict != "improved":
            return result
        table = _test_scores(state.run, start, winner)
        try:
            # Under an objective the winner may be only cheaper, which no feedback can fake.
            doubt = result.interval[0] > 0 and (
                self._luck(table) or await self._guessing(table, winner, state)
            )
            doubt = doubt or await self._forgetting(start, winner, state.runner)
        except CostLimitReached:
            doubt = "`usd` under [budget] ran out before the winner was checked. Raise it."
        state.meter.update()
        result = result.but(**state.meter.progress.model_dump(include={"model_calls", "usd"}))
        return result.but(verdict="no_evidence", doubt=doubt) if doubt else result

    def _luck(self, table: ScoreTable) -> str:
        if table.chance_of_no_gain <= (level := level_of_look(self.looks)):
            return ""
        return (
            f"This is winner {self.looks} to be tested against the same agent, so it needed a p-value under "
            f"{level:.2g}, and has {table.chance_of_no_gain:.2g}."
        )

    async def _guessing(self, table: ScoreTable, winner: Candidate, state: RunState) -> str:
        """Score the winner's replies to other requests against the test's references."""
        runner, tests = state.runner, state.run.tasks("test")
        replies = await _run(winner, self.controls, runner)
        draw = random.Random(runner.seed).choice
        pairs = [(draw(tests), draw(replies)) for _ in range(MISMATCHED_PAIRS if replies else 0)]
        trials = [
            (Trial(candidate=winner, task=task), other) for task, other in pairs if task.id != other.task
        ]
        if not (shares := await _shares(trials, runner)):
            return ""
        if chance_by_guessing(table.column(-1), fmean(shares)) <= TAIL:
            return ""
        return (
            f"Its replies to other requests score {fmean(shares):.0%} against the same references, so the "
            "gain may be no more than guessing earns. The feedback may be noise."
        )

    async def _forgetting(self, start: Candidate, winner: Candidate, runner: Runner) -> str:
        solved = []
        for agent in (start, winner):
            trials = [Trial(candidate=agent, task=task) for task in self.guards]
            shares = await _shares(
                list(zip(trials, await _run(agent, self.guards, runner), strict=True)), runner
            )
            solved.append(sum(share >= 1 for share in shares))
        if solved[0] - solved[1] <= self.settings.forgetting * solved[0]:
            return ""
        return (
            f"Of {len(self.guards)} earlier tasks, it solves {solved[1]} and the start "
            f"{solved[0]}. That is more than `forgetting` under [traffic] allows."
        )


def _test_scores(run: Run, *agents: Candidate) -> ScoreTable:
    scale, shares = run.header.score_range, defaultdict[str, list[float | None]](lambda: [None] * len(agents))
    for index, agent in enumerate(agents):
        for row in run.trials("test", agent.id):
            shares[row.task][index] = None if row.value is None else scale.share(row.value)
    return ScoreTable(dict(shares), {task.id: task.group for task in run.tasks("test")}, scale)


async def _run(agent: Candidate, tasks: Sequence[Task], runner: Runner) -> list[Episode]:
    """Nothing is stored, since some of these requests are no task of the run."""
    trials = [Trial(candidate=agent, task=task) for task in tasks]
    return await in_parallel(lambda trial: runner.run(trial, runner.name(trial)), trials, runner.at_once)


async def _shares(attempts: Sequence[tuple[Trial, Episode]], runner: Runner) -> list[float]:
    """The scores that the episodes get on their trials' tasks. One that gets none is left out."""

    async def share(attempt: tuple[Trial, Episode]) -> float | None:
        return (await runner.grade(*attempt)).onto(attempt[1]).value

    return [value for value in await in_parallel(share, attempts, runner.at_once) if value is not None]

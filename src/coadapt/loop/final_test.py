"""Run the test's tasks. All the agents meet each task at the same time, and nothing of it is shown."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from coadapt.core.candidate import Candidate
from coadapt.core.episode import Episode
from coadapt.core.errors import CoadaptError, ScorerFailed
from coadapt.core.task import Task
from coadapt.loop.reserve import Reserve
from coadapt.loop.state import RunState, are_too_many
from coadapt.models.hosted import CostLimitReached
from coadapt.stats import MIN_TEST_TASKS

Row = Sequence[Episode]
"""Each agent's episode on one task."""

_WHERE = re.compile(r"': (\w+(?:Error|Exception))\b|\((\S+\.py, line \d+): ")


async def run_test(rollouts: RunState, agents: Sequence[Candidate], tasks: Sequence[Task]) -> list[Row]:
    """A row for each task, or for as many of the first as a cap in dollars allows."""
    rows: list[Row] = []
    try:
        with _hiding(tasks):
            while waiting := tasks[len(rows) :]:
                count = _batch_size(rollouts.reserve, agents, len(rows), len(waiting))
                rows += await rollouts.abreast(agents, waiting[:count])
    except CostLimitReached:
        rows = rollouts.finished_rows(agents, tasks)
        if len(rows) < MIN_TEST_TASKS:
            raise
    gaps = [episode for row in rows for episode in row if episode.score is None]
    if are_too_many(failed := len({episode.task for episode in gaps}), len(rows)):
        raise _scorer_failed(failed, len(rows), gaps[0].error)
    rollouts.keep_gaps(rows)
    return rows


def _batch_size(reserve: Reserve | None, agents: Sequence[Candidate], done: int, waiting: int) -> int:
    """How many tasks to start together.

    Under a cap, the few that a verdict needs finish before any other takes money. They also show what the
    rest will cost, which a search that was cut short may not have learned.
    """
    if reserve is None:
        return waiting
    if done < MIN_TEST_TASKS:
        return MIN_TEST_TASKS - done
    return reserve.affordable([agent.id for agent in agents], waiting)


def _scorer_failed(failed: int, tasks: int, error: str) -> ScorerFailed:
    """What a scorer says may quote a reference, so only the kind of error and its place are given."""
    where = " at ".join(filter(None, map("".join, _WHERE.findall(error)[:2])))
    return ScorerFailed(
        f"The scorer failed on {failed} of the {tasks} test tasks{f' ({where})' if where else ''}. Its "
        "words are held back, since they could show the test. Mend it, and run the same command again."
    )


@contextmanager
def _hiding(tasks: Sequence[Task]) -> Iterator[None]:
    """An error that stops the run names no test task and quotes none."""
    try:
        yield
    except CoadaptError as error:
        text = str(error)
        for task in tasks:
            for shown in filter(None, (repr(task.id), task.input, " ".join(task.input.split()))):
                text = re.sub(rf"(?<!\w){re.escape(shown)}(?!\w)", "[of the test]", text)
        error.args = (text,)
        raise

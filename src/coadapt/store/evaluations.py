"""What the store keeps of each evaluation, so that it can be listed, opened and compared."""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Self

from coadapt.core.chat import Tool
from coadapt.core.episode import Episode
from coadapt.core.evaluation import Evaluation
from coadapt.core.record import Record, digest
from coadapt.core.task import Task
from coadapt.store.trials import TrialRow

Rows = Sequence[Sequence[Episode]]
"""For each task and repeat, the baseline's episode if there is one, and then the agent's."""


class StoredEvaluation(Record):
    """An evaluation. Its `id` is a hash of its episodes and scorer, so a repeat of it is kept once."""

    id: str
    finished: str
    model: str
    scorer: str
    tools: tuple[Tool, ...]
    result: Evaluation

    @classmethod
    def of(cls, found: Evaluation, rows: Rows, model: str, scorer: str, tools: tuple[Tool, ...]) -> Self:
        name = digest([scorer, found.against, [episode.id for row in rows for episode in row]])
        if found.split == "test":
            found = found.but(scores={}, fixed=None, broken=None)
        now = datetime.now(UTC).isoformat(timespec="seconds")
        return cls(id=name, finished=now, model=model, scorer=scorer, tools=tools, result=found)


class EvaluatedTasks(Record):
    """An evaluation's tasks and episodes. One on the test has none, so that no page can show them."""

    tasks: tuple[Task, ...] = ()
    trials: tuple[TrialRow, ...] = ()
    baseline: tuple[TrialRow, ...] = ()

    @classmethod
    def of(cls, found: Evaluation, rows: Rows, tasks: Sequence[Task]) -> Self:
        if found.split == "test":
            return cls()
        trials = [[TrialRow.of(episode, found.score_range, "validation") for episode in row] for row in rows]
        return cls(
            tasks=tuple(map(without_files, tasks)),
            trials=tuple(row[-1] for row in trials),
            baseline=tuple(row[0] for row in trials if found.against),
        )


def without_files(task: Task) -> Task:
    """A workspace may be a whole repository, and no page shows it."""
    return task.but(files={}, test_files={}, container=None)

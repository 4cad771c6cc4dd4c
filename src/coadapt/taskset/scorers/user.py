"""The user's own scorer."""

from pathlib import Path

from coadapt.core.compact import compact
from coadapt.core.episode import Episode
from coadapt.core.task import Score, Task
from coadapt.taskset.scorers.pool import ScorerPool, late

MAX_WORKERS = 8


class UserScorer(ScorerPool):
    """Runs the user's function in worker processes.

    `target` names it under `root`, as in "score.py:score".
    """

    def __init__(self, target: str, root: Path, deadline_s: float) -> None:
        command = ["coadapt.taskset.scorers.worker", target, str(root.resolve())]
        super().__init__(target, command, deadline_s, MAX_WORKERS)

    @property
    def version(self) -> str:
        return self._worker_version

    async def __call__(self, task: Task, episode: Episode, /) -> Score:
        reply = await self.ask(task, [task.model_dump(), compact(episode)])
        if reply is None:
            raise self._failure(task, late(self._deadline_s))
        return Score.model_validate(reply["score"])

"""Checks that a user's scorer stays within the project's `score_range`."""

from contextlib import suppress

from coadapt.core.episode import Episode, Scorer
from coadapt.core.errors import BadInput, ScorerFailed
from coadapt.core.scale import ScoreRange
from coadapt.core.task import Score, Task
from coadapt.taskset.references import solution

PROBES = 3
_ROUNDING = 1e-9


class InRange:
    """Wraps a scorer to attach the range to each score. A score outside the range stops the run.

    If a scorer runs from 1 to 5 and no range is set, an agent that is always wrong gets 1, which looks like
    full marks. So as long as every score has been the highest, the reference itself is also scored, a few
    times.
    """

    def __init__(self, scorer: Scorer, score_range: ScoreRange) -> None:
        self._scorer, self._range, self._probes = scorer, score_range, PROBES

    async def __call__(self, task: Task, episode: Episode, /) -> Score:
        score = self._checked(await self._scorer(task, episode), task)
        if score.share < 1:
            self._probes = 0
        elif self._probes and (solved := solution(task)) and solved.answer != episode.answer:
            self._probes -= 1
            with suppress(ScorerFailed):
                self._checked(await self._scorer(task, episode.but(answer=solved.answer)), task)
        return score

    def _checked(self, score: Score, task: Task) -> Score:
        low, high = self._range
        if not -_ROUNDING <= self._range.share(score.value) <= 1 + _ROUNDING:
            raise BadInput(
                f"The scorer gave {score.value:g} on task {task.id!r}, which is outside `score_range`, "
                f"[{low:g}, {high:g}]. Write score_range = [LOWEST, HIGHEST] at the top of coadapt.toml, "
                "or as an argument of `Project`, with the lowest and the highest score that it can give."
            )
        return score.but(value=min(max(score.value, low), high), range=self._range)

"""A user's scoring function that was given as an object, and so runs in this process."""

from collections.abc import Callable
from dataclasses import dataclass

from coadapt.core.calling import Caller, describe_error
from coadapt.core.episode import Episode
from coadapt.core.errors import BadInput, ScorerFailed
from coadapt.core.task import Score, Task
from coadapt.taskset.scorers.worker import as_score


@dataclass(frozen=True)
class FunctionScorer:
    function: Callable[..., object]
    call: Caller
    version: str = ""
    """Empty, because the project versions its functions itself."""

    async def __call__(self, task: Task, episode: Episode, /) -> Score:
        failed = f"The scorer failed on task {task.id!r}"
        # It gets copies, since a list or a dict in a record can still be changed.
        result, error = await self.call(
            self.function, task.model_copy(deep=True), episode.model_copy(deep=True)
        )
        if error:
            raise ScorerFailed(f"{failed}: {describe_error(error)}. Mend `scorer`, and run again.") from error
        try:
            return as_score(result)
        except BadInput as flaw:
            raise ScorerFailed(f"{failed}: {flaw}") from None

"""Errors that arise on test tasks, in words that show nothing of the test."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from coadapt.core.errors import CoadaptError, ScorerFailed
from coadapt.core.kernel import Kernel
from coadapt.core.task import Task
from coadapt.evaluation.runner import are_too_many
from coadapt.evaluation.side_by_side import Row

_WHERE = re.compile(r"': (\w+(?:Error|Exception))\b|\((\S+\.py, line \d+): ")


@contextmanager
def hiding(tasks: Sequence[Task]) -> Iterator[None]:
    """Remove the ids and inputs of `tasks` from any error that is raised inside this block."""
    try:
        yield
    except CoadaptError as error:
        text = str(error)
        for task in tasks:
            for shown in filter(None, (repr(task.id), task.input, " ".join(task.input.split()))):
                text = re.sub(rf"(?<!\w){re.escape(shown)}(?!\w)", "[of the test]", text)
        error.args = (text,)
        raise


async def open_test(kernel: Kernel, tasks: Sequence[Task], agent: str, name: str) -> int:
    """Log an opening of the test for `agent`, outside a search, and return how many there have been.

    The kernel opens the test once for each run, so the opening is logged as a run of its own, called `name`.
    """
    await kernel.seal(tasks)
    await kernel.promote(agent, None, {"run": name, "start": True})
    return (await kernel.unseal(agent, name)).count


def require_test_scores(rows: Sequence[Row]) -> None:
    """As `require_scores`. A scorer may quote a reference, so only its error's kind and place are given."""
    gaps = [episode for row in rows for episode in row if episode.score is None]
    failed, tasks = len({episode.task for episode in gaps}), len({row[0].task for row in rows})
    if are_too_many(failed, tasks):
        where = " at ".join(filter(None, map("".join, _WHERE.findall(gaps[0].error)[:2])))
        raise ScorerFailed(
            f"The scorer failed on {failed} of the {tasks} test tasks{f' ({where})' if where else ''}. Its "
            "words are held back, since they could show the test. Mend it, and run the same command again."
        )

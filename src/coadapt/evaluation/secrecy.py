"""Errors that arise on test tasks, in words that show nothing of the test."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from coadapt.core.errors import CoadaptError, ScorerFailed
from coadapt.core.task import Task
from coadapt.evaluation.runner import are_too_many
from coadapt.evaluation.side_by_side import Row

_WHERE = re.compile(r"': (\w+(?:Error|Exception))\b|\((\S+\.py, line \d+): ")


@contextmanager
def hiding(tasks: Sequence[Task]) -> Iterator[None]:
    """An error that is raised inside this names none of `tasks` and quotes none."""
    try:
        yield
    except CoadaptError as error:
        text = str(error)
        for task in tasks:
            for shown in filter(None, (repr(task.id), task.input, " ".join(task.input.split()))):
                text = re.sub(rf"(?<!\w){re.escape(shown)}(?!\w)", "[of the test]", text)
        error.args = (text,)
        raise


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

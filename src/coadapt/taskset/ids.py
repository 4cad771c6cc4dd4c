"""Ids that stay the same when rows are added, removed or reordered."""

from collections import Counter
from collections.abc import Sequence

from coadapt.core.record import digest
from coadapt.core.task import Task


def with_unique_ids(tasks: Sequence[Task]) -> list[Task]:
    """A missing id is made from what the agent is given. Tasks that share one get a suffix each."""
    named = [t if t.id else t.but(id=digest([t.input, t.context, t.tools, t.setup])[:12]) for t in tasks]
    uses = Counter(task.id for task in named)
    copies: Counter[str] = Counter()
    unique = []
    for task in named:
        if uses[task.id] > 1:
            stem = f"{task.id}-{digest(task)[:8]}"
            copies[stem] += 1
            task = task.but(id=stem if copies[stem] == 1 else f"{stem}-{copies[stem]}")
        unique.append(task)
    return unique

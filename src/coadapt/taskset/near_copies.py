"""Finds tasks that are so like others that a score on one tells of the other."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from coadapt.core.record import digest
from coadapt.core.task import Task

Words = frozenset[str]


class NearCopies:
    """A task is `in` this if it shares nine words in ten with one of `tasks`, and all else that it gives."""

    def __init__(self, tasks: Iterable[Task]) -> None:
        self._by_word: dict[tuple[str, str], set[Words]] = defaultdict(set)
        self._ids: dict[tuple[Words, str], list[str]] = defaultdict(list)
        for task in tasks:
            self.add(task)

    def add(self, task: Task) -> None:
        words, rest = _parts(task)
        self._ids[words, rest].append(task.id)
        for word in words:
            self._by_word[word, rest].add(words)

    def __contains__(self, task: Task) -> bool:
        return any(True for _ in self.ids_like(task))

    def ids_like(self, task: Task) -> Iterator[str]:
        """The ids of those of its tasks of which `task` is a near copy."""
        words, rest = _parts(task)
        # A near copy lacks at most a tenth of the words, so it has one of any more than that.
        rarest = sorted((self._by_word.get((word, rest), set()) for word in words), key=len)
        for other in set[Words]().union(*rarest[: len(words) // 10 + 1]):
            if 10 * len(words & other) >= 9 * len(words | other):
                yield from self._ids[other, rest]


def apart_from(others: Sequence[Task], tasks: Iterable[Task]) -> list[Task]:
    """Those of `tasks` that share no group with `others`, and are not a copy or a near copy of any."""
    groups, copies = {task.group for task in others if task.group}, NearCopies(others)
    return [task for task in tasks if task.group not in groups and task not in copies]


def _parts(task: Task) -> tuple[Words, str]:
    words = [word.strip(".,;:!?") for word in f"{task.input} {task.persona or ''}".casefold().split()]
    media = sorted(item.key for item in task.all_media)
    context = [message.content for message in task.context]
    return frozenset(words) - {""} or frozenset([""]), digest([media, context, task.setup, task.files])

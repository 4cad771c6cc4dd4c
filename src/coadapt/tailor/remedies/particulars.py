"""Finds the particulars of a single training task, such as an order's number or a customer's name."""

import json
import re
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property

from coadapt.core.candidate import Harness
from coadapt.core.task import Task
from coadapt.core.text import as_text

RARE = 2
"""A word or a phrase that appears in more tasks than this is general vocabulary, and not a copy."""

_PARTICULAR = re.compile(
    r"""(?<![\w.+-])[\w.+-]+@[\w-]+\.[\w.-]*\w     # an address
      | (?<![\w-])(?=[\w-]*\d\d)[\w-]{4,}          # a code or a long number
      | (?<=[a-z,:]\ )[A-Z][a-z]{3,}               # a name, which starts no sentence
      | (?<=[:,]\ ["'])[A-Z][a-z]{3,}              # a name as a value""",
    re.VERBOSE,
)


class Particulars:
    def __init__(self, tasks: Sequence[Task]) -> None:
        self._tasks = tasks

    def owners(self, text: str) -> list[str]:
        """The ids of the tasks of which `text` has a particular."""
        return self._owners_of(particulars_of(text))

    def copied(self, before: Harness, after: Harness) -> tuple[str, ...]:
        """The ids of the tasks whose whole input, or a particular, is new in `after`."""
        old, new = ("\n".join(harness.files.values()) for harness in (before, after))
        inputs = ((task, json.dumps(task.input, ensure_ascii=False)[1:-1]) for task in self._tasks)
        quoted = [task for task, text in inputs if len(text) > 8 and text in new and text not in old]
        # The code that a remedy adds is the same for every project, so a word in it is nobody's.
        prose = "\n".join(text for path, text in after.files.items() if not path.endswith(".py"))
        added = particulars_of(prose) - particulars_of("\n".join([old, *map(_text_of, quoted)]))
        return tuple(dict.fromkeys([*(task.id for task in quoted), *self._owners_of(added)]))

    def _owners_of(self, particulars: set[str]) -> list[str]:
        found = (self._index.get(one, ()) for one in sorted(particulars))
        return [name for names in found if len(names) <= RARE for name in names]

    @cached_property
    def _index(self) -> dict[str, list[str]]:
        index = defaultdict(list)
        for task in self._tasks:
            for one in particulars_of(_text_of(task)):
                index[one].append(task.id)
        return index


def particulars_of(text: str) -> set[str]:
    """A round number is more likely a limit or a setting than anybody's data."""
    return {one for one in _PARTICULAR.findall(text) if not re.fullmatch(r"\d*00", one)}


def _text_of(task: Task) -> str:
    return "\n".join(as_text(part) for part in (task.input, task.reference, task.persona, task.setup) if part)

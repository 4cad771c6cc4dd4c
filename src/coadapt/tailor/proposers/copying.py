"""Find training tasks in an edit. What is rare among the tasks can only be there to serve one of them."""

import json
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from itertools import pairwise

from coadapt.core.candidate import Harness
from coadapt.core.chat import Tool
from coadapt.core.task import Task
from coadapt.tailor.proposers.checks import InvalidEdit
from coadapt.taskset import solution

QUOTE_WORDS = 8
RARE = 2
"""A word or a phrase in more tasks than this belongs to the domain."""

_CODE = re.compile(r"(?=.*\d\d)(?=.*[a-z]).{6,}|\d{5,}(?<!00)")
_NAME = re.compile(r"(?<=[a-z,] )[A-Z][a-z]{3,}")


def copied(
    harness: Harness,
    sources: Sequence[Harness],
    tasks: Sequence[Task],
    seen: Collection[str],
    tools: Sequence[Tool],
) -> tuple[str, ...]:
    """Raise `InvalidEdit` if the harness hard-codes a task, and return those from which it only takes a name.

    What is in `sources` or in a tool's description is not new. Only the tasks in `seen` can have been copied.
    """
    old = [text for source in sources for text in source.files.values()]
    old_lines = {line for text in old for line in text.splitlines()}
    lines = [line for text in harness.files.values() for line in text.splitlines() if line not in old_lines]
    suspects = [task for task in tasks if task.id in seen]
    described = {_text(tool.model_dump()) for tool in (*tools, *(t for task in suspects for t in task.tools))}
    new, known = _words("\n".join(lines)), _words("\n".join([*old, *sorted(described)]))
    marks = {
        task.id: {*_quotes(task), *_words(f"{task.input} {_text(task.reference)}").split()} for task in tasks
    }
    counts = Counter(mark for its in marks.values() for mark in its)

    def taken(mark: str) -> bool:
        return counts[mark] <= RARE and f" {mark} " in new and f" {mark} " not in known

    for task in suspects:
        codes = filter(_CODE.fullmatch, _words(f"{task.id} {task.input} {_text(task.reference)}").split())
        for mark in filter(taken, (*_quotes(task), *codes)):
            raise InvalidEdit(
                f"Hard-coded: {mark!r} comes from one training task. Write what holds for all tasks."
            )
    answers = Counter(_answer(task) for task in tasks)
    windows = [_words(f"{line} {following}") for line, following in pairwise([*lines, ""])]
    keyed = 0
    for task in suspects:
        if (answer := _answer(task)).strip() and answers[answer] == 1:
            cues = [f" {word} " for word in _words(task.input).split() if taken(word)]
            keyed += any(
                answer in text and cue in text for text in windows for cue in cues if cue not in answer
            )
    if keyed > 1:
        raise InvalidEdit(f"Hard-coded: the answers of {keyed} training tasks stand beside words of theirs.")
    return tuple(
        task.id for task in suspects if any(taken(name.lower()) for name in _NAME.findall(task.input))
    )


def quoted(before: Harness, after: Harness, tasks: Sequence[Task]) -> list[str]:
    """The tasks whose whole input has come into the harness."""
    old, new = (_words("\n".join(harness.files.values())) for harness in (before, after))
    texts = ((task.id, _words(task.input)) for task in tasks if len(task.input) > 8)
    return [name for name, text in texts if text.strip() and text in new and text not in old]


def _words(text: str) -> str:
    """Lower-case words with a space on each side, whatever quoting or escaping lay between them."""
    words = re.findall(r"\w+(?:-\w+)*", re.sub(r"\\[nt]", " ", text).lower())
    return f" {' '.join(words)} "


def _quotes(task: Task) -> Iterator[str]:
    words = _words(task.input).split()
    if len(words) >= 4:
        for start in range(max(len(words) - QUOTE_WORDS, 0) + 1):
            yield " ".join(words[start : start + QUOTE_WORDS])


def _answer(task: Task) -> str:
    return _words(solved.answer if (solved := solution(task)) else "")


def _text(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)

"""Detect training tasks that were copied into an edit.

Text that is rare among the tasks, and new in the harness, is taken to be there to solve one particular task.
The exception is a rare member of a vocabulary, such as an error code, which other tasks will meet too.
"""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from itertools import pairwise

from coadapt.core.candidate import Harness
from coadapt.core.chat import Tool
from coadapt.core.files import entries_of
from coadapt.core.task import Task
from coadapt.tailor.proposers.checks import InvalidEdit
from coadapt.tailor.remedies.particulars import RARE
from coadapt.taskset import solution

MAX_FILE_BYTES = 2**20
"""How much of one task's files is looked for. A task may bring a whole repository."""
QUOTE_WORDS = 8
RECURRING = 0.2
"""Values of one kind are a vocabulary if at least this share of their uses are of one that another task has.

By Good and Turing's estimate, that is the chance that a new task brings a value which is already known.
"""

_CODE = re.compile(r"(?=.*\d\d)(?=.*[a-z]).{6,}|\d{5,}(?<!00)")
_NAME = re.compile(r"(?<=[a-z,] )[A-Z][a-z]{3,}")


def copied(
    harness: Harness,
    sources: Sequence[Harness],
    tasks: Sequence[Task],
    seen: Collection[str],
    tools: Sequence[Tool],
) -> tuple[str, ...]:
    """Check an edited harness for hard-coded tasks.

    Args:
        harness: The edited harness.
        sources: The harnesses that it was made from. Their text does not count as new.
        tasks: All training tasks.
        seen: The ids of the tasks that the proposer has seen. Only these can have been copied.
        tools: The project's tools. Their descriptions do not count as new.

    Returns:
        The ids of the tasks from which the harness takes only a proper name or a code of a vocabulary, which
        is allowed.

    Raises:
        InvalidEdit: The harness holds a task's wording or identifier, or the answers of several tasks.
    """
    old = [text for source in sources for text in source.files.values()]
    old_lines = {line for text in old for line in text.splitlines()}
    lines = [line for text in harness.files.values() for line in text.splitlines() if line not in old_lines]
    shown = [task for task in tasks if task.id in seen]
    described = {_text(tool.model_dump()) for tool in (*tools, *(t for task in shown for t in task.tools))}
    new, known = words_of("\n".join(lines)), words_of("\n".join([*old, *sorted(described)]))
    # Files can be large, so only the phrases that the new text has are kept.
    written = {phrase for length in range(1, QUOTE_WORDS + 1) for phrase in phrases_of(new.split(), length)}
    quotes = {task.id: list(filter(written.__contains__, _quotes(task))) for task in tasks}
    counts = Counter(phrase for task in tasks for phrase in {*quotes[task.id], *_wording(task).split()})

    def is_copied(phrase: str) -> bool:
        return counts[phrase] <= RARE and f" {phrase} " in new and f" {phrase} " not in known

    vocabulary = _recurring_codes(tasks)
    for task in shown:
        codes = [word for word in _codes(words_of(task.id) + _wording(task)) if word not in vocabulary]
        for phrase in filter(is_copied, (*quotes[task.id], *codes)):
            raise InvalidEdit(
                f"Hard-coded: {phrase!r} comes from one training task. Write what holds for all tasks."
            )
    answers = Counter(_answer(task) for task in tasks)
    windows = [words_of(f"{line} {following}") for line, following in pairwise([*lines, ""])]
    paired = 0
    for task in shown:
        if (answer := _answer(task)).strip() and answers[answer] == 1:
            cues = [f" {word} " for word in words_of(_told(task)).split() if is_copied(word)]
            paired += any(
                answer in text and cue in text for text in windows for cue in cues if cue not in answer
            )
    if paired > 1 and not _recur([count for answer, count in answers.items() if answer.strip()]):
        raise InvalidEdit(f"Hard-coded: the answers of {paired} training tasks stand beside words of theirs.")
    names = {
        task.id: [*map(str.lower, _NAME.findall(_told(task))), *_codes(_wording(task))] for task in shown
    }
    return tuple(task for task, its in names.items() if any(map(is_copied, its)))


def quoted(before: Harness, after: Harness, tasks: Sequence[Task]) -> list[str]:
    """The ids of the tasks whose whole input is in `after` and was not in `before`."""
    old, new = (words_of("\n".join(harness.files.values())) for harness in (before, after))
    texts = ((task.id, words_of(task.input)) for task in tasks if len(task.input) > 8)
    return [name for name, text in texts if text.strip() and text in new and text not in old]


def _recurring_codes(tasks: Sequence[Task]) -> set[str]:
    """The codes of each shape, such as `err000`, that forms a vocabulary. Tasks of one group count once."""
    uses = {(task.group or task.id, code) for task in tasks for code in _codes(words_of(_told(task)))}
    by_shape = defaultdict[str, Counter[str]](Counter)
    for _, code in uses:
        by_shape[re.sub(r"[^\W\d]", "a", re.sub(r"\d", "0", code))][code] += 1
    return {code for counts in by_shape.values() if _recur(counts.values()) for code in counts}


def _recur(counts: Collection[int]) -> bool:
    return sum(count for count in counts if count > 1) >= RECURRING * max(sum(counts), 1)


def _codes(words: str) -> list[str]:
    return list(filter(_CODE.fullmatch, words.split()))


def words_of(text: str) -> str:
    """The text's words in lower case, with a space on each side of each. Quotes and escapes are dropped."""
    words = re.findall(r"\w+(?:-\w+)*", re.sub(r"\\[nt]", " ", text).lower())
    return f" {' '.join(words)} "


def _quotes(task: Task) -> Iterator[str]:
    """Every run of words that would be a quote. Hidden tests count, since their output may show them."""
    for text in (task.input, _persona(task)):
        if len(words := words_of(text).split()) >= 4:
            yield from phrases_of(words, min(len(words), QUOTE_WORDS))
    room = MAX_FILE_BYTES
    for entry in (*entries_of(task.test_files).values(), *entries_of(task.files).values()):
        if len(entry.data) <= room:
            room -= len(entry.data)
            yield from phrases_of(words_of(entry.data.decode(errors="replace")).split(), QUOTE_WORDS)


def phrases_of(words: Sequence[str], length: int) -> Iterator[str]:
    return (" ".join(words[start : start + length]) for start in range(len(words) - length + 1))


def _wording(task: Task) -> str:
    return words_of(f"{_told(task)} {_text(task.reference)}")


def _told(task: Task) -> str:
    """What the user says, or may say if asked."""
    return f"{task.input} {_persona(task)}"


def _persona(task: Task) -> str:
    return "" if task.persona is None else _text(task.persona)


def _answer(task: Task) -> str:
    return words_of(solved.answer if (solved := solution(task)) else "")


def _text(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
